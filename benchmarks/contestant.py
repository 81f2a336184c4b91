"""What each library provides for one workload."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Contestant:
    """`answer` is compared between libraries: the outputs, or the loss of one epoch in the order of the rows."""

    work: Callable[[], object]
    answer: Any
