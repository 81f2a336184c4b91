"""How far a call of `fit` has come. With the weights and the optimizers' state, it is all that the rest depends on."""

from dataclasses import dataclass, field

from nndsl.tensor.program import Array


@dataclass
class Lap:
    """Within an epoch: the feeds that are done, the steps done in the next, and the sum of their rows' losses."""

    feeds: int = 0
    steps: int = 0
    rows: int = 0
    total: float = 0.0


@dataclass
class Place:
    """Within a lesson: the `epochs` and `steps` that are done. `draws` is the engine's count when it began.

    `kept` is what its rule must remember. `best` holds the variables after the epoch with the lowest holdout loss.
    """

    lesson: int
    draws: int
    epochs: int = 0
    steps: int = 0
    is_over: bool = False
    lap: Lap = field(default_factory=Lap)
    kept: dict[str, Array] = field(default_factory=dict)
    best: dict[str, Array] = field(default_factory=dict)
