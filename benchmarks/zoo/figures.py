"""What a row reports: measured numbers, each beside its target."""

import operator
from dataclasses import dataclass
from typing import Literal

RELATIONS = {"at most": operator.le, "at least": operator.ge, "below": operator.lt, "above": operator.gt}


@dataclass(frozen=True)
class Figure:
    what: str
    value: float
    relation: Literal["at most", "at least", "below", "above"] | None = None  # None: shown only for comparison
    bound: float = 0
    style: str = ".3g"
    note: str = ""  # on the target, such as whose figure it is

    @property
    def met(self) -> bool:
        return self.relation is None or bool(RELATIONS[self.relation](self.value, self.bound))

    @property
    def measured(self) -> str:
        return format(self.value, self.style)

    @property
    def target(self) -> str:
        if self.relation is None:
            return ""
        return f"{self.relation} {self.bound:{self.style}}" + (f" ({self.note})" if self.note else "")
