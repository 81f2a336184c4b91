"""The peer's end of the talk with `benchmarks.spiking.remote`."""

import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

Prepared = tuple[Callable[[], float], Mapping[str, Any]]
"""A function that does the work again and gives its seconds, and the results of the first time."""


def serve(prepare: Callable[[SimpleNamespace, Path], Prepared]) -> None:
    """Prepares the job in the folder that the command line names, and then does it once for each line of input."""
    folder = Path(sys.argv[1])
    with np.load(folder / "job.npz") as file:
        job = SimpleNamespace(**{name: value if value.ndim else value.item() for name, value in file.items()})
    work, answer = prepare(job, folder)
    np.savez(folder / "answer.npz", **answer)
    print("ready", flush=True)
    for _ in sys.stdin:
        print(work(), flush=True)
