"""The kernel of a stage's equations: a cell, its gradient or an optimizer, on a block of sums that is still hot."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product

from llvmlite import ir

from nndsl.backends.cpu import functions
from nndsl.backends.cpu.blocks import Grid, grid_of, scratch_grid
from nndsl.backends.cpu.emitter import WORD_BYTES, Emitter, Value
from nndsl.backends.cpu.records import SUM_BYTES, Access, Block
from nndsl.schedule.equations import Argument, Line, equation_lines
from nndsl.schedule.plan import Stage
from nndsl.tensor.builder import number_in
from nndsl.tensor.program import Tensor, Type

ACCESSES = ("scalar", "vector", "neighbour", "store")
"""An argument is a `number`, a `scalar` for each row, a `vector`, or a `neighbour`, whose next lies right beside it."""
NARROW, BYTES_AHEAD = 16, 512


@dataclass(frozen=True)
class Listing:
    """`lines` and `along_rows` decide the kernel. `arguments` has the tensor behind each line that takes one.

    The inner loop runs the way that memory does, so that one offset serves most operands: along a row of values, or
    down a panel of a matrix.
    """

    lines: tuple[Line, ...]
    along_rows: bool
    arguments: tuple[Argument, ...]

    def kernel_settings(self) -> tuple[tuple[Line, ...], bool]:
        return self.lines, self.along_rows


def list_equations(stage: Stage) -> Listing:
    along_rows = not _is_matrix(stage.type) and stage.type.channels > NARROW

    def kind_of(tensor: Tensor) -> str:
        if number_in(tensor) is not None:
            return "number"
        if tensor.type.channels == 1:
            return "scalar"
        is_beside = not _is_matrix(tensor.type) if along_rows else _is_matrix(stage.type) and _is_matrix(tensor.type)
        return "neighbour" if is_beside else "vector"

    lines, arguments = equation_lines(stage, kind_of)
    stored = iter(stage.stored)
    lines = [(*line, kind_of(next(stored)) == "neighbour") if line[0] == "store" else line for line in lines]
    return Listing(tuple(lines), along_rows, tuple(arguments))


class Equations:
    """Reads the arguments of these lines, once for all the cells of a block."""

    def __init__(self, arguments: Value, block: Block, lines: tuple[Line, ...], along_rows: bool) -> None:
        self._emit, self._lines, self._along_rows, place = arguments.emitter, lines, along_rows, 0
        self._grids: dict[int, Grid] = {}
        self._numbers: dict[int, Value] = {}
        for number, (kind, *details) in enumerate(lines):
            address = arguments + place * WORD_BYTES
            if kind == "number":
                self._numbers[number], place = address.load(ir.DoubleType()).to(self._emit.real).spread(), place + 1
            elif kind in ACCESSES:
                access, place = address.record(Access), place + len(Access._fields)
                if kind == "neighbour" or (kind == "store" and details[1]):
                    beside = self._emit.constant(self._emit.machine.vector_bytes)
                    access = access._replace(**{"column_stride" if along_rows else "row_stride": beside})
                self._grids[number] = grid_of(access, block)

    def work_out(self, row: Value | int, columns: Sequence[Value], sum_at: Callable[[int, int], Value]) -> None:
        """The columns advance together, line by line. `sum_at` takes the number of a sum, and of one of the columns."""
        emit, grids, cells = self._emit, self._grids, [dict(self._numbers) for _ in columns]
        for (number, (kind, *details)), (place, column) in product(enumerate(self._lines), enumerate(columns)):
            values = cells[place]
            match kind:
                case "sum":
                    values[number] = sum_at(details[0], place)
                case "vector" | "neighbour":
                    values[number] = grids[number].at(row, column).load(emit.vector)
                case "scalar":
                    values[number] = grids[number].at(row).load(emit.real).spread()
                case "store":
                    grids[number].at(row, column).store(values[details[0]])
                    if details[1] and not self._along_rows:  # a matrix, which other cores must first give up
                        grids[number].at(row, column).prefetch(BYTES_AHEAD, to_write=True)
                case "add" if all(self._lines[term][0] == "multiply" for term in details):
                    # Left to choose which product to fuse, LLVM chooses differently for a lone row than for a block.
                    left, right = (values[factor] for factor in self._lines[details[0]][1:])
                    values[number] = left.times_plus(right, values[details[1]])
                case function if function != "number":
                    values[number] = functions.apply(function, *(values[operand] for operand in details))


def equations(emit: Emitter, arguments: Value, block_address: Value, lines: tuple[Line, ...], along_rows: bool) -> None:
    block = block_address.record(Block)
    cell, scratch = Equations(arguments, block, lines, along_rows), scratch_grid(emit, block, emit.constant(0))
    order = 1 if along_rows else -1
    outer, inner = (block.rows, block.columns)[::order]
    with emit.range(outer) as first, emit.range(inner) as second:
        row, column = (first, second)[::order]
        cell.work_out(row, [column], lambda number, _: scratch.at(row, column).load(emit.vector, number * SUM_BYTES))


def _is_matrix(type_: Type) -> bool:
    return not type_.batch and type_.positions > 1
