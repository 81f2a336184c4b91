"""What `fit` asks of a lesson, and what a lesson has to work with."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import islice
from typing import Protocol, TypeVar

import numpy as np

from nndsl.errors import ZooError
from nndsl.graph.ir import Layer, Stage
from nndsl.lower.pieces import for_pieces, suits_pieces
from nndsl.lower.starts import one_thread
from nndsl.lower.storage import Storage
from nndsl.lower.timeline import CLOCK
from nndsl.runtime.batches import Batch
from nndsl.runtime.engine import Engine
from nndsl.runtime.feeds import Data
from nndsl.runtime.place import Place
from nndsl.runtime.progress import Report
from nndsl.tensor.program import Array, Program

VALUES_PER_BLOCK = 2**22
ROWS_AT_A_TIME = 1280
Block = TypeVar("Block")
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
        first_step: int = 0,
        settled: Sequence[str] = (),
    ) -> Iterator[list[Array]]:
        """A program's outputs as matrices, a block at a time: a row for each example or, in `layer`, each valid step.

        `settled` are the layers that it reads.
        """
        done = 0
        for feed in self.data.feeds():
            feed = feed.with_settled(self.engine, settled)
            arguments = feed.storage, replace(feed.mode, steady=True), argument
            length, program = feed.batch.extents.steps, self.engine.program(lower, *arguments)
            width = sum(output.tensor.type.size for output in program.outputs.values())
            if is_long := length * width > VALUES_PER_BLOCK and suits_pieces(program):
                compiled = self.engine.compiled(for_pieces, program, streaming=True)
            else:
                compiled = self.engine.compiled(lower, *arguments)
            steps = ROWS_AT_A_TIME * max(1, VALUES_PER_BLOCK // width // ROWS_AT_A_TIME) if is_long else length
            for numbers, block in feed.pieces(max(1, VALUES_PER_BLOCK // (length * width))):
                seeds, state = self.engine.seeds("rows", done), compiled.executable.new_state() if is_long else None
                done += len(numbers)
                for clock in range(0, length, steps):
                    piece = _steps_of(block, program, slice(clock, clock + steps)) if is_long else block
                    found = compiled.run(piece, seeds | {CLOCK: clock}, state, clock)
                    found = _valid_steps(found, piece, max(0, first_step - clock)) if layer.per_step else found
                    if not all(np.isfinite(array).all() for array in found):
                        message = f"a value that reaches `{layer.name}` is not finite, so nothing was learned"
                        raise ZooError(message, hint=feed.unfit_row() or "scale the data, or lower a loop's `radius`")
                    yield found

    def side_by_side(
        self, work: Callable[[Block], Result], blocks: Iterable[Block], most_at_once: int = 256
    ) -> Iterator[Result]:
        """The work on each block, in order, each on one thread of BLAS."""
        threads, waiting = max(1, min(self.engine.backend.threads, most_at_once)), iter(blocks)
        with one_thread(), ThreadPoolExecutor(threads) as pool:
            while some := list(islice(waiting, threads)):
                yield from (pool.map if len(some) > 1 else map)(work, some)


def _steps_of(batch: Batch, program: Program, steps: slice) -> Batch:
    timed = {name: batch.arrays[name][:, steps] for name, tensor in program.inputs.items() if tensor.type.time}
    extents = batch.extents._replace(steps=len(range(batch.extents.steps)[steps]))
    valid = None if batch.valid is None else batch.valid[:, steps]
    return replace(batch, extents=extents, arrays=batch.arrays | timed, valid=valid)


def _valid_steps(found: list[Array], batch: Batch, first: int) -> list[Array]:
    if batch.valid is None:
        return [array[:, first:].reshape(-1, array.shape[2]) for array in found]
    return [array[:, first:][batch.valid[:, first:]] for array in found]


class Lesson(Protocol):
    @property
    def epochs(self) -> int: ...

    def run(self, course: Course) -> Iterator[float]:
        """Gives the loss of each epoch, and may stop early."""


def number(stage: Stage, option: str, usual: float) -> float:
    value = stage.options.get(option, usual)
    assert isinstance(value, int | float)
    return value
