"""The delays of arrows that have one for each pair: `model.delays`, and how they travel with the weights."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from nndsl.errors import ZooError, suggestion
from nndsl.graph.ir import Weight
from nndsl.lower.pairs import initial_delays, with_delays
from nndsl.lower.patterns import SparsePattern
from nndsl.runtime.inputs.batch import numeric


class UnknownWeight(ZooError, KeyError):
    """Also a `KeyError`, as a mapping's users expect."""


class WeightValues(dict[str, Any]):
    """Weights apart from any model. As `Weights` does, it has the `delays` of some, by the same keys."""

    def __init__(self, values: Mapping[str, Any], delays: Mapping[str, Any] | None = None) -> None:
        super().__init__(values)
        self.delays = dict(delays_of(values) if delays is None else delays)


def delays_of(weights: Mapping[str, Any]) -> Mapping[str, Any]:
    """A plain dict has none."""
    return getattr(weights, "delays", {})


@dataclass(frozen=True, eq=False, repr=False)
class Delays(Mapping[str, Any]):
    """Reading gives a read-only `scipy.sparse.csr_array` of steps, with the pairs of the weight of that key."""

    _patterns: Callable[[], Mapping[str, SparsePattern]]
    _assign: Callable[[str, object], None]

    def __iter__(self) -> Iterator[str]:
        return (key for key, pairs in self._patterns().items() if pairs.delays is not None)

    def __contains__(self, key: object) -> bool:
        return key in list(iter(self))

    def __len__(self) -> int:
        return len(list(iter(self)))

    def __getitem__(self, key: str) -> Any:
        pairs = self._pattern(key)
        assert pairs.delays is not None
        steps = pairs.matrix(pairs.delays.copy())
        steps.data.setflags(write=False)
        return steps

    def __setitem__(self, key: str, value: object) -> None:
        self._pattern(key)
        self._assign(key, value)

    def __repr__(self) -> str:
        return f"Delays({list(self)})"

    def _pattern(self, key: str) -> SparsePattern:
        if key not in (known := list(self)):
            hint = suggestion(str(key), known) if known else "write one as `-[random(0.1), delayed(uniform(1, 20))]->`"
            raise UnknownWeight(f"no arrow with a delay for each pair has the weight `{key}`", None, hint)
        return self._patterns()[key]


def delayed_as_given(weight: Weight, pairs: SparsePattern, value: Any) -> SparsePattern:
    """A sparse `value` must have these very pairs. A dense one is read where they are."""
    what = f"the delays of `{weight.key}`"
    is_sparse = hasattr(value, "tocsr")
    value = value if is_sparse else numeric(value, what)
    if value.shape != weight.shape:
        raise ZooError(f"{what} must have the shape {weight.shape}, not {value.shape}")
    if is_sparse:
        steps, others = SparsePattern.of_matrix(value)
        if not others.has_pairs_of(pairs):
            hint = "assign the weight first, or start from `model.delays[key]`"
            raise ZooError(f"{what} must have exactly the pairs of the weight", hint=hint)
    return with_delays(pairs, numeric(steps, what) if is_sparse else value[pairs.rows, pairs.columns], weight.key)


def delayed_as_before(weight: Weight, pairs: SparsePattern, before: SparsePattern | None, seed: int) -> SparsePattern:
    """A pair that was there `before` keeps its delay, so that pruning changes no other. A new pair draws one."""
    if before and pairs.has_pairs_of(before):
        return before
    drawn = initial_delays(weight, pairs, seed)
    if not before or before.delays is None or drawn.delays is None:
        return drawn
    _, new, old = np.intersect1d(pairs.places(), before.places(), assume_unique=True, return_indices=True)
    steps = drawn.delays.copy()
    steps[new] = before.delays[old]
    return with_delays(pairs, steps, weight.key)
