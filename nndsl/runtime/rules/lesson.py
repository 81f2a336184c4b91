"""What `fit` asks of a lesson, and what a lesson has to work with."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Protocol, TypeVar

import numpy as np

from nndsl.errors import ZooError
from nndsl.graph.ir import Layer, Stage
from nndsl.lower.starts import one_thread
from nndsl.lower.storage import Storage
from nndsl.runtime.engine import Engine
from nndsl.runtime.feeds import Data
from nndsl.runtime.place import Place
from nndsl.runtime.progress import Report
from nndsl.tensor.program import Array, Program

VALUES_PER_BLOCK = 2**22
Result = TypeVar("Result")


@dataclass(frozen=True)
class Course:
    """One lesson's share of a call of `fit`. It goes on from `place`, for as long as `goes_on` says.

    `epoch` names the one that is running. `pause` may be called whenever `place` tells the whole truth.
    """

    engine: Engine
    data: Data
    shuffle: bool
    place: Place
    goes_on: Callable[[], bool]
    pause: Callable[[], None]
    report: Report
    epoch: Callable[[], str]

    @property
    def storage(self) -> Storage:
        return self.data.first.storage

    def rows(
        self,
        lower: Callable[..., Program],
        argument: Hashable,
        layer: Layer,
        steps: slice = slice(None),
        settled: Sequence[str] = (),
    ) -> Iterator[list[Array]]:
        """A program's outputs as matrices, a block at a time: a row for each example or, in `layer`, each valid step.

        `steps` leaves out as many at the start and at the end of each sequence. `settled` are the layers that it reads.
        """
        done = 0
        for feed in self.data.feeds():
            feed = feed.with_settled(self.engine, settled)
            compiled = self.engine.compiled(lower, feed.storage, replace(feed.mode, steady=True), argument)
            length, width = feed.batch.extents.steps, sum(x.tensor.type.size for x in compiled.program.outputs.values())
            for numbers, block in feed.pieces(max(1, VALUES_PER_BLOCK // (length * width))):
                found = compiled.run(block, self.engine.seeds("rows", done))
                done += len(numbers)
                if layer.per_step and block.valid is None:
                    found = [array[:, steps.start : steps.stop or None].reshape(-1, array.shape[2]) for array in found]
                elif layer.per_step and block.valid is not None:
                    lengths, time = block.valid.sum(1, keepdims=True), np.arange(length)
                    kept = (time >= (steps.start or 0)) & (time < lengths + (steps.stop or 0))
                    found = [array[kept] for array in found]
                if not all(np.isfinite(array).all() for array in found):
                    message = f"a value that reaches `{layer.name}` is not finite, so nothing was learned"
                    raise ZooError(message, hint=feed.unfit_row() or "scale the data, or lower a loop's `radius`")
                yield found

    def in_blocks(
        self, work: Callable[[slice], Result], count: int, size: int, most_at_once: int = 256
    ) -> Iterator[Result]:
        """The work on each block of so many rows, in order. Blocks run side by side, each on one thread of BLAS."""
        blocks = [slice(first, first + size) for first in range(0, count, size)]
        threads = max(1, min(self.engine.backend.threads, most_at_once))
        with one_thread(), ThreadPoolExecutor(threads) as pool:
            for first in range(0, len(blocks), threads):
                yield from (pool.map if len(blocks) > 1 else map)(work, blocks[first : first + threads])


class Lesson(Protocol):
    @property
    def epochs(self) -> int: ...

    def run(self, course: Course) -> Iterator[float]:
        """Gives the loss of each epoch, and may stop early."""


def number(stage: Stage, option: str, usual: float) -> float:
    value = stage.options.get(option, usual)
    assert isinstance(value, int | float)
    return value
