"""Times spiking networks beside Brian2's C++ standalone, and FORCE beside ReservoirPy, as Markdown.

Fails if a peer's results differ from nndsl's.
"""

import argparse
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import platformdirs

from benchmarks.spiking.building import building_rows
from benchmarks.spiking.remote import Peers
from benchmarks.spiking.rows import ROWS, Force, Spiking
from benchmarks.timing import Comparison, Worker, judged
from nndsl import ZooError
from nndsl.backends.cpu.executor.thread_pool import usable_cores

SIZES = {name: sizes for name, (_, sizes) in ROWS.items()} | {"building": (10_000_000,)}
NAMES = {"brian": "Brian2", "brian_tuned": "Brian2, tuned", "brian_tuned_openmp": "Brian2, tuned, OpenMP"}
NAMES |= {"reservoir": "ReservoirPy"}
ROUNDS = 3
DROP_FACTOR = 1.3  # a run lasts up to seconds, so only the close contenders are timed again
DISAGREES = "results differ"
HEAD = """| work | precision | nndsl, ms | threads | fastest peer | ms | threads | results of both | ratio | target |
| --- | --- | ---: | ---: | --- | ---: | ---: | --- | ---: | --- |"""


def main(arguments: list[str] | None = None) -> int:
    differs = False
    for line in _tables(_options(arguments)):
        print(line, flush=True)
        differs |= DISAGREES in line
    return int(differs)


def _tables(options: argparse.Namespace) -> Iterator[str]:
    peers = options.peers and Peers(options.peers, options.builds)
    chosen = [(kind, size) for kind, sizes in options.rows for size in sizes]
    steps = {"steps": options.steps} if options.steps else {}
    rows = [
        replace(ROWS[kind][0], size=size, precision=precision, peers=peers, **steps)
        for precision in options.precisions
        for kind, size in chosen
        if kind in ROWS
    ]
    if rows:
        with Comparison(options.seconds, options.threads, [], ROUNDS, DROP_FACTOR) as comparison:
            yield from _speeds(rows, comparison, options.all)
    for kind, size in chosen:
        if kind not in ROWS:
            yield from building_rows(size)


def _speeds(rows: list[Spiking | Force], comparison: Comparison, shows_all: bool) -> Iterator[str]:
    yield HEAD
    for row in rows:
        answers = comparison.prepare(row)
        times = comparison.race(list(answers))
        ours, *others = sorted(times, key=lambda worker: (worker.library != "nndsl", times[worker]))
        agreements = {worker: row.agreement(answers[ours], answers[worker]) for worker in times}
        cells = [str(row), row.precision, *_timed(ours, times)[1:]]
        if wrong := next((worker for worker in times if not agreements[worker].is_met), None):
            cells += [*_timed(wrong, times), agreements[wrong].text, DISAGREES, ""]
        elif theirs := next((worker for worker in others if worker.library != "nndsl"), None):
            cells += [*_timed(theirs, times), agreements[theirs].text, judged(times[theirs] / times[ours], row.target)]
        else:
            cells += [""] * 6
        yield f"| {' | '.join(cells)} |"
        for worker in times if shows_all else ():
            yield f"| | | | | {' | '.join(_timed(worker, times))} | {agreements[worker].text} | | |"


def _timed(worker: Worker, times: dict[Worker, float]) -> list[str]:
    return [NAMES.get(worker.library, worker.library), f"{times[worker] * 1e3:,.1f}", str(worker.threads)]


def _row(text: str) -> tuple[str, tuple[int, ...]]:
    kind, has_sizes, given = text.partition("=")
    if kind not in SIZES:
        raise argparse.ArgumentTypeError(f"there is no row called {kind}; the rows are {', '.join(SIZES)}")
    sizes = tuple(map(_count, given.split(","))) if has_sizes else SIZES[kind]
    try:
        for size in sizes if kind in ROWS else ():
            replace(ROWS[kind][0], size=size).checked()
    except ZooError as error:
        raise argparse.ArgumentTypeError(f"{kind} cannot have {size} units: {error.message}") from error
    return kind, sizes


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"`{text}` is not a whole number above 0")
    return int(text)


def _options(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.spiking", description=__doc__)
    add = parser.add_argument
    every = " ".join(f"{kind}={','.join(map(str, sizes))}" for kind, sizes in SIZES.items())
    add("rows", nargs="*", type=_row, default=list(SIZES.items()), metavar="ROW[=SIZES]", help=f"by default {every}")
    add("--peers", type=Path, metavar="PYTHON", help="has Brian2 and ReservoirPy; with none, nndsl is timed alone")
    add("--steps", type=_count, help="in place of each row's own")
    add("--precisions", nargs="+", choices=["float32", "float64"], default=["float32"], help="of both sides")
    add("--threads", type=_count, nargs="+", default=sorted({1, usable_cores()}), help="the counts to try")
    add("--seconds", type=float, default=1.5, help="how long to time each library at each count")
    add("--all", action="store_true", help="show the time of each library at each count")
    builds = platformdirs.user_cache_path("nndsl") / "benchmarks" / "spiking"
    add("--builds", type=Path, default=builds, metavar="DIR", help="keeps Brian2's C++ projects")
    options = parser.parse_args(arguments)
    if options.peers and not options.peers.is_file():
        parser.error(f"there is no Python at {options.peers}")
    return options


if __name__ == "__main__":
    sys.exit(main())
