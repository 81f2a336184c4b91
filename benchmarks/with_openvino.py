"""OpenVINO, held to float32, on what PyTorch exported with fixed shapes; it shares the caller's arrays."""

from pathlib import Path

import openvino

from benchmarks.contestant import Contestant
from benchmarks.workloads import Workload


def prepare(workload: Workload, threads: int, folder: Path) -> Contestant:
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,
        "CPU_DENORMALS_OPTIMIZATION": True,
    }
    request = openvino.Core().compile_model(folder / "network.onnx", "CPU", settings).create_infer_request()
    streams = workload.call == "stream.step"

    def infer(*arguments):
        results = request.infer(arguments, share_inputs=True, share_outputs=not streams).to_tuple()
        return results if streams else results[0]

    return Contestant.of_inference(workload, infer, workload.arguments())
