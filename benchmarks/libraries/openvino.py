"""OpenVINO, held to float32, on what PyTorch exported with fixed shapes; it shares the caller's arrays."""

from collections.abc import Sequence
from pathlib import Path

import openvino

from benchmarks.libraries.runner import Runner
from benchmarks.workloads import Workload


def request_for(
    path: Path, threads: int, shapes: Sequence[Sequence[int]] = (), precision: str = "f32"
) -> openvino.InferRequest:
    """`shapes` fixes those of the inputs."""
    settings = {
        "INFERENCE_PRECISION_HINT": precision,
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,
        "CPU_DENORMALS_OPTIMIZATION": True,
    }
    core = openvino.Core()
    model = core.read_model(path)
    if shapes:
        model.reshape({number: list(shape) for number, shape in enumerate(shapes)})
    return core.compile_model(model, "CPU", settings).create_infer_request()


def prepare(workload: Workload, threads: int, folder: Path) -> Runner:
    request = request_for(folder / "network.onnx", threads)
    streams = workload.call == "stream.step"

    def infer(*arguments):
        results = request.infer(arguments, share_inputs=True, share_outputs=not streams).to_tuple()
        return results if streams else results[0]

    return Runner.of_inference(workload, infer, workload.arguments())
