"""The networks that both benchmarks time."""

import numpy as np

import nndsl

BLOCK = 64


def amp(cell: str, units: int) -> nndsl.Model:
    """An audio effect. Its biases are random too, so that a peer agrees only if it has them in the right order."""
    model = nndsl.parse(f"network Amp {{ x: input[1] -> h: {cell}[{units}] -> y: output[1] }}").compile(threads=1)
    random = np.random.default_rng(0)
    model.weights.update({key: random.uniform(-0.5, 0.5, x.shape) for key, x in model.weights.items() if "bias" in key})
    return model


def sound(samples: int) -> np.ndarray:
    times = np.arange(samples)
    return np.float32(np.sin(times / 9) * np.cos(times / 101))
