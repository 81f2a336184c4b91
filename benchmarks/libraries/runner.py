"""What each library provides for one workload."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks.workloads import Workload

STREAMED_STEPS = 3


@dataclass(frozen=True)
class Runner:
    """`answer` is compared between libraries: the outputs, or the loss of one epoch in the order of the rows."""

    work: Callable[[], object]
    answer: Any
    setup: str = ""
    """What tells it from the library's other ways to do the same work."""
    times_itself: bool = False
    """Whether `work` gives its own seconds, as a program does that must load its network before each run."""

    @classmethod
    def of_inference(cls, workload: Workload, infer: Callable[..., Any], arguments: Sequence[Any]) -> "Runner":
        """In a stream, `infer` also gives the state that its next call takes."""
        if workload.call != "stream.step":
            return cls(lambda: infer(*arguments), np.array(np.asarray(infer(*arguments))))
        x, *state = arguments

        def step() -> Any:
            nonlocal state
            out, *state = infer(x, *state)
            return out

        return cls(step, [np.array(np.asarray(step())) for _ in range(STREAMED_STEPS)])
