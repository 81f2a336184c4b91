"""`ridge`: an output's weights by least squares, in float64. The bias is not shrunk, as in scikit-learn."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from nndsl.errors import ZooError
from nndsl.graph.ir import Layer, Stage
from nndsl.graph.terms import Read
from nndsl.lower.rules import readout
from nndsl.lower.rules.descent import misfit
from nndsl.lower.starts import one_thread
from nndsl.lower.storage import Storage
from nndsl.memory import check_memory
from nndsl.runtime.rules.lesson import ROWS_AT_A_TIME, Course, number
from nndsl.tensor.program import Array

MOST_FEATURES = 30_000
PRODUCTS_AT_ONCE = 2**26


@dataclass(frozen=True)
class Ridge:
    """`widths` holds the number of features behind each weight."""

    output: Layer
    widths: dict[str, int]
    bias: str | None
    alpha: float
    washout: int
    epochs: int = 1

    def run(self, course: Course) -> Iterator[float]:
        import scipy.linalg  # noqa: F401

        features, sizes = sum(self.widths.values()), self.output.sizes
        check_memory(4 * 8 * (features + math.prod(sizes)) ** 2, f"ridge regression on {features:,} features")
        with one_thread(), np.errstate(over="ignore", invalid="ignore"):
            count, means, products = self._moments(course)
            self._check_within(products.diagonal(), np.dtype(np.float64))
            gram, cross = products[:features, :features], products[:features, features:]
            gram[np.diag_indices(features)] += self.alpha
            solution = _solved(gram, cross)
            fitted = gram @ solution - self.alpha * solution
            error = np.trace(products[features:, features:]) + np.sum(solution * (fitted - 2 * cross))
        pieces = np.split(solution.T, np.cumsum(list(self.widths.values()))[:-1], axis=1)
        weights = dict(zip(self.widths, pieces, strict=True))
        if self.bias:
            weights[self.bias] = means[features:] - means[:features] @ solution
        for values in weights.values():
            self._check_within(values, course.engine.backend.dtype)
        course.engine.weights.update(weights)
        yield max(0.0, float(error) / count)

    def _check_within(self, values: Array, dtype: np.dtype[Any]) -> None:
        if not np.abs(values).max() <= np.finfo(dtype).max:
            message = f"solving for `{self.output.name}` overflows {dtype}, so nothing was learned"
            raise ZooError(message, hint="scale the data, or raise `alpha`")

    def _moments(self, course: Course) -> tuple[int, Array, Array]:
        """Of features and targets side by side. With a bias the products are centred, first roughly, then exactly."""
        width = sum(self.widths.values()) + math.prod(self.output.sizes)
        count, shift, sums, products = 0, np.zeros(width), np.zeros(width), np.zeros((width, width))

        def blocks() -> Iterator[list[Array]]:
            nonlocal count
            name, first_step = self.output.name, self.washout + self.output.ahead
            for parts in course.rows(readout.regression, name, self.output, first_step, [name]):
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

        for more_sums, more_products in course.side_by_side(moments, blocks(), PRODUCTS_AT_ONCE // width**2):
            sums += more_sums
            products += more_products
        if not count:
            message = f"a washout of {self.washout:,} leaves no step of any sequence to learn from"
            raise ZooError(message, hint="give longer sequences, or a smaller `washout`")
        if self.bias:
            products -= np.outer(sums, sums / count)
        return count, shift + sums / count, products


def lessons(storage: Storage, stage: Stage, seed: int) -> list[Ridge]:
    graph, found = storage.directed, []
    for output in readout.readouts(graph, stage):
        if len(output.cell.ports) > 1 or output.cell.final_term != Read("port", output.cell.ports[0]):
            hint = "leave its activation out; for classes, the largest output is the answer"
            raise misfit(stage, f"it solves for a linear output, and `{output.name}` is not one", hint)
        widths = {c.weight or "": math.prod(graph.layers[c.source].sizes) for c in readout.solved_arrows(graph, output)}
        if (features := sum(widths.values())) > MOST_FEATURES:
            reason = f"{features:,} features reach `{output.name}`, and the limit is {MOST_FEATURES:,}"
            raise misfit(stage, reason, "use `backprop`, or fewer units")
        if (washout := int(number(stage, "washout", 0))) and not output.per_step:
            raise misfit(stage, f"`washout` leaves out steps, and `{output.name}` has none", "leave `washout` out")
        bias = graph.weights.get(output.weight_key("bias"))
        found.append(
            Ridge(output, widths, bias.key if bias and not bias.fixed else None, number(stage, "alpha", 1e-6), washout)
        )
    return found


def _solved(gram: Array, cross: Array) -> Array:
    """NumPy factors it: SciPy would hold the interpreter's lock, and so Ctrl-C, for up to minutes."""
    from scipy import linalg

    try:
        return np.asarray(linalg.cho_solve((np.linalg.cholesky(gram.T).T, False), cross, check_finite=False))
    except np.linalg.LinAlgError:  # features that repeat each other, and too small an alpha to tell them apart
        return np.asarray(np.linalg.pinv(gram, len(gram) * np.finfo(float).eps, hermitian=True) @ cross)
