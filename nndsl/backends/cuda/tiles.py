"""Products through shared memory: dense layers, windows, and the weight gradients of both.

A block makes a tile of results, a few in each thread's registers. Rows and columns past the edge repeat the last one
and are never stored, so only the depth needs zeros.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

from nndsl.backends.cuda.operands import Point, Writer
from nndsl.backends.cuda.source import Geometry, plus, times
from nndsl.backends.cuda.sums import add_term, rows_to_sum
from nndsl.schedule.layout import divide_up
from nndsl.schedule.legal import PerChunk
from nndsl.schedule.plan import operation
from nndsl.tensor.contractions import Outer
from nndsl.tensor.program import Tensor

MOST_SUMS, MOST_REACH, MOST_PORTS = 16, 4, 4
Finish = Callable[[Point, Mapping[Tensor, str]], None]
Loader = Callable[[str], None]


def reach_of(tensors: Sequence[Tensor], geometry: Geometry, in_scan: bool) -> tuple[int, int]:
    """The rows and columns of one thread. A small matrix with few rows keeps more blocks busy with one of each."""
    type_, is_outer = tensors[0].type, isinstance(operation(tensors[0]), Outer)
    has_many_rows = not is_outer and (type_.positions > 1 or (type_.time and not in_scan))
    if not has_many_rows and tensors[0].operands[0].type.channels * type_.channels < geometry.large:
        return 1, 1
    rows, columns = MOST_REACH, min(MOST_REACH, 1 << (divide_up(type_.channels, geometry.side) - 1).bit_length())
    while len(tensors) * rows * columns > MOST_SUMS and rows * columns > 1:
        rows, columns = (rows // 2, columns) if rows > columns else (rows, columns // 2)
    return rows, columns


def tiled(w: Writer, groups: Sequence[Sequence[Tensor]], step: str | None, finish: Finish) -> None:
    """`finish` gets each point of the stage, and the products there."""
    groups = [group[first : first + MOST_PORTS] for group in groups for first in range(0, len(group), MOST_PORTS)]
    tensors, side = [tensor for group in groups for tensor in group], w.geometry.side
    type_, (rows, columns) = tensors[0].type, reach_of(tensors, w.geometry, bool(step))
    height, width = w.rows(type_._replace(time=type_.time and not step)), w.channels(type_)
    down, across = (w.let(f"({size} + {n * side - 1}) // {n * side}") for size, n in ((height, rows), (width, columns)))
    operands = w.geometry.depth * (side * rows + 1 + side * columns * max(map(len, groups)))
    results = len(tensors) * rows * columns * side**2 if rows * columns > 1 else 0  # so both fit in 48 KiB
    w.line(f"tile = cuda.shared.array({max(operands, results)}, real)")
    y, x = w.let(f"{w.thread} >> {side.bit_length() - 1}"), w.let(f"{w.thread} & {side - 1}")
    chunks = w.parameter("chunks") if isinstance(tensors[0].primitive, PerChunk) else "1"
    with w.loop(times(down, across, chunks), "cuda.blockIdx.x", "cuda.gridDim.x") as number:
        rest, chunk = w.divided(number, chunks)
        band, strip = w.divided(rest, across)
        top, left = w.let(times(band, side * rows)), w.let(times(strip, side * columns))
        tile = _Tile(w, rows, columns, y, x, top, left, height, width, step, chunk)
        sums = [total for group in groups for total in tile.sums(group)]

        def finish_at(row: str, column: str, values: Sequence[str]) -> None:
            with w.when(f"({row} < {height}) & ({column} < {width})"):
                point = w.point(row, type_, step) if chunks == "1" else Point(b=chunk, p=row)
                finish(point._replace(c=column), dict(zip(tensors, values, strict=True)))

        if rows * columns == 1:
            finish_at(w.let(f"{top} + {y}"), w.let(f"{left} + {x}"), sums)
            return
        # Registers cannot be indexed. Through shared memory, the equations are compiled once and not for each result.
        for place, total in enumerate(sums):
            w.line(f"tile[{plus(place * side**2, w.thread)}] = {total}")
        with w.loop(rows * columns) as result:
            mine = w.let(f"{result} * {side**2} + {w.thread}")
            finish_at(
                w.let(f"{top} + {y} + ({result} >> {columns.bit_length() - 1}) * {side}"),
                w.let(f"{left} + {x} + ({result} & {columns - 1}) * {side}"),
                [w.let(f"tile[{plus(mine, place * side**2)}]") for place in range(0, len(sums), rows * columns)],
            )
        w.meet()


@dataclass(frozen=True)
class _Tile:
    """The thread at `y`, `x` has `rows` by `columns` results, a block's side apart, in the tile at `top`, `left`."""

    w: Writer
    rows: int
    columns: int
    y: str
    x: str
    top: str
    left: str
    height: str
    width: str
    step: str | None
    chunk: str

    def sums(self, group: Sequence[Tensor]) -> list[str]:
        w, (side, depth, *_) = self.w, self.w.geometry
        is_outer, x = isinstance(operation(group[0]), Outer), group[0].operands[0]
        first, end = rows_to_sum(w, group[0], x.type, self.chunk) if is_outer else ("0", w.channels(x.type))
        places = list(product(range(len(group)), range(self.rows), range(self.columns)))
        totals = [w.variable() for _ in places]
        load = (self._outer_loader if is_outer else self._product_loader)(group, end)
        with w.loop(end, first, depth) as start:
            load(start)
            w.meet()
            with w.loop(depth) as term:
                lefts = [w.let(self._left(term, plus(self.y, row * side))) for row in range(self.rows)]
                rights = {(port, c): w.let(self._right(port, term, c)) for port, row, c in places if not row}
                for total, (port, row, column) in zip(totals, places, strict=True):
                    add_term(w, group[port], total, lefts[row], rights[port, column])
            w.meet()
        return totals

    def _product_loader(self, group: Sequence[Tensor], end: str) -> Loader:
        w, x, (side, depth, *_) = self.w, group[0].operands[0], self.w.geometry
        numbers = self._within(self.top, self.y, self.rows, self.height)
        rows = [w.row(x, w.point(number, x.type, self.step)) for number in numbers]
        columns = self._within(self.left, self.x, self.columns, self.width)

        def load(start: str) -> None:
            with w.loop(depth, 0, side) as part:
                slot, term, is_wanted = self._term(start, part, self.x, end)
                offset = w.offset(x, term)
                for number, row in enumerate(rows):
                    w.line(f"{self._left(slot, plus(self.y, number * side))} = {row.at(offset, is_wanted)}")
                slot, term, is_wanted = self._term(start, part, self.y, end)
                for port, tensor in enumerate(group):
                    weights = w.row(tensor.operands[1], Point(p=term))
                    for number, column in enumerate(columns):
                        w.line(f"{self._right(port, slot, number)} = {weights.at(column, is_wanted)}")

        return load

    def _outer_loader(self, group: Sequence[Tensor], end: str) -> Loader:
        w, (x, y), (side, depth, *_) = self.w, group[0].operands, self.w.geometry
        offsets = [w.offset(x, channel) for channel in self._within(self.top, self.x, self.rows, self.height)]
        columns = self._within(self.left, self.x, self.columns, self.width)

        def load(start: str) -> None:
            with w.loop(depth, 0, side) as part:
                slot, term, is_wanted = self._term(start, part, self.y, end)
                point = w.point(term, x.type)
                left, right = w.row(x, point), w.row(y, point)
                for number, offset in enumerate(offsets):
                    w.line(f"{self._left(slot, plus(self.x, number * side))} = {left.at(offset, is_wanted)}")
                for number, column in enumerate(columns):
                    w.line(f"{self._right(0, slot, number)} = {right.at(column, is_wanted)}")

        return load

    def _term(self, start: str, part: str, lane: str, end: str) -> tuple[str, str, str]:
        """Its slot in the tile, a valid term to read, and whether that is the one wanted."""
        slot = self.w.let(f"{part} + {lane}")
        term = self.w.let(f"{start} + {slot}")
        return slot, self.w.let(f"min({term}, {end} - 1)"), self.w.let(f"{term} < {end}")

    def _within(self, corner: str, lane: str, count: int, size: str) -> list[str]:
        side = self.w.geometry.side
        return [self.w.let(f"min({plus(corner, lane, number * side)}, {size} - 1)") for number in range(count)]

    def _left(self, slot: str, row: str) -> str:
        """The pitch is odd, so that threads which write down a column meet in no bank."""
        return f"tile[{slot} * {self.w.geometry.side * self.rows + 1} + {row}]"

    def _right(self, port: int, slot: str, column: int) -> str:
        side, depth, *_ = self.w.geometry
        start = depth * (side * self.rows + 1 + port * side * self.columns) + column * side
        return f"tile[{slot} * {side * self.columns} + {self.x} + {start}]"
