"""What every kernel starts from: the block of results that it is to make, and where its operands lie for that block."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from nndsl.backends.cpu.codegen.abi import DIRECT, Access, Axis, KernelArguments, WorkBlock
from nndsl.backends.cpu.codegen.emitter import WORD, WORD_BYTES, Emitter, Value


class Grid(NamedTuple):
    """An operand from the corner of a block on."""

    corner: Value
    row_stride: Value
    column_stride: Value

    def at(self, row: Value | int, column: Value | int = 0) -> Value:
        return self.corner + column * self.column_stride + row * self.row_stride


def base_of(access: Access, block: WorkBlock) -> Value:
    base: Value = block.slots.load(WORD, access.slot * WORD_BYTES) + block.outer * access.outer_stride
    return base


def grid_of(access: Access, block: WorkBlock) -> Grid:
    whole = Grid(base_of(access, block), access.row_stride, access.column_stride)
    return Grid(whole.at(block.first_row, block.first_column), access.row_stride, access.column_stride)


def zigzag(number: Value, count: Value, time: Value) -> Value:
    """Odd steps of a scan go through the weights backwards, and so start on those that LRU has left in the cache."""
    return (time & 1).equals(0).where(number, count - 1 - number)


def scratch_grid(emit: Emitter, block: WorkBlock, offset: Value) -> Grid:
    return Grid(block.scratch + offset, block.pitch, emit.constant(emit.target.vector_bytes))


class KernelCall:
    """One call of a kernel whose arguments are `KernelArguments`."""

    def __init__(self, emit: Emitter, arguments: Value, block: Value) -> None:
        self.emit, self.arguments, self.block = emit, arguments.record(KernelArguments), block.record(WorkBlock)
        self.addresses = arguments, block
        self.details: Value = self.arguments.details
        direct, scratch = (
            self.operand(self.arguments.last_operand),
            scratch_grid(emit, self.block, self.arguments.result),
        )
        self.result = Grid(*map(self.arguments.result.equals(DIRECT).where, direct, scratch))

    def access(self, number: Value | int) -> Access:
        access: Access = self.arguments.operands.record(Access, number)
        return access

    def operand(self, number: Value | int) -> Grid:
        return grid_of(self.access(number), self.block)

    def axis(self, number: int) -> Axis:
        axis: Axis = self.arguments.axes.record(Axis, number)
        return axis

    @contextmanager
    def cells(self) -> Iterator[tuple[Value, Value]]:
        with self.emit.range(self.block.columns) as column, self.emit.range(self.block.rows) as row:
            yield row, column

    def clear(self) -> None:
        with self.cells() as cell:
            self.result.at(*cell).store(self.emit.real_vector(0))

    @contextmanager
    def along(self, *numbers: int) -> Iterator[tuple[Value, Value]]:
        """Loops over these axes, giving the offsets of the two operands."""
        if not numbers:
            yield self.emit.constant(0), self.emit.constant(0)
            return
        axis = self.axis(numbers[0])
        with self.emit.range(axis.length) as index, self.along(*numbers[1:]) as (first, second):
            yield index * axis.first_stride + first, index * axis.second_stride + second
