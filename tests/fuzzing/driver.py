"""Feeds a target seeded cases for some minutes, and keeps the smallest example of each kind of fault.

A target is a script beside this one:

    from driver import fuzz, mutations

    fuzz("specs", mutations([b"network N { ... }"]), lambda path: nndsl.load(path), suffix=".zoo")

A case passes if it returns or raises `ZooError`. Cases run in a child process, so a crash or a hang is a fault too.
"""

import argparse
import multiprocessing
import random
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

from nndsl.errors import ZooError

EDGES = [0, 1, 2, 127, 128, 255, 256, 2**15, 2**16 - 1, 2**31 - 1, 2**31, 2**32 - 1, 2**63 - 1, 2**64 - 1]
PASSES = ("accepted", "refused")


def mutated(content, rng, pieces=()):
    """`content` after a few random edits. `pieces` are byte strings worth splicing in: words, or other seeds."""
    content = bytearray(content)
    for _ in range(rng.choice([1, 1, 1, 2, 3, 8])):
        # Headers are at the start, so small offsets are drawn more often.
        start = rng.randrange(min(len(content), rng.choice([32, 1024, sys.maxsize, sys.maxsize])) + 1)
        end = start + rng.choice([1, 1, 2, 4, 8, 64])
        match rng.randrange(8):
            case 0 if start < len(content):
                content[start] ^= 1 << rng.randrange(8)
            case 1:
                del content[start:end]
            case 2:
                content[start:start] = content[start:end] * rng.choice([1, 2, 300])
            case 3:
                width = rng.choice([1, 2, 4, 8])
                edge = rng.choice(EDGES) % 256**width
                content[start : start + width] = edge.to_bytes(width, rng.choice(["big", "little"]))
            case 4:
                content[start:end] = str(rng.choice(EDGES) * rng.choice([1, -1])).encode()
            case 5 if rng.random() < 0.3:
                del content[start:]
            case 5 | 6 if pieces:
                piece = rng.choice(pieces)
                first = rng.randrange(len(piece)) if len(piece) > 64 else 0
                content[start : rng.choice([start, end])] = piece[first : first + 64]
            case _:
                content[start:end] = rng.randbytes(end - start)
    return bytes(content)


def mutations(seeds, words=()):
    """A maker of cases that edits one of `seeds`."""
    seeds = list(seeds)
    return lambda rng: mutated(rng.choice(seeds), rng, [*seeds, *words])


def fuzz(name, make, attempt, suffix=""):
    """Reads the command line, and exits with 1 if there was a fault.

    `make(rng)` gives the bytes of a case, and `attempt(path)` tries the file that holds them.
    """
    options = _options(name)
    options.keep.mkdir(parents=True, exist_ok=True)
    current = options.keep / f"current{suffix}"
    counts, examples = Counter(), {}
    deadline = time.monotonic() + options.minutes * 60
    with _Worker(attempt, current, options) as worker:
        while time.monotonic() < deadline:
            content = make(random.Random(f"{options.seed}:{counts.total()}"))
            current.write_bytes(content)
            kind, report = worker.outcome()
            counts[kind] += 1
            if kind in PASSES:
                continue
            example = examples.setdefault(kind, options.keep / f"{options.seed}-{len(examples)}{suffix}")
            if counts[kind] == 1:
                print(f"{kind}: {example}", flush=True)
            if counts[kind] == 1 or len(content) < example.stat().st_size:
                example.write_bytes(content)
                Path(f"{example}.txt").write_text(report, errors="backslashreplace")
    print(f"{counts.total():,} cases")
    for kind, count in counts.most_common():
        print(f"{count:10,}  {kind}  {examples.get(kind, '')}")
    sys.exit(bool(examples))


def _options(name):
    parser = argparse.ArgumentParser(description=f"Fuzzes {name}.")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=20, help="the time limit for one case")
    parser.add_argument("--memory", type=float, default=4, help="the cap on address space, in GB")
    scratch = Path(tempfile.gettempdir(), "nndsl-fuzzing", name)
    parser.add_argument("--keep", type=Path, default=scratch, help="the folder for examples and their tracebacks")
    return parser.parse_args()


class _Worker:
    """The child process, which is replaced when it dies or hangs."""

    def __init__(self, attempt, path, options):
        self.attempt, self.path, self.options = attempt, path, options

    def __enter__(self):
        self.pipe, theirs = multiprocessing.Pipe()
        self.process = multiprocessing.get_context("fork").Process(target=self._serve, args=[theirs])
        self.process.start()
        theirs.close()
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.join()
        self.pipe.close()

    def outcome(self):
        self.pipe.send(None)
        try:
            if self.pipe.poll(self.options.seconds):
                return self.pipe.recv()
            kind = f"no answer in {self.options.seconds:g} s"
        except (EOFError, ConnectionError):
            self.process.join()
            kind = f"exit status {self.process.exitcode}"
        self.__exit__()
        self.__enter__()
        return kind, kind

    def _serve(self, pipe):
        import resource  # only here, as tests import this module on Windows too

        self.pipe.close()
        cap = int(self.options.memory * 1e9)
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
        while True:
            pipe.recv()
            pipe.send(_tried(self.attempt, self.path))


def _tried(attempt, path):
    try:
        try:
            attempt(path)
        except ZooError as error:
            str(error)  # the message is put together only when it is shown
            return "refused", ""
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        ours = [frame for frame in frames if "nndsl" in Path(frame.filename).parts[-5:-1]] or frames
        return f"{type(error).__name__} in {Path(ours[-1].filename).name}:{ours[-1].name}", traceback.format_exc()
    return "accepted", ""
