"""Times pretrained models beside the fastest of their peers, and measures waiting, memory and accuracy, as Markdown.

Fails if a peer's results differ from nndsl's.
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

import platformdirs

from benchmarks.pretrained.accuracy import accuracy_rows
from benchmarks.pretrained.rows import row_of
from benchmarks.pretrained.sources import ITEM_BYTES, Sources
from benchmarks.pretrained.speed import DISAGREES, PEERS, speed_rows
from benchmarks.pretrained.waiting import waiting_rows
from benchmarks.timing import Comparison
from nndsl.backends.cpu.executor.thread_pool import usable_cores

SIZES = {"decode": (48,), "prompt": (256,), "query": (16,), "batch": (16, 128), "ragged": (32,), "waiting": ()}
SIZES |= {"accuracy": (4096,)}
"""Each row's usual size: in tokens, but for `batch` in rows and tokens, and for `ragged` in sentences."""
ROUNDS = 3
DROP_FACTOR = 1.3  # calls last up to a second, so only the close contenders are timed again


def main() -> int:
    options = _options()
    differs = False
    for line in _tables(options, Sources(options.data / "tinyshakespeare.txt", options.conversions)):
        print(line, flush=True)
        differs |= DISAGREES in str(line)
    return int(differs)


def _tables(options: argparse.Namespace, sources: Sources) -> Iterator[object]:
    timed = [row for row in options.rows if row[0] not in ("waiting", "accuracy")]
    if rows := [row_of(*row, precision, sources) for precision in options.precisions for row in timed]:
        without = [peer for peer in PEERS if peer not in options.peers]
        with Comparison(options.seconds, options.threads, without, ROUNDS, DROP_FACTOR) as comparison:
            yield from speed_rows(rows, comparison, options.all)
    for kind, size in options.rows:
        if kind == "waiting":
            yield "\n| waiting and memory | measured | at most |\n| --- | ---: | --- |"
            yield from waiting_rows(options.precisions)
        elif kind == "accuracy" and options.precisions != ["float32"]:
            yield "\n| accuracy beside float32 | measured | target |\n| --- | ---: | --- |"
            yield from accuracy_rows(sources, options.precisions, *size)


def _row(text: str) -> tuple[str, tuple[int, ...]]:
    kind, has_size, given = text.partition("=")
    if kind not in SIZES:
        raise argparse.ArgumentTypeError(f"there is no row called {kind}; the rows are {', '.join(SIZES)}")
    size = tuple(int(x) if x.isdecimal() else 0 for x in given.split("x")) if has_size else SIZES[kind]
    if len(size) != len(SIZES[kind]) or 0 in size:
        raise argparse.ArgumentTypeError(f"`{text}` is not of the form `{_written(kind)}`")
    return kind, size


def _written(kind: str) -> str:
    return f"{kind}={'x'.join(map(str, SIZES[kind]))}".removesuffix("=")


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.pretrained", description=__doc__)
    add = parser.add_argument
    every = f"by default {' '.join(map(_written, SIZES))}"
    add("rows", nargs="*", type=_row, default=list(SIZES.items()), metavar="ROW[=SIZE]", help=every)
    add("--precisions", nargs="+", choices=list(ITEM_BYTES), default=list(ITEM_BYTES))
    add("--peers", nargs="*", choices=list(PEERS), default=list(PEERS), help="with none, nndsl is timed alone")
    add("--threads", type=int, nargs="+", default=sorted({1, usable_cores()}), help="the counts to try")
    add("--seconds", type=float, default=0.6, help="how long to time each library at each count")
    add("--all", action="store_true", help="show the time of each library at each count")
    add("--data", type=Path, default="data", metavar="DIR", help="holds tinyshakespeare.txt")
    conversions = platformdirs.user_cache_path("nndsl") / "benchmarks"
    add("--conversions", type=Path, default=conversions, metavar="DIR", help="keeps the peers' forms of the models")
    options = parser.parse_args()
    if not (options.data / "tinyshakespeare.txt").is_file():
        parser.error(f"there is no tinyshakespeare.txt in {options.data}: name its folder with --data")
    return options


if __name__ == "__main__":
    sys.exit(main())
