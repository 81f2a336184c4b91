"""What `fit` tells of its epochs."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Epoch:
    """What a callback gets. `number` counts from 1, through all `train` lines."""

    number: int
    rule: str
    loss: float
    holdout_loss: float | None = None
    holdout_score: float | None = None


@dataclass
class History:
    """Each list has an entry for each epoch, through all `train` lines. `rules` names the rule that each came from.

    `parts` holds the number of its line, and of its part in a line that trains one layer after another, from 0.
    The holdout's lists are empty if there is none, and hold None for a rule that takes no targets.
    `validation_loss` is on the rows that `patience` set aside to stop by, and empty if it set none aside.
    `best_epoch` is the number of the one whose weights `patience` kept. `stopped` is true if that, or the callback,
    ended a line early. `converged` is false if a rule that should stop by itself did not.
    `decay` and `direct_decay` are what `decay=auto` chose; the second is for arrows from an input to an output.
    """

    loss: list[float] = field(default_factory=list)
    rules: list[str] = field(default_factory=list)
    converged: bool = True
    parts: list[tuple[int, int]] = field(default_factory=list)
    holdout_loss: list[float | None] = field(default_factory=list)
    holdout_score: list[float | None] = field(default_factory=list)
    score_name: str | None = None
    best_epoch: int | None = None
    stopped: bool = False
    validation_loss: list[float | None] = field(default_factory=list)
    decay: float | None = None
    direct_decay: float | None = None

    @property
    def watched_loss(self) -> list[float | None]:
        """What `patience` went by: the validation rows, or else the examples that the caller gave to score."""
        return self.validation_loss or self.holdout_loss
