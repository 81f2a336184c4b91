"""Passes the model of an estimator that is gone on to the next one like it.

On small data, lowering and planning a network take longer than training it, and a search does so for every fold.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass

from nndsl.graph.spec import Spec
from nndsl.model import Model
from nndsl.runtime.fingerprints import SeenRows
from nndsl.runtime.inputs.preparation import Preparation

MOST_IDLE = 8
MOST_WEIGHTS = 2**19
_idle: dict[Hashable, Model] = {}


@dataclass(eq=False)
class Loan:
    """The model goes back under its `key` when the loan ends, unless someone else may have it by then."""

    model: Model
    key: Hashable = None

    def kept(self) -> Model:
        self.key = None
        return self.model

    def __reduce__(self) -> tuple[object, ...]:
        return Loan, (self.model,)

    def __del__(self, idle: dict[Hashable, Model] = _idle, most: int = MOST_IDLE) -> None:  # outlives the globals
        if self.key is not None:
            if len(idle) >= most:
                idle.clear()
            idle[self.key] = self.model


def borrow(
    spec: Spec, shapes: Mapping[str, tuple[int, ...]], target: str, seed: int, dtype: str | None, threads: int | None
) -> Loan:
    """A model that cannot be told from a new one."""
    key = spec.identity, *shapes.items(), target, dtype, threads
    if model := _idle.pop(key, None):
        model.seed = seed
        model.preparation = Preparation()
        model.seen = SeenRows()
        model.engine.restart(seed)
        return Loan(model, key)
    model = Model(spec.with_shapes(shapes), target, seed=seed, dtype=dtype, threads=threads)
    is_small = sum(weight.count or 0 for weight in model.engine.graph.weights.values()) <= MOST_WEIGHTS
    return Loan(model, key if is_small else None)
