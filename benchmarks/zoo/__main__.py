"""Trains each shipped spec, and prints its figures beside their targets. Fails unless every figure is met."""

import argparse
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.zoo.figures import Figure
from benchmarks.zoo.rows import ROWS
from benchmarks.zoo.trial import AbsentDataError, Trial
from nndsl import ZooError

HEADINGS = ("spec", "figure", "measured", "target", "result", "seconds")
PLAIN = "{:<24} {:<66} {:>9}  {:<34} {:<7} {:>7}"
MARKDOWN = "| {} | {} | {} | {} | {} | {} |"


def main(arguments: list[str] | None = None) -> int:
    options = _options(arguments)
    params = dict(setting.partition("=")[::2] for setting in options.params)
    trial = Trial(
        options.data, options.fashion, options.validation, options.seed, options.threads, options.pictures, params
    )
    line = MARKDOWN if options.markdown else PLAIN
    names = options.rows or ROWS
    met = 0
    start = time.perf_counter()
    print(line.format(*HEADINGS))
    if options.markdown:
        print(line.format("---", "---", "---:", "---", "---", "---:"))
    for name in names:
        label = f"`{name}`" if options.markdown else name
        began = time.perf_counter()
        try:
            figures = ROWS[name](trial)
        except (AbsentDataError, ZooError) as error:
            print(line.format(label, str(error).partition("\n")[0], "", "", "not run", ""), flush=True)
            continue
        met += all(figure.met for figure in figures)
        for cells in _cells(label, figures, time.perf_counter() - began):
            print(line.format(*cells).rstrip(), flush=True)
    judge = "validation" if options.validation else "test"
    print(f"\n{met} of {len(names)} rows met on the {judge} data, in {time.perf_counter() - start:.0f} s.")
    return int(met < len(names))


def _cells(label: str, figures: list[Figure], seconds: float) -> Iterator[tuple[str, ...]]:
    taken = f"{seconds:.1f}"
    for figure in figures:
        result = "" if figure.relation is None else "met" if figure.met else "MISSED"
        yield label, figure.what, figure.measured, figure.target, result, taken
        label = taken = ""


def _options(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.zoo", description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help=f"by default all: {', '.join(ROWS)}")
    add("--data", type=Path, default="data", metavar="DIR", help="holds the files that docs/zoo.md lists")
    add("--fashion", type=Path, default="/usr/share/datasets/fashion-mnist", metavar="DIR", help="Fashion-MNIST")
    add("--validation", action="store_true", help="judge on a part of the training data, to choose settings")
    add("--markdown", action="store_true", help="print the manual's table")
    add("--pictures", type=Path, metavar="DIR", help="write the images that the networks make to this folder")
    add("-D", dest="params", action="append", default=[], metavar="NAME=VALUE", help="set a parameter of the specs")
    add("--seed", type=int, default=0)
    add("--threads", type=int)
    options = parser.parse_args(arguments)
    if unknown := [name for name in options.rows if name not in ROWS]:
        parser.error(f"there is no row called {unknown[0]}; the rows are {', '.join(ROWS)}")
    return options


if __name__ == "__main__":
    sys.exit(main())
