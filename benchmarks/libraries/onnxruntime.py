"""ONNX Runtime, on what PyTorch exported with fixed shapes."""

from pathlib import Path

import onnxruntime

from benchmarks.libraries.runner import Runner
from benchmarks.workloads import Workload


def session_for(path: Path, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def prepare(workload: Workload, threads: int, folder: Path) -> Runner:
    session = session_for(folder / "network.onnx", threads)
    names, outputs = ([value.name for value in values] for values in (session.get_inputs(), session.get_outputs()))

    def infer(*arguments):
        results = session.run(outputs, dict(zip(names, arguments, strict=False)))
        return results if len(results) > 1 else results[0]

    return Runner.of_inference(workload, infer, workload.arguments())
