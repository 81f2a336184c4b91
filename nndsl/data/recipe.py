"""How a file was turned into examples in training. It is saved as `Preparation.columns`, and followed by `run`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass

from nndsl.data.columns import Column
from nndsl.runtime.preparation import Preparation


@dataclass(frozen=True)
class Recipe:
    """`columns` feed the input and `predicted` are the targets. `window` is the length that a series was cut to."""

    columns: Sequence[Column] = ()
    predicted: Sequence[str] = ()
    window: int | None = None

    @classmethod
    def of(cls, preparation: Preparation) -> Recipe:
        saved = preparation.columns
        if saved is None:
            return cls()
        return cls([Column(**column) for column in saved["columns"]], saved["predicted"], saved["window"])

    def record(self, preparation: Preparation) -> None:
        preparation.columns = asdict(self)
