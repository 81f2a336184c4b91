"""ONNX files, imported by nndsl and raced against the runtimes that read them as they are."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

import nndsl
from benchmarks.libraries.runner import Runner

FREE_LENGTH = 100
TOKENS = 2


@dataclass(frozen=True)
class OnnxWorkload:
    """One call on one example, with the file's own names and layouts."""

    path: Path

    libraries = ("onnxruntime", "openvino")
    tolerance = 1e-4
    target = None
    batches = 1
    trains = False

    def data(self) -> dict[str, np.ndarray]:
        random = np.random.default_rng(0)
        data = {}
        for edge in nndsl.from_onnx(self.path, "reference").edges.inputs:
            batch = edge.axes[0] if edge.has_batch else None
            shape = [size or (1 if axis == batch else FREE_LENGTH) for axis, size in enumerate(edge.shape)]
            values = random.standard_normal(shape) if "float" in edge.dtype else random.integers(TOKENS, size=shape)
            data[edge.name] = (
                np.full(shape, FREE_LENGTH, edge.dtype) if edge.gives_lengths else values.astype(edge.dtype)
            )
        return data

    def prepare(self, library: str, threads: int) -> Runner:
        data = self.data()
        if library == "nndsl":
            model = nndsl.from_onnx(self.path, threads=threads)
            x = data if len(data) > 1 else next(iter(data.values()))
            found = model(x)
            return Runner(lambda: model(x), _joined(found.values() if isinstance(found, dict) else [found]))
        if library == "onnxruntime":
            from benchmarks.libraries.onnxruntime import session_for

            session = session_for(self.path, threads)
            outputs = [value.name for value in session.get_outputs()]
            return Runner(lambda: session.run(outputs, data), _joined(session.run(outputs, data)))
        from benchmarks.libraries.openvino import request_for

        request = request_for(self.path, threads, [x.shape for x in data.values()])
        arrays = tuple(data.values())

        def infer():
            return request.infer(arrays, share_inputs=True, share_outputs=True)

        return Runner(infer, _joined(infer().to_tuple()))

    def operations(self) -> float:
        return 0

    def __str__(self) -> str:
        return f"{self.path.name}, batch 1, model(x)"


def _joined(outputs) -> np.ndarray:
    return np.concatenate([np.ravel(output) for output in outputs])
