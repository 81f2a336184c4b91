"""How long a user waits and how much memory it takes, each against its target. Every figure is a fresh process."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

import nndsl
from benchmarks.timing import median_seconds
from benchmarks.workloads import network, recurrent

TRIES = 5
LARGE_SPECS = {
    "deep_convolutional": ["--shape", "y=10"],
    "inverse_graphics": [],
    "transformer": ["--shape", "character=65"],
    "bidirectional": ["--shape", "x=8", "--shape", "tag=4"],
}
MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
TRAIN_LENET = """
from benchmarks import workloads
from benchmarks.libraries import {} as library
library.prepare(workloads.Workload("", workloads.LENET, "fit", 60, batches=1000), 2, None)
"""


class Row(NamedTuple):
    what: str
    found: float
    most: float
    unit: str

    def __str__(self) -> str:
        verdict = ", missed" * (self.found > self.most)
        return f"| {self.what} | {self.found:.2f}{self.unit} | {self.most:g}{self.unit}{verdict} |"


class Cost(NamedTuple):
    seconds: float
    memory: int


def python(*arguments: object, cache: Path | None = None) -> Cost:
    """A small process starts it, since Linux counts the memory of a parent in the peak of its child."""
    environment = os.environ | ({"NNDSL_CACHE": str(cache)} if cache else {})
    words = [sys.executable, "-c", MEASURE, sys.executable, *map(str, arguments)]
    seconds, memory = subprocess.check_output(words, env=environment).split()
    return Cost(float(seconds), int(memory))


def command(*arguments: object, tries: int = TRIES) -> Cost:
    return min(python("-m", "nndsl", *arguments) for _ in range(tries))


def first_compile(*arguments: object) -> float:
    with tempfile.TemporaryDirectory() as cache:
        return python("-m", "nndsl", "compile", *arguments, cache=Path(cache)).seconds


def table_of(rows: int, path: Path, columns: int = 20) -> Path:
    x = np.random.default_rng(0).normal(size=(rows, columns))
    header = ",".join([*(f"x{number}" for number in range(columns)), "y"])
    np.savetxt(path, np.c_[x, x[:, :3].argmax(1)], "%.4g", ",", header=header, comments="")
    return path


def startup_rows(folder: Path) -> Iterator[Row]:
    torch = min(python("-c", "import torch") for _ in range(TRIES)).seconds
    small = table_of(100, folder / "small.csv")
    model = folder / "model.safetensors"
    command("train", "feed_forward", "--data", small, "--predict", "y", "-o", model, tries=1)
    for arguments, most in (
        (["check", "lenet"], 0.33),
        (["draw", "lenet", "-o", folder / "lenet.svg"], 0.33),
        (["run", model, "--input", small], 1),
    ):
        yield Row(
            f"`nndsl {arguments[0]}`, against `import torch` ({torch:.2f} s)",
            command(*arguments).seconds / torch,
            most,
            "x",
        )
    for extra, most in (([], 5), (["--training"], 15)):
        seconds, spec = max((first_compile(spec, *shapes, *extra), spec) for spec, shapes in LARGE_SPECS.items())
        yield Row(
            f"first compile{' for training' * bool(extra)}, the slowest of four large specs (`{spec}`)",
            seconds,
            most,
            " s",
        )
    shallow, deep = (
        first_compile("residual", "--training", "--shape", "x=8", "--shape", "y=4", "-D", f"depth={depth}")
        for depth in (20, 200)
    )
    yield Row("first compile for training of 200 residual blocks, against 20", deep / shallow, 2, "x")
    ours, theirs = (python("-c", TRAIN_LENET.format(library)).memory for library in ("nndsl", "pytorch"))
    yield Row(
        f"peak memory to train LeNet on 60,000 images, against PyTorch ({theirs >> 10} MB)", ours / theirs, 0.5, "x"
    )
    yield from _growth()
    short, long = (
        command("run", model, "--input", table_of(rows, folder / "long.csv"), "-o", folder / "out.csv", tries=1)
        for rows in (10**5, 10**6)
    )
    train = "train", "feed_forward", "--predict", "y", "--epochs", "1", "-o", model, "--data"
    narrow, wide = (command(*train, table_of(50, folder / "wide.csv", count), tries=2) for count in (3000, 30_000))
    yield Row("time of `nndsl train` for 30,000 columns, against 3,000", wide.seconds / narrow.seconds, 12, "x")
    yield Row("peak memory of `nndsl run` on 1,000,000 rows, against 100,000", long.memory / short.memory, 1.2, "x")


def _growth() -> Iterator[Row]:
    def sparse(units: int) -> str:
        return network(f"x: input[{units}] -[random({20 / units})]-> y: output[{units}]")

    def seconds(spec: str, *shape: int) -> float:
        model = nndsl.parse(spec).compile()
        x = np.ones(shape, np.float32)
        model(x)
        return min(median_seconds(lambda: model(x), 0.2) for _ in range(TRIES))

    lstm = recurrent("lstm", 32, 64, 8)
    for what, small, large in (
        ("rows", (lstm, 64, 100, 32), (lstm, 640, 100, 32)),
        ("steps", (lstm, 64, 100, 32), (lstm, 64, 1000, 32)),
        ("units of a sparse layer, with 20 inputs each", (sparse(10**4), 16, 10**4), (sparse(10**5), 16, 10**5)),
    ):
        yield Row(f"time for ten times the {what}", seconds(*large) / seconds(*small), 12, "x")
