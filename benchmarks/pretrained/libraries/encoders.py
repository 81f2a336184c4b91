"""What the runtimes of MiniLM's ONNX file share: its inputs, the pooling that it lacks, and ways to cut a batch."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.libraries.runner import Runner
from benchmarks.pretrained.rows import Encoding
from benchmarks.pretrained.sources import MINILM_ONNX, file_of

SUB_BATCHES = (2, 4, 8, 16)

Infer = Callable[[dict[str, np.ndarray]], np.ndarray]


def onnx_file() -> Path:
    return file_of(MINILM_ONNX, "onnx/model.onnx")


def inputs_of(ids: np.ndarray, lengths: np.ndarray) -> dict[str, np.ndarray]:
    mask = np.int64(np.arange(ids.shape[1]) < lengths[:, None])
    return {
        "input_ids": np.ascontiguousarray(ids, np.int64),
        "attention_mask": mask,
        "token_type_ids": np.zeros_like(mask),
    }


def batchings(row: Encoding, infer: Infer, remarks: list[str]) -> Iterator[Runner]:
    """The whole batch, and smaller ones: sorted by length they hold less padding, and they fit the cache better.

    Their inputs are made beforehand, so sorting and padding cost the peer nothing.
    """
    order = np.argsort(row.lengths, kind="stable")
    count = len(order)
    for size in (count, *(size for size in SUB_BATCHES if size < count)):
        parts = (order[first : first + size] for first in range(0, count, size))
        batches = [inputs_of(row.ids[part, : row.lengths[part].max()], row.lengths[part]) for part in parts]
        work = partial(_vectors, infer, [(inputs, np.float32(inputs["attention_mask"][:, None])) for inputs in batches])
        remark = [f"{'sorted, ' * row.is_ragged}{size} at a time"] * (size < count)
        yield Runner(work, work()[np.argsort(order)], ", ".join(remarks + remark))


def _vectors(infer: Infer, batches: list[tuple[dict[str, np.ndarray], np.ndarray]]) -> np.ndarray:
    sums = np.concatenate([mask @ infer(inputs) for inputs, mask in batches])[:, 0]
    return sums / np.sqrt(np.einsum("ij,ij->i", sums, sums))[:, None]
