"""OpenVINO, with fixed shapes where a row has them; in int8, by NNCF's quantization for transformers."""

from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np
import openvino

from benchmarks.libraries.openvino import request_for
from benchmarks.libraries.runner import Runner
from benchmarks.pretrained.libraries.encoders import batchings, inputs_of, onnx_file
from benchmarks.pretrained.rows import Encoding
from benchmarks.pretrained.sources import Sources, short

CALIBRATION_SENTENCES = 128
FIRST_CALIBRATION_SENTENCE = 1000  # far past those that are timed


def _quantize(sources: Sources, path: Path) -> None:
    import nncf

    ids, lengths = sources.sentences(CALIBRATION_SENTENCES, FIRST_CALIBRATION_SENTENCE)
    examples = nncf.Dataset([inputs_of(x[None, :n], n[None]) for x, n in zip(ids, lengths, strict=True)])
    model = nncf.quantize(
        openvino.Core().read_model(onnx_file()), examples, subset_size=len(ids), model_type=nncf.ModelType.TRANSFORMER
    )
    openvino.save_model(model, path, compress_to_fp16=False)


def setups(row: Encoding, threads: int) -> Iterator[Runner]:
    """Around its int8 products it works in bfloat16 if the processor has that, as it does by default."""
    has_bfloat16 = "BF16" in openvino.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    path = onnx_file()
    if row.precision == "int8":
        path = row.sources.converted(f"{short(row.model)}.int8.xml", partial(_quantize, row.sources))
    hints = {"float32": ["f32"], "bfloat16": ["bf16"] * has_bfloat16, "int8": ["f32", *["bf16"] * has_bfloat16]}
    for hint in hints[row.precision]:
        request = cache(partial(request_for, path, threads, precision=hint))

        def infer(inputs: dict[str, np.ndarray], request=request) -> np.ndarray:
            shapes = () if row.is_ragged else (inputs["input_ids"].shape,) * len(inputs)
            return request(shapes).infer(inputs, share_inputs=True, share_outputs=True)[0]

        yield from batchings(row, infer, [f"the rest in {hint}"] * (row.precision == "int8"))
