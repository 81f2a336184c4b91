"""The kernel ABI. A kernel is the C function `int64 kernel(Arguments *, WorkBlock *)`, which makes a block of a stage.

Its `Arguments` are a record that is declared beside it, and never change. The runner fills in the `WorkBlock`. Sizes
and strides are all data, so one kernel serves every layer that has the same equations. Strides and offsets count bytes.

A tensor's address depends on the call, the thread, the chunk and the step of time. So arguments name a *slot*, where
the runner has put the current address.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Generic, NamedTuple

from nndsl.backends.cpu.codegen.emitter import WORD, Emitter, Value
from nndsl.backends.cpu.codegen.records import WORD_BYTES, Pointer, Record, Word
from nndsl.backends.cpu.target import Target

DIRECT = -1


class WorkBlock(NamedTuple):
    """A block of a stage's (outer, rows, columns) space. A column is one vector wide."""

    slots: Pointer
    scratch: Pointer  # the thread's own, through which sums pass to the epilogue
    pitch: Word  # from row to row of the scratch
    outer: Word
    first_row: Word
    rows: Word
    first_column: Word
    columns: Word
    time: Word  # the step, in a scan
    clock: Word  # the steps of a stream's earlier calls
    strip: Word  # how many blocks of these rows the task has made before, at this step of this stage
    slice: Word  # of a scan of loop nests
    steps: Word  # of the chunk: fewer than the job has, in a stream's last block and where padding is skipped


class Access(NamedTuple):
    """A tensor, with its strides along the stage's axes. The default stands for an operand that is absent."""

    slot: Word = 0
    outer_stride: Word = 0
    row_stride: Word = 0
    column_stride: Word = 0


class SumAxis(NamedTuple):
    """An axis that a kernel sums along, with the strides of its two operands. The default is a single term."""

    length: Word = 1
    first_stride: Word = 0
    second_stride: Word = 0


class SumAxes(NamedTuple):
    outer: SumAxis = SumAxis()
    middle: SumAxis = SumAxis()
    inner: SumAxis = SumAxis()


class Destination(NamedTuple):
    """Where sums go: to the scratch for an epilogue or, if the offset is `DIRECT`, straight to a tensor."""

    scratch_offset: Word
    tensor: Access = Access()


class Grid(NamedTuple):
    """The addresses of an operand, from the corner of a block on."""

    corner: Value
    row_stride: Value
    column_stride: Value

    def at(self, row: Value | int, column: Value | int = 0) -> Value:
        return self.corner + column * self.column_stride + row * self.row_stride


class BlockEmitter(Emitter, Generic[Record]):
    """Emits a kernel of this ABI, which reads its `args` and its `block`. `result` is the grid of its `destination`."""

    def __init__(self, builder: Any, target: Target, kind: type[Record], parameters: Any) -> None:
        super().__init__(builder, target)
        self.parameters = [Value(self, parameter) for parameter in parameters]
        self.args = self.parameters[0].record(kind)
        self.block = self.parameters[1].record(WorkBlock)
        if destination := getattr(self.args, "destination", None):
            direct = self.grid(destination.tensor)
            scratch = self.scratch(destination.scratch_offset)
            self.result = Grid(*map(destination.scratch_offset.equals(DIRECT).where, direct, scratch))

    def base(self, access: Access) -> Value:
        """The operand's address at the block's outer index, but at row 0 and column 0 of the whole stage."""
        base: Value = self.block.slots.load(WORD, access.slot * WORD_BYTES) + self.block.outer * access.outer_stride
        return base

    def grid(self, access: Access) -> Grid:
        whole = Grid(self.base(access), access.row_stride, access.column_stride)
        return whole._replace(corner=whole.at(self.block.first_row, self.block.first_column))

    def scratch(self, offset: Value | int = 0) -> Grid:
        return Grid(self.block.scratch + offset, self.block.pitch, self.constant(self.vector_bytes))

    @contextmanager
    def each_vector(self) -> Iterator[tuple[Value, Value]]:
        """Loops over the row and the column of each vector of the block."""
        with self.range(self.block.columns) as column, self.range(self.block.rows) as row:
            yield row, column

    def clear_result(self) -> None:
        with self.each_vector() as place:
            self.result.at(*place).store(self.real_vector(0))

    @contextmanager
    def along(self, *axes: SumAxis) -> Iterator[tuple[Value, Value]]:
        """Loops over these axes, giving the offsets of the two operands."""
        if not axes:
            yield self.constant(0), self.constant(0)
            return
        with self.range(axes[0].length) as index, self.along(*axes[1:]) as (first, second):
            yield index * axes[0].first_stride + first, index * axes[0].second_stride + second


def zigzag(number: Value, count: Value, time: Value) -> Value:
    """Reverses an order at odd steps of a scan, so that each step starts on the weights that are still in the cache."""
    return (time & 1).equals(0).where(number, count - 1 - number)
