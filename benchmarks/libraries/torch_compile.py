"""PyTorch under `torch.compile`. It needs a C++ compiler."""

from pathlib import Path

import torch
from torch._inductor import config

from benchmarks.libraries.pytorch import compiled, network_for, training
from benchmarks.libraries.runner import Runner
from benchmarks.workloads import Workload


def prepare(workload: Workload, threads: int, folder: Path) -> Runner:
    """Inference freezes the weights, so that oneDNN packs them once."""
    torch.compiler.reset()
    config.freezing = not workload.trains
    torch._dynamo.config.automatic_dynamic_shapes = workload.ragged  # there, each batch has its own number of steps
    network = network_for(workload, threads)
    if workload.trains:
        return training(workload, network, compiled)
    arguments = tuple(map(torch.from_numpy, workload.arguments()))
    return Runner.of_inference(workload, compiled(network.eval(), network), arguments)
