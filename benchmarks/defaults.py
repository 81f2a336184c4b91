"""How good are the defaults? `python -m benchmarks.defaults` trains with no option, through the command.

`feed_forward` meets logistic or ridge regression on the same held-out rows, and `forecaster` meets the last step.
It exits 1 if a mean over the seeds misses its bar.
"""

import argparse
import io
import json
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from scipy.signal import lfilter
from sklearn import datasets
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from nndsl.cli.main import main as nndsl
from nndsl.tensor.program import Array
from nndsl.training.holdout import split

HOLDOUT = 0.2
POINT = 0.01
RMSE_MARGIN = 1.03
HOURS = 17_420  # two years, as in the ETTh1 benchmark

Random = np.random.Generator
Table = tuple[Array, Array]


def shipped(name: str, random: Random) -> Table:
    x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    return x, y


def noisy_churn(random: Random) -> Table:
    """The majority is about 62.5%, and the best possible about 67%."""
    x = random.normal(size=(4800, 20))
    chance = 1 / (1 + np.exp(-0.57 - 0.265 * x[:, :8].sum(1)))
    return x, (random.random(len(x)) < chance).astype(int)


def noisy_wide(random: Random) -> Table:
    """Three classes, few rows, and five columns in six that say nothing."""
    x = random.normal(size=(400, 60))
    return x, (x[:, :10] @ random.normal(0, 0.45, (10, 3)) + random.gumbel(size=(len(x), 3))).argmax(1)


def noisy_amounts(random: Random) -> Table:
    """Skewed columns that explain a quarter of the variance."""
    x = random.lognormal(0, 0.6, (1000, 30))
    signal = x @ random.normal(size=30)
    return x, signal + random.normal(0, signal.std() * 3**0.5, len(x))


def exact_line(random: Random) -> Table:
    x = random.normal(size=(300, 8))
    return x, x @ random.normal(size=8) + random.normal(0, 0.1, len(x))


def friedman(random: Random) -> Table:
    x, y = datasets.make_friedman1(1000, noise=1, random_state=random.integers(2**31))
    return x, y


def noisy_xor(random: Random) -> Table:
    x = random.normal(size=(1000, 8))
    return x, ((x[:, 0] * x[:, 1] > 0) ^ (random.random(len(x)) < 0.1)).astype(int)


def memory(random: Random, shape: tuple[int, ...], factor: float) -> Array:
    """AR(1) noise along the first axis; a random walk if `factor` is 1."""
    return np.asarray(lfilter([1], [1, -factor], random.normal(size=shape), axis=0))


def transformer_loads(random: Random, steps: int = HOURS) -> Array:
    """Six loads with daily cycles, and a slow temperature that leaves its earlier range."""
    hours = np.arange(steps)[:, None]
    cycles = np.sin(2 * np.pi * hours / 24 + random.uniform(0, 6, 6)) * random.uniform(0.2, 2, 6)
    loads = cycles + 0.06 * memory(random, (steps, 6), 1) + 0.5 * memory(random, (steps, 6), 0.9)
    seasons = 8 * np.cos(2 * np.pi * hours / 8760) - 14 * hours / steps
    return np.hstack([loads * [3, 1, 3, 1, 0.5, 0.3], 25 + seasons + 0.7 * memory(random, (steps, 1), 0.98)])


def random_walks(random: Random, steps: int = HOURS) -> Array:
    """Nothing beats the last step here."""
    return memory(random, (steps, 7), 1)


def level_shifts(random: Random, steps: int = 5000) -> Array:
    """Twenty slow columns, whose levels jump once the training part is over."""
    jumps = (np.arange(steps)[:, None] > random.uniform(0.8, 0.9, 20) * steps) * random.normal(0, 12, 20)
    return np.asarray(memory(random, (steps, 20), 0.97) + jumps)


def short_walks(random: Random) -> Array:
    return memory(random, (300, 12), 1)


def seasonal_sales(random: Random) -> Array:
    months = np.arange(240)[:, None]
    return 100 + months / 2 + 15 * np.sin(2 * np.pi * months / 12) + random.normal(0, 2, months.shape)


def logistic_map(random: Random) -> Array:
    """Chaos with no noise, which no linear model foresees."""
    return np.array(list(accumulate(range(600), lambda x, _: 3.9 * x * (1 - x), initial=random.random())))[:, None]


SHIPPED = ("iris", "wine", "breast_cancer", "digits", "diabetes", "linnerud")
TABLES: dict[str, Callable[[Random], Table]] = {name: partial(shipped, name) for name in SHIPPED}
TABLES |= {f.__name__: f for f in (noisy_churn, noisy_wide, noisy_amounts, exact_line, friedman, noisy_xor)}
SERIES: dict[str, Callable[[Random], Array]] = {
    f.__name__: f for f in (transformer_loads, random_walks, level_shifts, short_walks, seasonal_sales, logistic_map)
}


@dataclass(frozen=True)
class Figures:
    """Accuracies, RMSEs over all the predicted columns, or for a series RMSEs relative to the last step's."""

    measure: str
    ours: float
    baseline: float
    peer: float

    @property
    def is_met(self) -> bool:
        return self.ours >= self.peer - POINT if self.measure == "accuracy" else self.ours <= self.peer * RMSE_MARGIN


def on_table(x: Array, y: Array, seed: int, folder: Path) -> Figures:
    x = x.round(6)
    targets = y.reshape(len(y), -1).round(6)
    predicted = [f"y{number}" for number in range(targets.shape[1])]
    path = _written(folder, np.hstack([x, targets]), [f"x{number}" for number in range(x.shape[1])] + predicted)
    scores = _trained(["feed_forward", "--data", path, "--predict", ",".join(predicted)], seed, folder)
    kept, held = split([x, targets], HOLDOUT, seed)
    # Each baseline depends on the held-out targets alone, so it shows that the peer gets the very same rows.
    if y.dtype.kind != "f":
        (score,) = scores
        np.testing.assert_allclose(score["baseline"], np.bincount(y[held]).max() / len(held))
        peer = make_pipeline(StandardScaler(), LogisticRegression(max_iter=5000)).fit(x[kept], y[kept])
        return Figures("accuracy", score["accuracy"], score["baseline"], peer.score(x[held], y[held]))
    np.testing.assert_allclose([score["baseline"] for score in scores], targets[held].std(0), 1e-5)
    guesses = make_pipeline(StandardScaler(), Ridge()).fit(x[kept], targets[kept]).predict(x[held])
    error = float(np.sqrt(np.mean((guesses.reshape(len(held), -1) - targets[held]) ** 2)))
    return Figures("RMSE", _pooled(scores, "rmse"), _pooled(scores, "baseline"), error)


def on_series(values: Array, seed: int, folder: Path) -> Figures:
    """The worst of the scores that the command prints, so that a slow column cannot hide behind the others."""
    path = _written(folder, values.round(4), [f"x{number}" for number in range(values.shape[1])])
    scores = _trained(["forecaster", "--data", path], seed, folder)
    return Figures("relative RMSE", max(score["rmse"] / score["baseline"] for score in scores), 1, 1)


def _written(folder: Path, values: Array, names: Sequence[str]) -> str:
    np.savetxt(path := folder / "data.csv", values, "%.12g", ",", header=",".join(names), comments="")
    return str(path)


def _trained(words: Sequence[str], seed: int, folder: Path) -> list[dict[str, Any]]:
    options = ["--holdout", str(HOLDOUT), "--seed", str(seed), "--json", "-o", str(folder / "model.safetensors")]
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        status = nndsl(["train", *words, *options])
    if status:
        raise RuntimeError(err.getvalue())
    return list(json.loads(out.getvalue())["scores"].values())


def _pooled(scores: Sequence[dict[str, Any]], key: str) -> float:
    return float(np.sqrt(np.mean([score[key] ** 2 for score in scores])))


def measured(name: str, seeds: Sequence[int], folder: Path) -> Figures:
    """The mean over seeds. Each seed makes other data, where that is made, and holds out other rows."""
    runs = []
    for seed in seeds:
        random = np.random.default_rng(seed)
        if name in TABLES:
            runs.append(on_table(*TABLES[name](random), seed, folder))
        else:
            runs.append(on_series(SERIES[name](random), seed, folder))
    return Figures(runs[0].measure, *np.mean([(run.ours, run.baseline, run.peer) for run in runs], 0).tolist())


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"some of {', '.join([*TABLES, *SERIES])}")
    parser.add_argument("--seeds", type=int, default=10)
    options = parser.parse_args(arguments)
    if strangers := set(options.names) - {*TABLES, *SERIES}:
        parser.error(f"there is no data called {min(strangers)}")
    print("| data | measure | nndsl | linear model | baseline | bar |\n| --- | --- | --- | --- | --- | --- |")
    missed = False
    for name in options.names or [*TABLES, *SERIES]:
        with tempfile.TemporaryDirectory() as folder:
            found = measured(name, range(options.seeds), Path(folder))
        form = ".1%" if found.measure == "accuracy" else "#.4g"
        peer = format(found.peer, form) if name in TABLES else ""
        cells = [f"`{name}`", found.measure, format(found.ours, form), peer, format(found.baseline, form)]
        print(f"| {' | '.join(cells)} | {'met' if found.is_met else 'missed'} |", flush=True)
        missed |= not found.is_met
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
