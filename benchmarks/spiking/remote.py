"""Runs a program of `peers/` in the environment of the peers."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.libraries.runner import Runner

ROOT = Path(__file__).parents[2]


@dataclass(frozen=True)
class Peers:
    python: Path
    builds: Path
    """Has a folder for each job, so that a later run compiles only what has changed."""

    def runner(self, program: str, name: str, threads: int, **job: object) -> Runner:
        """The program ends when the runner is dropped, which closes its input."""
        folder = self.builds.absolute() / name
        folder.mkdir(parents=True, exist_ok=True)
        np.savez(folder / "job.npz", threads=threads, **job)
        command = [self.python.absolute(), "-m", f"benchmarks.spiking.peers.{program}", folder]
        limits = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], str(threads))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        process = subprocess.Popen(command, cwd=ROOT, env=os.environ | limits, **pipes)
        if process.stdout.readline() != "ready\n":
            raise RuntimeError(f"{program} could not prepare {name}")
        (folder / "job.npz").unlink()

        def seconds() -> float:
            print(file=process.stdin, flush=True)
            return float(process.stdout.readline())

        with np.load(folder / "answer.npz") as answer:
            return Runner(seconds, dict(answer), times_itself=True)
