"""What `fit` asks of a lesson, and what a lesson has to work with."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Protocol, TypeVar

import numpy as np

from nndsl.errors import ZooError
from nndsl.graph.ir import Layer, Stage
from nndsl.lower.forward import Mode, target_name
from nndsl.lower.starts import one_thread
from nndsl.lower.storage import Storage
from nndsl.runtime.batches import Batch, first_place
from nndsl.runtime.engine import Engine
from nndsl.runtime.progress import Report
from nndsl.runtime.settling import Settler
from nndsl.tensor.program import Array, Program

VALUES_PER_BLOCK = 2**22
Result = TypeVar("Result")


@dataclass(frozen=True)
class Course:
    """One call of `fit`. `epoch` names the one that is running."""

    engine: Engine
    storage: Storage
    data: Batch
    shuffle: bool
    report: Report
    epoch: Callable[[], str]

    @property
    def mode(self) -> Mode:
        untaught = any(not x.target and target_name(x.name) not in self.data.arrays for x in self.storage.graph.outputs)
        return Mode(training=True, ragged=self.data.valid is not None, labelled=self.data.labelled, untaught=untaught)

    def with_settled(self, layers: Sequence[str]) -> "Course":
        """With the values of the settling layers that these need, at the weights of the moment."""
        return replace(self, data=Settler(self.engine, self.storage, self.data).batch_for(layers))

    def rows(
        self, lower: Callable[..., Program], argument: Hashable, layer: Layer, steps: slice = slice(None)
    ) -> Iterator[list[Array]]:
        """A program's outputs as matrices, a block at a time: a row for each example or, in `layer`, each valid step.

        `steps` leaves out as many at the start and at the end of each sequence.
        """
        compiled = self.engine.compiled(lower, self.storage, replace(self.mode, steady=True), argument)
        length, count = self.data.extents
        size = max(1, VALUES_PER_BLOCK // (length * sum(x.tensor.type.size for x in compiled.program.outputs.values())))
        for first in range(0, count, size):
            block = self.data.part(slice(first, first + size))
            found = compiled.run(block, self.engine.seeds("rows", first))
            if layer.per_step and block.valid is None:
                found = [array[:, steps.start : steps.stop or None].reshape(-1, array.shape[2]) for array in found]
            elif layer.per_step and block.valid is not None:
                lengths = block.valid.sum(1, keepdims=True)
                kept = (np.arange(length) >= (steps.start or 0)) & (np.arange(length) < lengths + (steps.stop or 0))
                found = [array[kept] for array in found]
            if not all(np.isfinite(array).all() for array in found):
                hint = self.unfit_row() or "scale the data, or lower a loop's `radius`"
                raise ZooError(f"a value that reaches `{layer.name}` is not finite, so nothing was learned", hint=hint)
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

    def unfit_row(self) -> str | None:
        for layer in self.storage.graph.layers.values():
            for kind, name in (("data", layer.name), ("targets", target_name(layer.name))):
                if name in self.data.arrays and (place := self.first(~np.isfinite(self.data.arrays[name]), layer)):
                    return f"row {place[0]} of the {kind} for `{layer.name}` is not finite"
        return None

    def first(self, wrong: Array, layer: Layer) -> tuple[int, ...] | None:
        """The first place in the layer's data or targets that is `wrong`, and no padding."""
        if self.data.valid is not None and layer.per_step:
            wrong[~self.data.valid] = False
        return first_place(wrong)


class Lesson(Protocol):
    @property
    def epochs(self) -> int: ...

    def run(self, course: Course) -> Iterator[float]:
        """Gives the loss of each epoch, and may stop early."""


def number(stage: Stage, option: str, usual: float) -> float:
    value = stage.options.get(option, usual)
    assert isinstance(value, int | float)
    return value
