"""Between scikit-learn's flat rows and the arrays of a network's layers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from nndsl.data.roles import takes_tokens
from nndsl.errors import ZooError, counted, listing
from nndsl.graph.ir import Graph, Layer
from nndsl.graph.styles.base import show
from nndsl.runtime.engine import whole_number
from nndsl.tensor.program import Array


@dataclass(frozen=True)
class Rows:
    """Each row is an example of this `shape`, time included; or, in a series, one step of the only example."""

    shape: tuple[int, ...]
    is_series: bool

    def examples(self, rows: Array, shape: tuple[int, ...] | None = None) -> Array:
        lead = (1, len(rows)) if self.is_series else (len(rows),)
        return rows.reshape(*lead, *(self.shape if shape is None else shape))

    def flat(self, values: Array) -> Array:
        return values.reshape(values.shape[self.is_series], -1)


def only_input(graph: Graph) -> Layer:
    if len(graph.inputs) != 1:
        names = listing(layer.name for layer in graph.inputs) or "none"
        raise ZooError(f"an estimator needs a network with one input, and `{graph.name}` has {names}")
    return graph.inputs[0]


def rows_for(
    layer: Layer, read: Layer, found: tuple[int, ...], shape: Sequence[int] | None, series: bool | None
) -> Rows:
    """Rows of the shape `found` feed `layer`, and the values of `read` come back."""
    if shape is not None:
        if not isinstance(shape, tuple | list) or not shape:
            raise ZooError(f"`shape` is the sizes of one example, such as (1, 28, 28), not {shape!r}")
        wanted = tuple(whole_number(size, "shape", 1) for size in shape)
        if math.prod(wanted) != math.prod(found):
            raise ZooError(f"`shape={wanted}` holds {math.prod(wanted):,} values, but X has {_features(found)}")
        found = wanted
    step = () if takes_tokens(layer) else layer.sizes if layer.shape and None not in layer.shape else None
    is_flat, size = len(found) == 1, math.prod((1,) if step is None else step)
    if series and not (layer.per_step and read.per_step):
        raise ZooError(f"`series=True` needs a value for each step, and `{read.name}` has none")
    if series is None:
        series = read.per_step and layer.per_step and found == (size,)
    if layer.per_step and not series:
        if is_flat and found[0] % size:
            raise ZooError(f"X has {_features(found)}, which are no whole number of steps of {size:,} values")
        return Rows((found[0] // size, *((1,) if step is None else step)) if is_flat else found, False)
    if step is not None and size != math.prod(found):
        hint = "a layer with no size in the spec takes it from the data"
        raise ZooError(f"X has {_features(found)}, but `{layer.name}` takes {show(step or (1,))}", hint=hint)
    is_clear = step is not None and (is_flat or len(step) < 2 or step == (1, *found))
    return Rows(step or () if is_clear else found, series)


def _features(shape: tuple[int, ...]) -> str:
    return counted(math.prod(shape), "feature")
