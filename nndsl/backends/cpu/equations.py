"""The kernel of a stage's equations: a cell, its gradient or an optimizer, on a block of sums that is still hot."""

from dataclasses import dataclass

from llvmlite import ir

from nndsl.backends.cpu import functions
from nndsl.backends.cpu.blocks import Grid, grid_of, scratch_grid
from nndsl.backends.cpu.emitter import WORD_BYTES, Emitter, Value
from nndsl.backends.cpu.records import Access, Block
from nndsl.schedule.plan import Stage
from nndsl.tensor.builder import number_in
from nndsl.tensor.elementwise import Map
from nndsl.tensor.program import Tensor

Line = tuple[str, *tuple[int, ...]]
"""`sum`, `number`, `vector` or `scalar` takes the next argument; `store` or a function names earlier lines."""


@dataclass(frozen=True)
class Listing:
    """Only `lines` decides the kernel. `arguments` has the tensor behind each line that takes one, in order."""

    lines: tuple[Line, ...]
    arguments: tuple[tuple[str, Tensor], ...]


def list_equations(stage: Stage) -> Listing:
    lines: list[Line] = []
    arguments: list[tuple[str, Tensor]] = []
    line_of: dict[Tensor, int] = {}

    def read(tensor: Tensor) -> int:
        if tensor not in line_of:
            if tensor in stage.sums:
                kind = "sum"
            else:
                kind = "number" if number_in(tensor) is not None else "vector" if tensor.type.channels > 1 else "scalar"
            line_of[tensor] = len(lines)
            lines.append((kind,))
            arguments.append((kind, tensor))
        return line_of[tensor]

    for tensor in stage.equations:
        operands = [read(operand) for operand in tensor.operands]
        if isinstance(tensor.primitive, Map):
            lines.append((tensor.primitive.function, *operands))
        line_of[tensor] = len(lines) - 1 if isinstance(tensor.primitive, Map) else operands[0]
    for tensor in stage.stored:
        lines.append(("store", read(tensor)))
        arguments.append(("store", tensor))
    return Listing(tuple(lines), tuple(arguments))


def equations(emit: Emitter, arguments: Value, block_address: Value, lines: tuple[Line, ...]) -> None:
    block, place = block_address.record(Block), 0
    grids: dict[int, Grid] = {}
    values: dict[int, Value] = {}
    for number, (kind, *_) in enumerate(lines):
        address = arguments + place * WORD_BYTES
        if kind == "sum":
            grids[number] = scratch_grid(emit, block, address.load())
        elif kind == "number":
            values[number] = address.load(ir.DoubleType()).to(emit.real).spread()
        elif kind in ("vector", "scalar", "store"):
            grids[number] = grid_of(address.record(Access), block)
        place += 1 if kind in ("sum", "number") else len(Access._fields) * (number in grids)
    with emit.range(block.columns) as column, emit.range(block.rows) as row:
        for number, (kind, *operands) in enumerate(lines):
            match kind:
                case "sum" | "vector":
                    values[number] = grids[number].at(row, column).load(emit.vector)
                case "scalar":
                    values[number] = grids[number].at(row).load(emit.real).spread()
                case "store":
                    grids[number].at(row, column).store(values[operands[0]])
                case function if function != "number":
                    values[number] = functions.apply(function, *(values[operand] for operand in operands))
