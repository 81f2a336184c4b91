"""FORCE in ReservoirPy."""

import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from reservoirpy.nodes import RLS, Reservoir
from scipy.sparse import csr_array

from benchmarks.spiking.peers.serving import Prepared, serve


def prepare(job: SimpleNamespace, _: Path) -> Prepared:
    """The nodes are stepped by hand: a `Model` would feed back the output of weights that have just learned."""
    dtype = job.targets.dtype
    reservoir = Reservoir(lr=0.1, W=csr_array(job.loop), Win=job.feedback, bias=job.bias, dtype=dtype)
    readout = RLS(1.0, np.zeros((len(job.bias), 1), dtype), np.zeros(1, dtype), fit_bias=False)
    reservoir.initialize(job.targets)
    readout.initialize(job.bias[None], job.targets)
    readout.P = readout.P.astype(dtype)  # it has no option for float32, and one float64 would spread to all

    def fit() -> float:
        start = time.perf_counter()
        reservoir.state = {"out": np.zeros_like(job.bias)}
        output = np.zeros(1, dtype)
        for target in job.targets:
            rates = reservoir.step(output)
            output = readout.step(rates)
            readout.partial_fit(rates[None], target[None])
        return time.perf_counter() - start

    fit()
    assert readout.P.dtype == readout.Wout.dtype == dtype
    return fit, {"changes": readout.Wout.ravel()}


if __name__ == "__main__":
    serve(prepare)
