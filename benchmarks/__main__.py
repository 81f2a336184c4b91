"""Times nndsl beside the fastest of its peers, checks that their results agree, and prints the ratios as Markdown."""

import argparse
import secrets
import statistics
from collections.abc import Sequence

from benchmarks.specialists import SPECIALS
from benchmarks.timing import Race, Work
from benchmarks.unseen import FAMILIES, unseen
from benchmarks.workloads import TABLE
from nndsl.backends.cpu.helpers import usable_cores

FLOOR = 0.9
MEANS = {"inference": 2, "training": 3}
NAMES = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO", "pytorch": "PyTorch", "jax": "JAX"}
NAMES |= {"reservoirpy": "ReservoirPy", "minisom": "MiniSom"}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("only", nargs="*", help="run only the rows whose name holds one of these texts")
    parser.add_argument("--unseen", type=int, nargs="?", const=2 * len(FAMILIES), help="draw so many random networks")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="for --unseen; new each run")
    parser.add_argument("--seconds", type=float, default=1.0, help="how long to time each library's set-up")
    parser.add_argument("--threads", type=int, nargs="+", default=sorted({1, usable_cores()}), help="the counts to try")
    options = parser.parse_args()

    def chosen(rows: Sequence[Work]) -> list[Work]:
        return [row for row in rows if any(text in str(row) for text in options.only or [""])]

    from benchmarks.peak import peak_operations

    peak = peak_operations(max(options.threads))
    print(
        f"Peak: {peak / 1e9:.0f} GFLOP/s on {max(options.threads)} threads.",
        f"Seed: {options.seed}." * bool(options.unseen),
    )
    print("\n| work | nndsl, µs | share of peak | fastest peer | µs | ratio | target |")
    print("| --- | ---: | ---: | --- | ---: | ---: | --- |")
    with Race(options.seconds, options.threads) as race:
        ratios = {
            row: _row(race, row, peak)
            for row in chosen(unseen(options.seed, options.unseen) if options.unseen else TABLE)
        }
        for kind, target in MEANS.items():
            if found := [ratio for row, ratio in ratios.items() if row.trains == (kind == "training")]:
                print(f"| **geometric mean, {kind}** | | | | | {_judged(statistics.geometric_mean(found), target)} |")
        for row in () if options.unseen else chosen(SPECIALS):
            _row(race, row, peak)


def _row(race: Race, work: Work, peak: float) -> float:
    """Prints the time of a call or, in `fit`, of a batch."""
    ours, theirs = race.run(work)
    share, ratio = work.operations() / ours.seconds / peak, theirs.seconds / ours.seconds
    times = (f"{time.seconds * 1e6 / work.batches:,.1f}" for time in (ours, theirs))
    cells = work, next(times), f"{share:.0%}" if share else "", NAMES.get(theirs.library, theirs.library), next(times)
    print("|", " | ".join(map(str, (*cells, _judged(ratio, work.target or FLOOR)))), "|", flush=True)
    return ratio


def _judged(ratio: float, target: float) -> str:
    return f"{ratio:.2f}x | {target:g}x{', missed' * (ratio < target)}"


if __name__ == "__main__":
    main()
