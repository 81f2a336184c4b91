"""The kernel of a stage's equations: a cell, its gradient or an optimizer, on a block of sums that is still hot."""

from dataclasses import dataclass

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
NARROW = 16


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


def equations(emit: Emitter, arguments: Value, block_address: Value, lines: tuple[Line, ...], along_rows: bool) -> None:
    block, place = block_address.record(Block), 0
    grids: dict[int, Grid] = {}
    values: dict[int, Value] = {}
    for number, (kind, *details) in enumerate(lines):
        address = arguments + place * WORD_BYTES
        if kind == "number":
            values[number], place = address.load(ir.DoubleType()).to(emit.real).spread(), place + 1
        elif kind in ACCESSES:
            access, place = address.record(Access), place + len(Access._fields)
            if kind == "neighbour" or (kind == "store" and details[1]):
                beside = emit.constant(emit.machine.vector_bytes)
                access = access._replace(column_stride=beside) if along_rows else access._replace(row_stride=beside)
            grids[number] = grid_of(access, block)
    scratch, order = scratch_grid(emit, block, emit.constant(0)), 1 if along_rows else -1
    outer, inner = (block.rows, block.columns)[::order]
    with emit.range(outer) as first, emit.range(inner) as second:
        row, column = (first, second)[::order]
        for number, (kind, *details) in enumerate(lines):
            match kind:
                case "sum":
                    values[number] = scratch.at(row, column).load(emit.vector, details[0] * SUM_BYTES)
                case "vector" | "neighbour":
                    values[number] = grids[number].at(row, column).load(emit.vector)
                case "scalar":
                    values[number] = grids[number].at(row).load(emit.real).spread()
                case "store":
                    grids[number].at(row, column).store(values[details[0]])
                case function if function != "number":
                    values[number] = functions.apply(function, *(values[operand] for operand in details))


def _is_matrix(type_: Type) -> bool:
    return not type_.batch and type_.positions > 1
