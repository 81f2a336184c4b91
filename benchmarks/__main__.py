"""Times nndsl beside the fastest of its peers, checks that their results agree, and prints the ratios as Markdown."""

import argparse
import itertools
import secrets
import statistics
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from benchmarks import matrix_cells
from benchmarks.chart import chart
from benchmarks.imported import OnnxWorkload
from benchmarks.interfaces import interfaces
from benchmarks.libraries import nndsl as nndsl_adapter
from benchmarks.peak import peak_operations
from benchmarks.profile import profile
from benchmarks.specialists import SPECIALIST_WORKLOADS, SpecialistWorkload
from benchmarks.startup import startup_rows
from benchmarks.timing import FLOOR, Comparison, Work, judged
from benchmarks.unseen import FAMILIES, unseen
from benchmarks.workloads import TABLE
from nndsl.backends.cpu.executor.thread_pool import usable_cores

MEANS = {"inference": 2, "training": 3}
NAMES = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO", "pytorch": "PyTorch", "jax": "JAX"}
NAMES |= {"torch_compile": "`torch.compile`", "reservoirpy": "ReservoirPy", "minisom": "MiniSom"}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("only", nargs="*", help="run only the rows whose name holds one of these texts")
    parser.add_argument("--unseen", type=int, nargs="?", const=2 * len(FAMILIES), help="draw so many random networks")
    parser.add_argument(
        "--onnx", type=Path, nargs="+", metavar="DIR", help="import and race these folders' .onnx files"
    )
    parser.add_argument(
        "--cells", type=int, nargs="?", const=6, help="race matrix-state cells, and so many random ones"
    )
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="of what is drawn; new each run")
    parser.add_argument("--seconds", type=float, default=1.0, help="how long to time each library's set-up")
    parser.add_argument("--threads", type=int, nargs="+", default=sorted({1, usable_cores()}), help="the counts to try")
    parser.add_argument("--without", nargs="+", default=[], choices=list(NAMES), help="peers to leave out")
    parser.add_argument("--profile", action="store_true", help="show where nndsl's time goes in each row")
    parser.add_argument("--interfaces", action="store_true", help="time each call that users make, with no peer")
    parser.add_argument("--chart", type=Path, help="also draw the table's ratios to this SVG file")
    options = parser.parse_args()

    def chosen(rows: Sequence[Work]) -> list[Work]:
        return [row for row in rows if any(text in str(row) for text in options.only or [""])]

    rows = chosen(unseen(options.seed, options.unseen) if options.unseen else TABLE)
    specialists = [] if options.unseen else chosen(SPECIALIST_WORKLOADS)
    has_cells = options.cells is not None
    if has_cells:
        rows = chosen(matrix_cells.cell_workloads(options.seed, options.cells))
        specialists = []
    if options.onnx:
        rows = []
        specialists = chosen([OnnxWorkload(path) for folder in options.onnx for path in sorted(folder.glob("*.onnx"))])
    with tempfile.TemporaryDirectory() as folder:
        if options.interfaces:
            _show(interfaces(Path(folder), options.seconds))
        elif options.profile:
            _profiles([*rows, *specialists], options.seconds)
        else:
            print(f"Seed: {options.seed}. " * bool(options.unseen or options.cells), end="")
            comparison = Comparison(options.seconds, options.threads, options.without)
            ratios = _compare(rows, specialists, comparison, matrix_cells.MEANS if has_cells else MEANS)
            if options.chart:
                options.chart.write_text(chart(ratios), "utf-8")
            if not (options.only or options.unseen or options.onnx or has_cells):
                _show(
                    ["\n| waiting and memory | measured | at most |\n| --- | ---: | --- |"], startup_rows(Path(folder))
                )


def _show(*tables: Iterable[object]) -> None:
    for line in itertools.chain(*tables):
        print(line, flush=True)


def _profiles(rows: Sequence[Work], seconds: float) -> None:
    for row in rows:
        runner = (
            row.prepare("nndsl", 1)
            if isinstance(row, SpecialistWorkload | OnnxWorkload)
            else nndsl_adapter.prepare(row, 1, Path())
        )
        _show([f"\n{row}\n"], profile(runner.work, seconds))


def _compare(
    rows: Sequence[Work], specialists: Sequence[Work], comparison: Comparison, means: dict[str, int]
) -> dict[Work, float]:
    peak = peak_operations(max(comparison.threads))
    print(f"Peak: {peak / 1e9:.0f} GFLOP/s on {max(comparison.threads)} threads.\n")
    print("| work | nndsl, µs | share of peak | fastest peer | µs | ratio | target |")
    print("| --- | ---: | ---: | --- | ---: | ---: | --- |")
    with comparison:
        ratios = {row: _row(comparison, row, peak) for row in rows}
        for kind, target in means.items():
            if found := [ratio for row, ratio in ratios.items() if row.trains == (kind == "training")]:
                print(f"| **geometric mean, {kind}** | | | | | {judged(statistics.geometric_mean(found), target)} |")
        for row in specialists:
            _row(comparison, row, peak)
    return ratios


def _row(comparison: Comparison, work: Work, peak: float) -> float:
    """Prints the time of a call or, in `fit`, of a batch."""
    ours, theirs = comparison.run(work)
    share = work.operations() / ours.seconds / peak
    ratio = theirs.seconds / ours.seconds
    times = (f"{time.seconds * 1e6 / work.batches:,.1f}" for time in (ours, theirs))
    library, _, form = theirs.library.partition(":")
    peer = NAMES.get(library, library) + f", {form}" * bool(form)
    cells = work, next(times), f"{share:.0%}" if share else "", peer, next(times)
    print("|", " | ".join(map(str, (*cells, judged(ratio, work.target or FLOOR)))), "|", flush=True)
    return ratio


if __name__ == "__main__":
    main()
