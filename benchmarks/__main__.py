"""Times `model(x)` and `model.fit` beside PyTorch, checks that they agree, and prints the ratios as Markdown."""

import argparse
import statistics

from benchmarks.timing import best_times
from benchmarks.workloads import WORKLOADS


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="run only the rows whose name holds this text")
    parser.add_argument("--seconds", type=float, default=1.0, help="how long to time each try")
    options = parser.parse_args()
    print("| work | nndsl, µs a batch | PyTorch, µs a batch | ratio |\n| --- | ---: | ---: | ---: |")
    ratios: dict[str, list[float]] = {}
    for workload in (workload for workload in WORKLOADS if options.only in str(workload)):
        ours, theirs = (
            taken * 1e6 / max(1, workload.batches) for taken in best_times(workload, options.seconds).values()
        )
        ratios.setdefault("training" if workload.trains else "inference", []).append(theirs / ours)
        print(f"| {workload} | {ours:,.1f} | {theirs:,.1f} | {theirs / ours:.2f}x |", flush=True)
    for kind, found in ratios.items():
        print(f"| geometric mean, {kind} | | | {statistics.geometric_mean(found):.2f}x |")


if __name__ == "__main__":
    main()
