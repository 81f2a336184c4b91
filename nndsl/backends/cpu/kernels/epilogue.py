"""The kernels that are compiled for a network's own equations: a cell, its gradient, a loss, an optimizer.

`epilogue` runs them on a block of sums in L1. It is a kernel of its own, and not part of each microkernel, so a new
cell compiles one small kernel in place of twenty. `gemv` makes a single row's sums too, and keeps them in registers.
"""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from itertools import count, islice, product
from typing import NamedTuple

from nndsl.backends.cpu.codegen import functions
from nndsl.backends.cpu.codegen.abi import Access, BlockEmitter, Grid, zigzag
from nndsl.backends.cpu.codegen.emitter import Value
from nndsl.backends.cpu.codegen.records import Pointer, Real, Word
from nndsl.passes.layout import packed
from nndsl.passes.primitives import StoreOut
from nndsl.schedule.epilogues import Line, equation_lines
from nndsl.schedule.plan import Stage
from nndsl.tensor.builder import scalar_value
from nndsl.tensor.program import Tensor, Type, matrix

LOADS = ("scalar", "vector", "contiguous")
"""A line reads a `number`, a `scalar` for each row, a `vector`, or a vector that is `contiguous` with the next."""
STORES = ("store", "store_out")
"""A store names a line, and its target's place in `LOADS`. `store_out` fills a caller's array, which has no padding."""
NARROW = 16
"""Rows of at most so many channels are too short for an inner loop, which then runs down the rows."""
BYTES_AHEAD = 512
"""How far ahead of a store to a weight its cache line is requested."""
UNROLLED_TERMS = 4
"""The unroll factor of a GEMV's k-loop. It is 1 for WebAssembly, whose engines would spill the loaded operands."""


class EpilogueOperand(NamedTuple):
    """What one line reads or stores."""

    access: Access = Access()
    channels: Word = 0
    number: Real = 0.0


class EpilogueArguments(NamedTuple):
    operands: Pointer  # an `EpilogueOperand` for each line that takes one, in order
    channels: Word  # of a row
    sum_bytes: Word  # from one sum to the next, in the scratch
    # Only `gemv` reads these.
    lefts: Pointer = None  # an `Access` for each left operand
    weights: Pointer = None  # an `Access` for each of their ports, in turn


EpilogueEmitter = BlockEmitter[EpilogueArguments]


def epilogue_code(stage: Stage) -> tuple[tuple[Line, ...], bool, list[Tensor]]:
    """A stage's lines; whether they go `along_rows`; and the tensor behind each line that takes an operand.

    The inner loop runs the way that memory does, so that one offset serves most operands: along a row of values, or
    down a panel of a matrix.
    """
    along_rows = not _is_matrix(stage.type) and stage.type.channels > NARROW

    def kind_of(tensor: Tensor) -> str:
        if (number := scalar_value(tensor)) is not None:
            return "nan" if math.isnan(number) else "number"
        if tensor.type.channels == 1:
            return "scalar"
        is_beside = not _is_matrix(tensor.type) if along_rows else _is_matrix(stage.type) and _is_matrix(tensor.type)
        return "contiguous" if is_beside else "vector"

    lines, arguments = equation_lines(stage, kind_of)
    for number, tensor in enumerate(stage.stored, len(lines) - len(stage.stored)):
        kind = "store_out" if isinstance(tensor.primitive, StoreOut) else "store"
        lines[number] = kind, *lines[number][1:], LOADS.index(kind_of(tensor))
    return tuple(lines), along_rows, [tensor for _, tensor in arguments]


class Epilogue:
    """Emits these lines. It reads their operands' records once, for the whole block."""

    def __init__(self, emit: EpilogueEmitter, lines: tuple[Line, ...], along_rows: bool) -> None:
        self._emit = emit
        self._lines = lines
        self._along_rows = along_rows
        self._grids: dict[int, Grid] = {}
        self._numbers: dict[int, Value] = {}
        self._chosen: dict[int, Value] = {}
        self._channels_left: dict[int, Value] = {}
        with_operands = (number for number, line in enumerate(lines) if line[0] in ("number", "nan", *LOADS, *STORES))
        for place, number in enumerate(with_operands):
            kind, *details = lines[number]
            access, channels, constant = emit.args.operands.record(EpilogueOperand, place)
            if kind == "nan":
                self._numbers[number] = functions.NotANumber(emit, emit.real_vector(math.nan).llvm)
                continue
            if kind == "number":
                self._numbers[number] = constant.to(emit.real).splat()
                continue
            if (LOADS[details[1]] if kind in STORES else kind) == "contiguous":  # a constant stride needs no register
                stride = "column_stride" if along_rows else "row_stride"
                access = access._replace(**{stride: emit.constant(emit.vector_bytes)})
            self._grids[number] = emit.grid(access)
            if kind == "store_out":
                self._channels_left[number] = channels - emit.block.first_column * emit.lanes

    def begin_row(self, row: Value) -> None:
        """Hoists what a row's loop would work out again, since LLVM must assume that the stores may change it.

        A choice between two rows, such as a state and its start, selects an address, so that only one is loaded.
        """
        real = self._emit.real
        for number, (kind, *details) in enumerate(self._lines):
            if kind == "scalar":
                self._numbers[number] = self._grids[number].at(row).load(real).splat()
            elif kind == "where" and [self._lines[x][0] for x in details] == ["scalar", "contiguous", "contiguous"]:
                test, first, second = (self._grids[x].at(row) for x in details)
                self._chosen[number] = test.load(real).equals(0).where(second, first)

    def evaluate(self, row: Value | int, columns: Sequence[Value], sum_at: Callable[[int, int], Value]) -> None:
        """The columns advance together, line by line. `sum_at` takes the number of a sum, and of one of the columns."""
        values = [dict[int, Value]() for _ in columns]
        for (number, (kind, *details)), (place, column) in product(enumerate(self._lines), enumerate(columns)):
            if kind == "sum":
                values[place][number] = sum_at(details[0], place)
            else:
                self._evaluate_line(number, values[place], row, column)

    def _evaluate_line(self, number: int, values: dict[int, Value], row: Value | int, column: Value) -> None:
        emit = self._emit
        grids = self._grids
        kind, *details = self._lines[number]
        match kind:
            case _ if number in self._numbers:
                values[number] = self._numbers[number]
            case "vector" | "contiguous":
                values[number] = grids[number].at(row, column).load(emit.vector)
            case "scalar":
                values[number] = grids[number].at(row).load(emit.real).splat()
            case "store":
                grids[number].at(row, column).store(values[details[0]])
                if (
                    LOADS[details[1]] == "contiguous" and not self._along_rows
                ):  # a weight, which other cores have cached
                    grids[number].at(row, column).prefetch(BYTES_AHEAD, to_write=True)
            case "store_out":
                left_over = self._channels_left[number] - column * emit.lanes
                grids[number].at(row, column).store_first(left_over, values[details[0]])
            case "where" if number in self._chosen:
                values[number] = self._chosen[number].load(emit.vector, column * emit.vector_bytes)
            case "add" if all(self._is_product(term, values) for term in details):
                # Left to choose which product to fuse, LLVM chooses differently for a lone row than for a block.
                left, right = (values[factor] for factor in self._lines[details[0]][1:])
                values[number] = left.fma(right, values[details[1]])
            case function:
                values[number] = functions.apply(function, *(values[operand] for operand in details))

    def _is_product(self, number: int, values: dict[int, Value]) -> bool:
        kind, *factors = self._lines[number]
        return kind == "multiply" and all(factor in values for factor in factors)


def epilogue(emit: EpilogueEmitter, lines: tuple[Line, ...], along_rows: bool, has_bands: bool) -> None:
    """The sums of a stage that `has_bands` may be of any size."""
    code = Epilogue(emit, lines, along_rows)
    scratch = emit.scratch()
    stride = emit.args.sum_bytes if has_bands else emit.target.sum_bytes
    outer, inner = (emit.block.rows, emit.block.columns) if along_rows else (emit.block.columns, emit.block.rows)
    with emit.range(outer) as first:
        if along_rows:
            code.begin_row(first)
        with emit.range(inner) as second:
            row, column = (first, second) if along_rows else (second, first)
            code.evaluate(row, [column], lambda number, _: scratch.at(row, column).load(emit.vector, stride * number))


def _is_matrix(type_: Type) -> bool:
    return not type_.batch and type_.positions > 1


def gemv(
    emit: EpilogueEmitter, products: Sequence[tuple[int, int, int]], columns: int, strips: int, lines: tuple[Line, ...]
) -> None:
    """A whole stage for one row, a strip of columns at a time. It adds in the GEMM's order, and so gives the same bits.

    `products` has, for each left operand, its ports, its depth, and the depth of each of its partial sums.
    Sizes are constants, so that all the panels of a port share one address register.
    """
    emit.block = emit.block._replace(outer=emit.constant(0), first_column=emit.constant(0))
    lefts = [emit.grid(emit.args.lefts.record(Access, number)).corner for number in range(len(products))]
    matrices = (emit.base(emit.args.weights.record(Access, port)) for port in count())
    ports = [list(islice(matrices, ports)) for ports, *_ in products]

    def make_strip(first: Value, width: int) -> None:
        sums: dict[int, list[Value]] = {}
        for number in sorted(range(len(products)), key=lambda n: -products[n][1]):  # the deepest gets every register
            _, depth, block = products[number]
            stride = packed(matrix(depth, 1), emit.lanes).vector * emit.item_bytes
            panels = [start + first * stride + column * stride for start in ports[number] for column in range(width)]
            sums[number] = _sums(lefts[number], panels, depth, block)
        flat = [total for number in sorted(sums) for total in sums[number]]
        places = [first + column for column in range(width)]
        Epilogue(emit, lines, along_rows=True).evaluate(0, places, lambda n, column: flat[n * width + column])

    narrow, wider = divmod(columns, strips)
    with emit.range(strips) as number:
        strip = zigzag(number, emit.constant(strips), emit.block.time)
        with_one_more, usual = (partial(make_strip, strip * narrow + strip.at_most(wider), narrow + n) for n in (1, 0))
        if wider:
            emit.either(strip < wider, with_one_more, usual)
        else:
            usual()


def _sums(left: Value, panels: Sequence[Value], depth: int, block: int) -> list[Value]:
    """The blocks of the depth advance together, each with sums of its own. The last may be shorter."""
    emit = left.emitter
    totals = {start: [emit.accumulator() for _ in panels] for start in range(0, depth, block)}

    def add_terms(k: Value | int, starts: Iterable[int]) -> None:
        for start in starts:
            value = left.load(emit.real, (k + start) * emit.item_bytes).splat()
            for total, panel in zip(totals[start], panels, strict=True):
                total.value = value.fma(panel.load(emit.vector, (k + start) * emit.vector_bytes), total.value)

    unrolled = 1 if emit.target.is_wasm else UNROLLED_TERMS
    in_loop = (depth - max(totals)) // unrolled * unrolled
    with emit.range(in_loop, step=unrolled) as k:
        for more in range(unrolled):
            add_terms(k + more, totals)
    for rest in range(in_loop, block):
        add_terms(rest, [start for start in totals if start + rest < depth])
    sums = [reduce(operator.add, (total.value for total in parts)) for parts in zip(*totals.values(), strict=True)]
    return [total.pinned() for total in sums] if in_loop else sums  # or LLVM delays some, and spills their terms
