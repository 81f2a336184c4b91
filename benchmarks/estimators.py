"""`ZooClassifier` beside `MLPClassifier`, at the same network, scheme of starting weights, optimizer, batch and epochs.

    python -m benchmarks.estimators [--threads N]

Both get float32. Each time is a median. Each fit is of a new clone, after one that is not timed, as in a search.
"""

import argparse
import warnings
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.datasets import load_digits, load_iris, make_classification
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from benchmarks.timing import median_seconds
from nndsl.sklearn import ZooClassifier

RATE = 0.001


class Case(NamedTuple):
    data: str
    widths: tuple[int, ...]
    batch: int
    epochs: int


CASES = [
    Case("iris", (16,), 32, 200),
    Case("iris", (100,), 100, 200),
    Case("digits", (64,), 32, 20),
    Case("digits", (100,), 200, 100),
    Case("made", (100,), 200, 5),
    Case("made", (256, 128), 64, 3),
]


def rows(name: str) -> list[np.ndarray]:
    if name == "made":
        x, y = make_classification(100_000, 100, n_informative=20, n_classes=10, random_state=0)
    else:
        x, y = {"iris": load_iris, "digits": load_digits}[name](return_X_y=True)
    return train_test_split(StandardScaler().fit_transform(x).astype(np.float32), y, test_size=0.3, random_state=0)


def runners(case: Case, threads: int | None) -> tuple[ZooClassifier, MLPClassifier]:
    layers = "".join(f"-[init=xavier]-> h{number}: hidden[{width}](relu) " for number, width in enumerate(case.widths))
    spec = f"network N {{ x: input {layers}-> y: output(softmax) }}"
    ours = ZooClassifier(spec, epochs=case.epochs, batch=case.batch, optimizer=f"adam({RATE})", threads=threads)
    theirs = MLPClassifier(case.widths, alpha=0, batch_size=case.batch, learning_rate_init=RATE, random_state=0)
    return ours, theirs.set_params(max_iter=case.epochs, n_iter_no_change=case.epochs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--seconds", type=float, default=1, help="spent on each time")
    options = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    threadpool_limits(options.threads)
    print("| data, network, batch, epochs | call | nndsl, ms | scikit-learn, ms | ratio | accuracies |")
    print("| --- | --- | ---: | ---: | ---: | --- |")
    for case in CASES:
        x, new, y, answers = rows(case.data)
        fitted = [estimator.fit(x, y) for estimator in runners(case, options.threads)]
        assert [estimator.n_iter_ for estimator in fitted] == [case.epochs] * 2
        accuracies = ", ".join(f"{estimator.score(new, answers):.3f}" for estimator in fitted)
        sizes = "-".join(map(str, (x.shape[1], *case.widths, len(fitted[0].classes_))))
        clone(fitted[0]).fit(x, y)
        calls = {
            f"fit, {len(x):,} rows": [lambda e=estimator, x=x, y=y: clone(e).fit(x, y) for estimator in fitted],
            f"predict, {len(new):,} rows": [partial(estimator.predict, new) for estimator in fitted],
        }
        for name, pair in calls.items():
            ours, theirs = (median_seconds(call, options.seconds) for call in pair)
            what = f"{case.data}, {sizes}, {case.batch}, {case.epochs}"
            print(
                f"| {what} | {name} | {ours * 1e3:,.3f} | {theirs * 1e3:,.3f} | {theirs / ours:.1f}x | {accuracies} |"
            )


if __name__ == "__main__":
    main()
