"""The contract between the training loop and a rule: a `Trainer`, its context, and the state that it resumes from."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import islice
from typing import Annotated, Any, TypeVar

import msgspec
import numpy as np

from nndsl.errors import ZooError
from nndsl.graph.ir import Layer, TrainLine
from nndsl.lower.axes import CLOCK
from nndsl.lower.forward import Forward
from nndsl.lower.initializers import single_threaded_blas
from nndsl.lower.losses import total_loss
from nndsl.lower.programs import as_chunked, is_chunkable
from nndsl.lower.variables import WeightLayout
from nndsl.passes.layout import round_up
from nndsl.runtime.engine import Engine, lowered
from nndsl.runtime.inputs.batch import Batch
from nndsl.tensor.program import Array, Program, Tensor
from nndsl.training.loader import DataLoader, Shard
from nndsl.training.progress import Report

VALUES_PER_BLOCK = 2**22  # 16 MB of float32: bounds the memory of a pass over the data
ROWS_AT_A_TIME = 1280  # sums are cut at multiples of this, so streaming a sequence does not change how they round
STEP_MULTIPLE = 8  # trimmed lengths are rounded up to this, since each length needs its own tables of kernel calls
STORED_NAMES = {"trainer": "lesson", "epoch_state": "lap", "saved": "kept"}  # the keys in a checkpoint file
Count = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
Item = TypeVar("Item")
Result = TypeVar("Result")


class EpochState(msgspec.Struct, rename={"shards": "feeds"}, forbid_unknown_fields=True):
    """Progress within an epoch: the shards that are done, the steps done in the next, and the loss summed over rows."""

    shards: Count = 0
    steps: Count = 0
    rows: Count = 0
    total: float = 0.0


class TrainingState(msgspec.Struct, rename=STORED_NAMES, forbid_unknown_fields=True):
    """How far `fit` has come. With the weights and the optimizers' state, it is enough to resume from."""

    trainer: Count  # the index of the one that is running, which has done these `epochs` and `steps`
    draws: Count  # the engine's count of random draws when that trainer began
    epochs: Count = 0
    steps: Count = 0
    is_over: bool = False
    epoch_state: EpochState = msgspec.field(default_factory=EpochState)
    saved: dict[str, Any] = {}  # the trainer's own arrays, such as the assignments of k-means
    best: dict[str, Any] = {}  # for early stopping: the variables after the epoch with the lowest validation loss


@dataclass(frozen=True)
class TrainingContext:
    """What the training loop gives one trainer."""

    engine: Engine
    data: DataLoader
    shuffle: bool
    state: TrainingState
    should_continue: Callable[[], bool]
    safe_point: Callable[[], None]  # may save a checkpoint: call it only when `state` is enough to resume from
    report: Report
    epoch_name: Callable[[], str]

    @property
    def layout(self) -> WeightLayout:
        return self.data.first.layout

    def rows(
        self,
        lower: Callable[..., Program],
        argument: Hashable,
        layer: Layer,
        first_step: int = 0,
        settled: Sequence[str] = (),
    ) -> Iterator[list[Array]]:
        """Runs `lower(layout, mode, argument)` over the data, and yields its outputs as matrices, a block at a time.

        They have a row for each example or, if `layer` has time, for each valid step from `first_step` on. A sequence
        too long for one block is streamed. `settled` are the layers that the program reads.
        """
        done = 0
        for shard in self.data.shards():
            shard = shard.with_settled(self.engine, settled)
            arguments = shard.layout, replace(shard.mode, frozen_statistics=True), argument
            program = lowered(lower, *arguments)
            length = steps = shard.batch.extents.steps
            width = sum(output.tensor.type.size for output in program.outputs.values())
            if is_long := length * width > VALUES_PER_BLOCK and is_chunkable(program):
                compiled = self.engine.compiled(_chunked, shard.layout, program, streaming=True, full_precision=True)
                steps = ROWS_AT_A_TIME * max(1, VALUES_PER_BLOCK // width // ROWS_AT_A_TIME)
            else:
                compiled = self.engine.compiled(lower, *arguments, full_precision=True)
            for numbers, block in shard.chunks(max(1, VALUES_PER_BLOCK // (length * width))):
                seeds = self.engine.seeds("rows", done)
                state = compiled.executable.new_state() if is_long else None
                done += len(numbers)
                for clock in range(0, length, steps):
                    chunk = steps_of(block, program, slice(clock, clock + steps)) if is_long else block
                    found = compiled.run(chunk, seeds | {CLOCK: clock}, state, clock)
                    if layer.per_step:
                        found = _valid_steps(found, chunk.valid(layer), max(0, first_step - clock))
                    if not all(np.isfinite(array).all() for array in found):
                        hint = shard.non_finite_row() or "scale the data, or lower a loop's `radius`"
                        message = f"a value that reaches `{layer.name}` is not finite, so nothing was learned"
                        raise ZooError(message, hint=hint)
                    yield found

    def parallel_map(
        self, work: Callable[[Item], Result], blocks: Iterable[Item], most_at_once: int = 256
    ) -> Iterator[Result]:
        """An ordered `map` on threads. BLAS is held to one thread in each, so the thread count changes no bit."""
        threads = max(1, min(self.engine.backend.threads, most_at_once))
        waiting = iter(blocks)
        with single_threaded_blas(), ThreadPoolExecutor(threads) as pool:
            while some := list(islice(waiting, threads)):
                yield from (pool.map if len(some) > 1 else map)(work, some)


def _chunked(layout: WeightLayout, program: Program) -> Program:
    return as_chunked(program)


def steps_of(batch: Batch, program: Program, steps: slice) -> Batch:
    timed = {name: batch.arrays[name][:, steps] for name, tensor in program.inputs.items() if tensor.type.time}
    extents = batch.extents._replace(steps=len(range(batch.extents.steps)[steps]))
    masks = {clock: mask[:, steps] for clock, mask in batch.masks.items()}
    return replace(batch, extents=extents, arrays=batch.arrays | timed, masks=masks)


def trimmed(batch: Batch, program: Program) -> Batch:
    """Without most of the steps that are padding in every row."""
    longest = max(int(mask.sum(1).max()) for mask in batch.masks.values())
    batch = steps_of(batch, program, slice(round_up(longest, STEP_MULTIPLE)))
    return replace(batch, arrays={name: np.ascontiguousarray(array) for name, array in batch.arrays.items()})


def _valid_steps(found: list[Array], valid: Array | None, first: int) -> list[Array]:
    if valid is None:
        return [array[:, first:].reshape(-1, array.shape[2]) for array in found]
    return [array[:, first:][valid[:, first:]] for array in found]


class Trainer(ABC):
    """Trains one part of a network by one rule. A rule that solves at once needs only `run`, and yields once."""

    epochs: int = 1
    until_perfect: bool = False  # stop after an epoch whose loss is 0, and warn if none comes

    @abstractmethod
    def run(self, context: TrainingContext) -> Iterator[float]:
        """Updates `context.engine.weights`, and yields the loss after each epoch while `context.should_continue()`."""

    def work_in(self, shard: Shard) -> int:
        """What it reports in all, in one epoch over these examples."""
        return len(shard)

    @property
    def held_out_loss(self) -> Callable[[Forward], Tensor]:
        """What a supervised rule is judged by, on examples that it does not train on."""
        return total_loss


def numeric_option(line: TrainLine, option: str, default: float) -> float:
    value = line.options.get(option, default)
    assert isinstance(value, int | float)
    return value
