"""What is timed: each network as a spec, with seeded data."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

import nndsl

RATE = 0.001

SPECS = {
    "MLP 784-256-128-10": """
        network MLP { x: input[784] -> a: hidden[256](relu) -> b: hidden[128](relu) -> y: output[10](softmax) }
    """,
    "LeNet": """
        network LeNet {
          x: input[1, 28, 28] -[conv(5, padding=2)]-> c1: kernel[6](relu) -[maxpool(2)]-> p1: pool
            -[conv(5)]-> c2: kernel[16](relu) -[maxpool(2)]-> p2: pool
            -> f: hidden[120](relu) -> y: output[10](softmax)
        }
    """,
    "LSTM 32-64-8, 100 steps": "network LSTM { x: input[32] -> h: lstm[64] -> y: output[8] }",
}


@dataclass(frozen=True)
class Workload:
    """Inference is one call on a batch. Training is one shuffled epoch of `batches` steps of Adam."""

    network: str
    batch: int
    batches: int = 0

    @property
    def trains(self) -> bool:
        return self.batches > 0

    def parsed(self) -> nndsl.Network:
        return nndsl.parse(SPECS[self.network])

    def data(self) -> tuple[NDArray[np.float32], NDArray[np.float32] | NDArray[np.int64]]:
        random, graph = np.random.default_rng(0), self.parsed().spec.graph
        leading = (self.batch * max(1, self.batches), *[100] * graph.sequential)
        x = random.standard_normal((*leading, *graph.inputs[0].sizes), np.float32)
        (output,) = graph.outputs
        if output.cell.final_function == "softmax":
            return x, random.integers(output.sizes[0], size=leading)
        return x, random.standard_normal((*leading, *output.sizes), np.float32)

    def __str__(self) -> str:
        return f"{self.network}, batch {self.batch}, {'fit' if self.trains else 'model(x)'}"


MLP, LENET, LSTM = SPECS
WORKLOADS = [
    Workload(MLP, 1),
    Workload(MLP, 128),
    Workload(LENET, 1),
    Workload(LENET, 64),
    Workload(LSTM, 1),
    Workload(LSTM, 32),
    Workload(MLP, 128, batches=100),
    Workload(LENET, 64, batches=50),
    Workload(LSTM, 32, batches=20),
]
