"""The kernel of a stage's equations: a cell, its gradient or an optimizer, on a block of sums that is still hot."""

from collections import defaultdict
from dataclasses import dataclass

from llvmlite import ir

from nndsl.backends.cpu import functions
from nndsl.backends.cpu.blocks import Grid, grid_of, scratch_grid
from nndsl.backends.cpu.emitter import WORD_BYTES, Emitter, Value
from nndsl.backends.cpu.records import SUM_BYTES, Access, Block
from nndsl.schedule.plan import Stage
from nndsl.tensor.builder import number_in
from nndsl.tensor.contractions import Product
from nndsl.tensor.elementwise import Map
from nndsl.tensor.program import Tensor, Type

Line = tuple[str, *tuple[int, ...]]
"""A function or `store` names earlier lines, and `sum` its place in the scratch. The rest take the next argument.

They are a `number`, a `scalar` for each row, a `vector`, or a `neighbour`: one whose next lies right beside it.
"""
ACCESSES = ("scalar", "vector", "neighbour", "store")
NARROW = 16


@dataclass(frozen=True)
class Listing:
    """`lines` and `along_rows` decide the kernel. `arguments` has the tensor behind each line that takes one.

    The inner loop runs the way that memory does, so that one offset serves most operands: along a row of values, or
    down a panel of a matrix.
    """

    lines: tuple[Line, ...]
    along_rows: bool
    arguments: tuple[tuple[str, Tensor], ...]

    def kernel_settings(self) -> tuple[tuple[Line, ...], bool]:
        return self.lines, self.along_rows


def list_equations(stage: Stage) -> Listing:
    lines: list[Line] = []
    arguments: list[tuple[str, Tensor]] = []
    line_of: dict[Tensor, int] = {}
    along_rows = not _is_matrix(stage.type) and stage.type.channels > NARROW
    sums = [tensor for group in grouped_sums(stage) for tensor in group]

    def kind_of(tensor: Tensor) -> str:
        if number_in(tensor) is not None:
            return "number"
        if tensor.type.channels == 1:
            return "scalar"
        is_beside = not _is_matrix(tensor.type) if along_rows else _is_matrix(stage.type) and _is_matrix(tensor.type)
        return "neighbour" if is_beside else "vector"

    def read(tensor: Tensor) -> int:
        if tensor not in line_of:
            line_of[tensor] = len(lines)
            lines.append(("sum", sums.index(tensor)) if tensor in sums else (kind_of(tensor),))
            arguments.extend([] if tensor in sums else [(lines[-1][0], tensor)])
        return line_of[tensor]

    for tensor in stage.equations:
        operands = [read(operand) for operand in tensor.operands]
        if isinstance(tensor.primitive, Map):
            lines.append((tensor.primitive.function, *operands))
        line_of[tensor] = len(lines) - 1 if isinstance(tensor.primitive, Map) else operands[0]
    for tensor in stage.stored:
        lines.append(("store", read(tensor), kind_of(tensor) == "neighbour"))
        arguments.append(("store", tensor))
    return Listing(tuple(lines), along_rows, tuple(arguments))


def grouped_sums(stage: Stage) -> list[list[Tensor]]:
    """Products of the same left operand go into the same tiles: a cell's ports, side by side."""
    groups = defaultdict(list)
    for tensor in stage.sums:
        is_product = isinstance(tensor.primitive, Product)
        groups[type(tensor.primitive), tensor.operands[0] if is_product else tensor].append(tensor)
    return list(groups.values())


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
