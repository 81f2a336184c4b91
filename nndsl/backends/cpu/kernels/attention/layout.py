"""The operands and buffers of flash attention, and the interface of its two layouts.

A block makes the results of its *own* steps, from the *other* steps in their bands. The own steps are the queries,
except in the gradients of the keys and of the values.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from nndsl.backends.cpu.codegen.abi import BandDetails
from nndsl.backends.cpu.codegen.blocks import KernelCall
from nndsl.backends.cpu.codegen.emitter import WORD, Value
from nndsl.backends.cpu.kernels.history import TARGET, History
from nndsl.backends.cpu.target import Target
from nndsl.passes.layout import round_up

LENGTH, OWN, OTHER, VALUES, SHIFT, SECOND_OWN, SECOND_OTHER, CENTRE = range(TARGET + 1, TARGET + 9)
STRANDS = 2
"""Vectors of own steps in a block, so that each broadcast of another step's value serves two FMAs."""
STRETCH = 64
"""Entries of scores at a time: 8 kB with AVX-512, which stays in L1."""
BUFFERS = ("own", "second_own", "sums", "second_sums", "scores", "second_scores", "spare")


def buffer_bytes(width: int, target: Target) -> int:
    """The room for each of `BUFFERS`, for heads of that width."""
    return round_up(width, STRETCH) * STRANDS * target.vector_bytes


class AttentionLayout:
    """A way to lay pairs of steps along vectors. An *entry* is `strands` vectors of scores."""

    strands: int
    steps_per_entry: int
    start: Value
    stop: Value

    def __init__(self, work: KernelCall, column: Value | int) -> None:
        self.work, self.emit, self.column, self.details = work, work.emit, column, work.details.record(BandDetails)
        self.lanes, self.item_bytes = self.emit.target.lanes, self.emit.target.item_bytes
        self.length = work.operand(LENGTH).at(0).load(self.emit.real).to(WORD)
        self.buffers = {name: work.block.scratch + self.details.room * n for n, name in enumerate(BUFFERS)}

    def place(self, buffer: str, entry: Value | int, strand: Value | int = 0) -> Value:
        address: Value = self.buffers[buffer] + (entry * self.strands + strand) * self.emit.target.vector_bytes
        return address

    def load(self, buffer: str, entry: Value | int, strand: Value | int = 0) -> Value:
        return self.place(buffer, entry, strand).load(self.emit.vector)

    def other_step(self, history: History, step: Value) -> Value:
        """A tile that runs past the band repeats the last step."""
        return history.at(step.at_most(self.stop - 1), 0, self.column)

    def clear(self, *buffers: str) -> None:
        """Each is to hold a sum for each channel of a head."""
        with self.entries(self.details.width * self.strands) as (vector, _):
            for buffer in buffers:
                self.place(buffer, 0, vector).store(self.emit.real_vector(0))

    @contextmanager
    def stretches(self) -> Iterator[tuple[Value, Value]]:
        """Loops over the band: the first step of each stretch, and how many it has."""
        longest = STRETCH * self.steps_per_entry
        with self.emit.range(self.stop, self.start, longest) as first:
            yield first, (self.stop - first).at_most(longest)

    @contextmanager
    def entries(self, count: Value) -> Iterator[tuple[Value, Value]]:
        """Loops over the entries that hold so many steps: the number of each, and of its first step."""
        with self.emit.range(count, step=self.steps_per_entry) as offset:
            yield offset >> (self.steps_per_entry.bit_length() - 1), offset

    def prepare(self, operand: int, buffer: str) -> None:
        """Copies the own steps' vectors to a buffer."""
        raise NotImplementedError

    def own_numbers(self, operand: int) -> list[Value]:
        raise NotImplementedError

    def other_numbers(self, history: History, step: Value) -> Value:
        raise NotImplementedError

    def visible(self, step: Value, strand: int) -> Value:
        raise NotImplementedError

    def across(self, vector: Value, combine: Callable[[Value, Value], Value]) -> Value:
        """Combines the lanes that belong to the same own step."""
        raise NotImplementedError

    def score(self, own: str, others: History, first: Value, count: Value, buffer: str) -> None:
        raise NotImplementedError

    def accumulate(self, values: History, first: Value, count: Value, kept: list[Value]) -> None:
        """Multiplies the sums by `kept`, and adds the values times the weights that have replaced the scores."""
        raise NotImplementedError

    def deliver(self, width: Value, result: Callable[[Value, int], Value], operand: int = TARGET) -> None:
        """`result` gives a strand of an entry of the sums."""
        raise NotImplementedError
