"""Which rows training sees, how often, and in what order.

To scikit-learn, a row of weight 2 is the same as two such rows, wherever they stand in the data.
"""

import numpy as np
from sklearn.utils.validation import _check_sample_weight

from nndsl.data.roles import rules_of
from nndsl.errors import ZooError
from nndsl.graph.ir import Graph
from nndsl.tensor.program import Array

CANNOT_WEIGH = frozenset({"ridge", "perceptron", "count"})
MOST_GROWTH = 4


def checked_weights(given: object, X: Array) -> Array | None:
    return None if given is None else _check_sample_weight(given, X, dtype=np.float64, ensure_non_negative=True)


def can_weigh(graph: Graph) -> bool:
    return not rules_of(graph) & CANNOT_WEIGH


def own_order(X: Array, y: Array) -> Array:
    """The numbers of the rows, in an order that depends only on what they hold."""
    as_bytes = [np.ascontiguousarray(array).reshape(len(X), -1).view(f"S{array[0].nbytes}") for array in (y, X)]
    return np.lexsort([array[:, 0] for array in as_bytes])


def weighted(graph: Graph, rows: Array, weights: Array, holds_out: bool) -> tuple[Array, Array | None]:
    """Repeats the rows if their weights are small counts, or if the rule has no other way. Else the weights stay."""
    if not weights.any():
        raise ZooError("every weight is zero, so there is nothing to learn from")
    are_counts = weights.mean() <= MOST_GROWTH and (weights == np.floor(weights)).all()
    if can_weigh(graph) and (holds_out or not are_counts):
        return rows, weights
    if holds_out:
        raise ZooError("this rule heeds weights by repeating rows, whose copies would get into the `holdout`")
    unit = 1 if are_counts else max(weights[weights > 0].min(), weights.mean() / MOST_GROWTH)
    return rows.repeat(np.diff(np.round(np.cumsum(weights / unit)), prepend=0).astype(int)), None
