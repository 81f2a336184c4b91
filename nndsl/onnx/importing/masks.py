"""Attention masks. A constant one must be a band of steps; one that depends on the data may differ only by key."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nndsl.onnx.importing.derived import Derived
from nndsl.onnx.importing.ir import DraftClock, Unsupported
from nndsl.onnx.importing.movement import REARRANGING
from nndsl.onnx.importing.node import CONVERTERS, OnnxNode, OnnxValue
from nndsl.onnx.importing.tracing import Traced, Tracer, collapsed
from nndsl.tensor.program import Array

HIDING = -1e4  # BERT's first mask. A score that is lowered by this much has a weight of 0, even in float64
ON_MASKS = ("Where", "Cast", "Not", "Equal", "Add", "Sub", "Mul")


@dataclass(frozen=True, eq=False, kw_only=True)
class BandedMask(Traced):
    """A causal mask that is joined with one of padding: the ids where `is_seen`, and elsewhere one constant."""

    is_seen: Array
    window: int
    otherwise: Array

    @property
    def inside(self) -> Traced:
        return Traced(self.ids, self.dtype, self.layer)

    def moved(self, move: Callable[[Array], Array]) -> Self:
        return replace(self, ids=move(self.ids), is_seen=move(self.is_seen))


def convert_with_masks(node: OnnxNode) -> OnnxValue | Sequence[OnnxValue] | None:
    """For a node that makes a `BandedMask`, or takes one. None for any other."""
    masks = [x for x in node.inputs if isinstance(x, BandedMask)]
    if not masks:
        return _joined(node) if node.operator in ("And", "Add") else None
    if node.operator in (*REARRANGING, "Shape") or (node.operator == "Attention" and masks == node.inputs[3:4]):
        return CONVERTERS[node.operator](node)
    mask = masks[0]
    constants = [None if x is mask else node.constant(n) for n, x in enumerate(node.inputs)]
    if node.operator not in ON_MASKS or any(x is not None and x.size > 1 for x in constants):
        raise Unsupported("it has a value for each pair of steps, as only attention and its mask may")
    node.inputs = [mask.inside if x is None else x for x in constants]
    inside = CONVERTERS[node.operator](node)
    assert isinstance(inside, Traced)
    (otherwise,) = node.evaluate([mask.otherwise if x is None else x for x in constants])
    return BandedMask(
        inside.ids, inside.dtype, inside.layer, is_seen=mask.is_seen, window=mask.window, otherwise=otherwise
    )


def _joined(node: OnnxNode) -> BandedMask | None:
    position = int(isinstance(node.inputs[0], Traced))
    x, grid = node.inputs[1 - position], node.inputs[position]
    if not (isinstance(x, Traced) and isinstance(grid, np.ndarray) and min(x.ndim, grid.ndim) > 1):
        return None
    clock = node.tracer.clock_along(x.ids, -1)
    is_by_pair = clock and collapsed(grid)[0].shape[-2:] == (clock.steps,) * 2 and collapsed(x.ids)[0].shape[-2] == 1
    if not (clock and is_by_pair and (grid.dtype == bool or grid.min() <= HIDING)):
        return None
    is_seen, window = seen_by(node.tracer, grid, node.derived[position], [clock])
    ids, is_seen = np.broadcast_arrays(x.ids, is_seen)
    return BandedMask(ids, x.dtype, x.layer, is_seen=is_seen, window=window, otherwise=np.asarray(grid.min()))


def seen_by(
    tracer: Tracer,
    mask: Array,
    derived: Derived | None,
    clocks: Iterable[DraftClock | None],
    shows: Callable[[Array], Array] = np.asarray,
) -> tuple[Array, int]:
    """What a constant mask lets each query see in this trial, and the window that it has in a long sequence, or 0.

    `shows` makes of it a mask that is true, or adds 0, where a key is seen.
    """
    is_seen = _is_seen(shows(mask))
    free = [clock for clock in clocks if clock and clock.is_free]
    if not (derived and free):
        return is_seen, 0
    long, most = derived.longest(tracer.batch, [-2, -1])
    causal, window = band_of(_is_seen(shows(long)))
    if band_of(is_seen) != (causal, window if window < is_seen.shape[-1] else 0):
        raise Unsupported("its mask changes with the length")
    for clock in free:
        clock.limit(most)
    return is_seen, window


def narrowest(*windows: int) -> int:
    return min(filter(None, windows), default=0)


def band_of(is_seen: Array) -> tuple[bool, int]:
    """The `causal` and `window` that show each query just these keys. No window is 0."""
    if is_seen.all():
        return False, 0
    first = is_seen[(0,) * (is_seen.ndim - 2)]
    causal = not first[0, 1:].any()
    window = int(first[:, 0].sum())
    band = np.tri(len(first), k=0 if causal else window - 1, dtype=bool) & ~np.tri(len(first), k=-window, dtype=bool)
    if not window or band.shape != first.shape or (is_seen != band).any():
        raise Unsupported("its constant mask is neither causal nor a window")
    return causal, window if window < len(first) else 0


def _is_seen(mask: Array) -> Array:
    if mask.dtype != bool and not ((mask == 0) | (mask <= HIDING)).all():
        raise Unsupported("it adds a constant to attention's scores that is no mask, such as a bias for each distance")
    return np.atleast_2d(mask if mask.dtype == bool else mask == 0)
