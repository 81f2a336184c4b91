"""The epilogue: a stage's elementwise equations (a cell, its gradient, an optimizer) on a block of sums in L1.

It is a kernel of its own, and not part of each microkernel, so a new cell compiles one small kernel in place of twenty.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product

from llvmlite import ir

from nndsl.backends.cpu.codegen import functions
from nndsl.backends.cpu.codegen.abi import SUM_BYTES, Access, WorkBlock
from nndsl.backends.cpu.codegen.blocks import Grid, grid_of, scratch_grid
from nndsl.backends.cpu.codegen.emitter import WORD, WORD_BYTES, Emitter, Value
from nndsl.passes.primitives import StoreOut
from nndsl.schedule.epilogues import Argument, Line, equation_lines
from nndsl.schedule.plan import Stage
from nndsl.tensor.builder import number_in
from nndsl.tensor.program import Tensor, Type

LOADS = ("scalar", "vector", "neighbour")
"""An argument is a `number`, a `scalar` for each row, a `vector`, or a `neighbour`, whose next lies right beside it."""
STORES = ("store", "deliver")
"""Each names a line, and how its target would be loaded. A caller's array has no padding: `deliver` takes a width."""
NARROW = 16
"""Rows of at most so many channels are too short for an inner loop, which then runs down the rows."""
BYTES_AHEAD = 512
"""How far ahead of a store to a weight its cache line is requested."""


@dataclass(frozen=True)
class EpilogueCode:
    """`lines` and `along_rows` decide the kernel. `arguments` has the tensor behind each line that takes one.

    The inner loop runs the way that memory does, so that one offset serves most operands: along a row of values, or
    down a panel of a matrix.
    """

    lines: tuple[Line, ...]
    along_rows: bool
    arguments: tuple[Argument, ...]

    def kernel_settings(self) -> tuple[tuple[Line, ...], bool]:
        return self.lines, self.along_rows


def epilogue_code(stage: Stage) -> EpilogueCode:
    along_rows = stage.whole_rows or (not _is_matrix(stage.type) and stage.type.channels > NARROW)

    def kind_of(tensor: Tensor) -> str:
        if number_in(tensor) is not None:
            return "number"
        if tensor.type.channels == 1:
            return "scalar"
        is_beside = not _is_matrix(tensor.type) if along_rows else _is_matrix(stage.type) and _is_matrix(tensor.type)
        return "neighbour" if is_beside else "vector"

    lines, arguments = equation_lines(stage, kind_of)
    for number, tensor in enumerate(stage.stored, len(lines) - len(stage.stored)):
        kind = STORES[isinstance(tensor.primitive, StoreOut)]
        lines[number] = kind, operands_of(lines[number])[0], LOADS.index(kind_of(tensor))
    return EpilogueCode(tuple(lines), along_rows, tuple(arguments))


def operands_of(line: Line) -> list[int]:
    kind, *details = line
    return details[:1] if kind in STORES else [] if kind == "sum" else details


class Epilogue:
    """Reads the arguments of these lines, once for all the cells of a block."""

    def __init__(self, arguments: Value, block: WorkBlock, lines: tuple[Line, ...], along_rows: bool) -> None:
        self._emit, self._lines, self._along_rows, place = arguments.emitter, lines, along_rows, 0
        self._grids: dict[int, Grid] = {}
        self._numbers: dict[int, Value] = {}
        self._channels_left: dict[int, Value] = {}
        for number, (kind, *details) in enumerate(lines):
            address = arguments + place * WORD_BYTES
            if kind == "number":
                self._numbers[number], place = address.load(ir.DoubleType()).to(self._emit.real).splat(), place + 1
            elif kind in (*LOADS, *STORES):
                access, place = address.record(Access), place + len(Access._fields)
                if (LOADS[details[1]] if kind in STORES else kind) == "neighbour":
                    beside = self._emit.constant(self._emit.target.vector_bytes)
                    access = access._replace(**{"column_stride" if along_rows else "row_stride": beside})
                self._grids[number] = grid_of(access, block)
            if kind == "deliver":
                channels, place = arguments.load(WORD, place * WORD_BYTES), place + 1
                self._channels_left[number] = channels - block.first_column * self._emit.target.lanes

    def evaluate(self, row: Value | int, columns: Sequence[Value], sum_at: Callable[[int, int], Value]) -> None:
        """The columns advance together, line by line. `sum_at` takes the number of a sum, and of one of the columns."""
        cells = [dict[int, Value]() for _ in columns]
        for (number, (kind, *details)), (place, column) in product(enumerate(self._lines), enumerate(columns)):
            if kind == "sum":
                cells[place][number] = sum_at(details[0], place)
            else:
                self.evaluate_line(number, cells[place], row, column)

    def evaluate_line(self, number: int, values: dict[int, Value], row: Value | int, column: Value) -> None:
        emit, grids, (kind, *details) = self._emit, self._grids, self._lines[number]
        match kind:
            case "number":
                values[number] = self._numbers[number]
            case "vector" | "neighbour":
                values[number] = grids[number].at(row, column).load(emit.vector)
            case "scalar":
                values[number] = grids[number].at(row).load(emit.real).splat()
            case "store":
                grids[number].at(row, column).store(values[details[0]])
                if LOADS[details[1]] == "neighbour" and not self._along_rows:  # other cores hold copies of a weight
                    grids[number].at(row, column).prefetch(BYTES_AHEAD, to_write=True)
            case "deliver":
                count = self._channels_left[number] - column * emit.target.lanes
                grids[number].at(row, column).store_first(count, values[details[0]])
            case "add" if all(self._is_product(term, values) for term in details):
                # Left to choose which product to fuse, LLVM chooses differently for a lone row than for a block.
                left, right = (values[factor] for factor in self._lines[details[0]][1:])
                values[number] = left.fma(right, values[details[1]])
            case function:
                values[number] = functions.apply(function, *(values[operand] for operand in details))

    def _is_product(self, number: int, values: dict[int, Value]) -> bool:
        kind, *factors = self._lines[number]
        return kind == "multiply" and all(factor in values for factor in factors)


def epilogue(emit: Emitter, arguments: Value, block_address: Value, lines: tuple[Line, ...], along_rows: bool) -> None:
    block = block_address.record(WorkBlock)
    cell, scratch = Epilogue(arguments, block, lines, along_rows), scratch_grid(emit, block, emit.constant(0))
    order = 1 if along_rows else -1
    outer, inner = (block.rows, block.columns)[::order]
    with emit.range(outer) as first, emit.range(inner) as second:
        row, column = (first, second)[::order]
        cell.evaluate(row, [column], lambda number, _: scratch.at(row, column).load(emit.vector, number * SUM_BYTES))


def _is_matrix(type_: Type) -> bool:
    return not type_.batch and type_.positions > 1
