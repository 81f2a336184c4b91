"""ONNX Runtime, with and without its optimizer for transformers; in int8, by dynamic quantization.

It has no bfloat16 on x86.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.libraries.onnxruntime import session_for
from benchmarks.libraries.runner import Runner
from benchmarks.pretrained.libraries.encoders import batchings, onnx_file
from benchmarks.pretrained.rows import Encoding
from benchmarks.pretrained.sources import short


def _optimize(path: Path) -> None:
    from onnxruntime.transformers.optimizer import optimize_model

    model = optimize_model(str(onnx_file()), "bert")
    assert model.is_fully_optimized(), model.get_fused_operator_statistics()
    model.save_model_to_file(str(path))


def _quantize(source: Path, path: Path) -> None:
    from onnx import TensorProto, load
    from onnxruntime.quantization import quantize_dynamic

    # ONNX cannot infer the types that follow a fused operator.
    quantize_dynamic(load(source), path, per_channel=True, extra_options={"DefaultTensorType": TensorProto.FLOAT})


def setups(row: Encoding, threads: int) -> Iterator[Runner]:
    if row.precision == "bfloat16":
        return
    name = short(row.model)
    for form, path in (("plain", onnx_file()), ("optimized", row.sources.converted(f"{name}.fused.onnx", _optimize))):
        if row.precision == "int8":
            path = row.sources.converted(f"{name}.{form}.int8.onnx", partial(_quantize, path))
        run = partial(session_for(path, threads).run, ["last_hidden_state"])
        yield from batchings(row, lambda inputs, run=run: run(inputs)[0], [form])
