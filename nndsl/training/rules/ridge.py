"""`ridge`: an output's weights from the normal equations, in float64. The bias is not shrunk, as in scikit-learn."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from nndsl.errors import ZooError
from nndsl.graph.expressions import Read
from nndsl.graph.ir import Layer, TrainLine
from nndsl.lower.initializers import single_threaded_blas
from nndsl.lower.variables import WeightLayout
from nndsl.memory import check_memory
from nndsl.tensor.program import Array
from nndsl.training.rules import readout
from nndsl.training.rules.common import misfit
from nndsl.training.trainer import ROWS_AT_A_TIME, Trainer, TrainingContext, numeric_option

MOST_FEATURES = 30_000  # the Gram matrix then takes 7 GB
PRODUCTS_AT_ONCE = 2**26  # entries of all the threads' Gram matrices: 512 MB
BOUNDED_TOLERANCE = 1e-15  # near float64's precision: an ill-conditioned readout gains little from each swap
MOST_SWAPS = 10  # of a weight between free and held; about one is usual


@dataclass(frozen=True)
class RidgeTrainer(Trainer):
    """`widths` holds the number of features behind each weight."""

    output: Layer
    widths: dict[str, int]
    bias: str | None
    alpha: float
    washout: int

    def run(self, context: TrainingContext) -> Iterator[float]:
        import scipy.linalg  # noqa: F401  # loads its BLAS first, so that the limit on threads covers it

        features = sum(self.widths.values())
        sizes = self.output.sizes
        check_memory(4 * 8 * (features + math.prod(sizes)) ** 2, f"ridge regression on {features:,} features")
        with single_threaded_blas(), np.errstate(over="ignore", invalid="ignore"):
            count, means, products = self._moments(context)
            self._check_within(products.diagonal(), np.dtype(np.float64))
            gram = products[:features, :features]
            cross = products[:features, features:]
            gram[np.diag_indices(features)] += self.alpha
            bounds = (context.layout.graph.weights[key].within or (-np.inf, np.inf) for key in self.widths)
            low, high = np.repeat(list(bounds), list(self.widths.values()), axis=0).T
            solution = _solved_within(gram, cross, low, high)
            fitted = gram @ solution - self.alpha * solution
            error = np.trace(products[features:, features:]) + np.sum(solution * (fitted - 2 * cross))
        chunks = np.split(solution.T, np.cumsum(list(self.widths.values()))[:-1], axis=1)
        weights = dict(zip(self.widths, chunks, strict=True))
        if self.bias:
            weights[self.bias] = means[features:] - means[:features] @ solution
        for values in weights.values():
            self._check_within(values, context.engine.backend.dtype)
        context.engine.weights.update(weights)
        yield max(0.0, float(error) / count)

    def _check_within(self, values: Array, dtype: np.dtype[Any]) -> None:
        if not np.abs(values).max() <= np.finfo(dtype).max:
            message = f"solving for `{self.output.name}` overflows {dtype}, so nothing was learned"
            raise ZooError(message, hint="scale the data, or raise `alpha`")

    def _moments(self, context: TrainingContext) -> tuple[int, Array, Array]:
        """The count, means and Gram matrix of features and targets side by side.

        With a bias they are centred: by the first block's mean against cancellation (the shifted-data algorithm),
        and exactly at the end.
        """
        width = sum(self.widths.values()) + math.prod(self.output.sizes)
        count = 0
        shift = np.zeros(width)
        sums = np.zeros(width)
        products = np.zeros((width, width))

        def blocks() -> Iterator[list[Array]]:
            nonlocal count
            name = self.output.name
            first_step = self.washout + self.output.ahead
            for parts in context.rows(readout.regression, name, self.output, first_step, [name]):
                for first in range(0, len(parts[0]), ROWS_AT_A_TIME):
                    block = [part[first : first + ROWS_AT_A_TIME] for part in parts]
                    if self.bias and not count:
                        shift[:] = np.concatenate([part.mean(0, dtype=np.float64) for part in block])
                    count += len(block[0])
                    yield block

        def moments(block: list[Array]) -> tuple[Array, Array]:
            values = np.concatenate(block, 1, dtype=np.float64)
            with np.errstate(over="ignore", invalid="ignore"):
                values -= shift
                return values.sum(0), values.T @ values

        for more_sums, more_products in context.parallel_map(moments, blocks(), PRODUCTS_AT_ONCE // width**2):
            sums += more_sums
            products += more_products
        if not count:
            message = f"a washout of {self.washout:,} leaves no step of any sequence to learn from"
            raise ZooError(message, hint="give longer sequences, or a smaller `washout`")
        if self.bias:
            products -= np.outer(sums, sums / count)
        return count, shift + sums / count, products


def trainers(layout: WeightLayout, line: TrainLine, seed: int) -> list[RidgeTrainer]:
    graph = layout.directed
    found = []
    for output in readout.readouts(graph, line):
        if len(output.cell.ports) > 1 or output.cell.final_term != Read("port", output.cell.ports[0]):
            hint = "leave its activation out; for classes, the largest output is the answer"
            raise misfit(line, f"it solves for a linear output, and `{output.name}` is not one", hint)
        widths = {
            c.weight or "": math.prod(graph.layers[c.source].sizes_of(c.value))
            for c in readout.solved_arrows(graph, output)
        }
        if (features := sum(widths.values())) > MOST_FEATURES:
            reason = f"{features:,} features reach `{output.name}`, and the limit is {MOST_FEATURES:,}"
            raise misfit(line, reason, "use `backprop`, or fewer units")
        if (washout := int(numeric_option(line, "washout", 0))) and not output.per_step:
            raise misfit(line, f"`washout` leaves out steps, and `{output.name}` has none", "leave `washout` out")
        bias = graph.weights.get(output.weight_key("bias"))
        bias_key = bias.key if bias and not bias.fixed else None
        found.append(RidgeTrainer(output, widths, bias_key, numeric_option(line, "alpha", 1e-6), washout))
    return found


def _solved_within(gram: Array, cross: Array, low: Array, high: Array) -> Array:
    """With bounds for each feature. Clipping would not do, since the free weights must make up for the held ones.

    An output whose plain solution breaks them is solved again by bounded-variable least squares (Stark and Parker,
    1995), on a square root of the Gram matrix.
    """
    solution = _solved(gram, cross)
    if len(outside := np.flatnonzero(((low > solution.T) | (high < solution.T)).any(1))):
        from scipy.optimize import lsq_linear

        values, vectors = np.linalg.eigh(gram)
        kept = values > len(gram) * np.finfo(float).eps * values[-1]  # the rest are rounding noise
        kept[-1] = True
        basis = vectors[:, kept].T
        # In units of the largest, since the solver's tolerance is absolute.
        largest = max(values[-1], np.finfo(float).tiny)
        roots = np.sqrt(values[kept].clip(largest * np.finfo(float).eps) / largest)
        for output in outside:  # the solver wants `low < high`, hence `nextafter`
            wanted = basis @ cross[:, output] / largest / roots
            found = lsq_linear(
                roots[:, None] * basis,
                wanted,
                (low, np.nextafter(high, np.inf)),
                "bvls",
                BOUNDED_TOLERANCE,
                max_iter=MOST_SWAPS * len(gram),
            )
            if not found.success:
                raise ZooError("the weights `within` their bounds were not found", hint="raise `alpha`")
            solution[:, output] = found.x.clip(low, high)
    return solution


def _solved(gram: Array, cross: Array) -> Array:
    """By Cholesky. NumPy factors it, since SciPy would hold the GIL, and so delay Ctrl-C, for up to minutes."""
    from scipy import linalg

    try:
        return np.asarray(linalg.cho_solve((np.linalg.cholesky(gram.T).T, False), cross, check_finite=False))
    except np.linalg.LinAlgError:  # features that repeat each other, and too small an alpha to tell them apart
        return np.asarray(np.linalg.pinv(gram, len(gram) * np.finfo(float).eps, hermitian=True) @ cross)
