"""A thread block's work on one tile of a stage.

Each thread runs the k-loops for its register tile and its slice of the terms. The accumulators then pass through
shared memory (not warp shuffles), where the slices are reduced and the results are dealt out anew, so that all threads
take part in the epilogue and its stores coalesce. A tile with one result for each thread skips that.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from nndsl.backends.cuda.codegen import functions
from nndsl.backends.cuda.codegen.addressing import Coord, RowRange, StageWriter
from nndsl.backends.cuda.codegen.ir import REALS, SHARED, THREAD, VECTOR_WIDTH, Expr, Statement, call
from nndsl.backends.cuda.kernels import attention, sums
from nndsl.backends.cuda.kernels.costs import MOST_EPILOGUE_RESULTS, MOST_UNROLLED, Tile
from nndsl.backends.cuda.kernels.gemm import ThreadTile, fragment
from nndsl.backends.cuda.kernels.shapes import StageShape, reduction_groups
from nndsl.passes.layout import divide_up
from nndsl.passes.primitives import PartialSum
from nndsl.schedule.epilogues import equation_lines, grouped_sums
from nndsl.schedule.plan import Stage, stands_alone
from nndsl.tensor.bands import Recall
from nndsl.tensor.program import Tensor

Reduced = Mapping[Tensor, Expr]


class TiledStage(NamedTuple):
    stage: Stage
    shape: StageShape
    tile: Tile
    by_cublas: tuple[Tensor, ...] = ()  # GEMMs that cuBLAS makes before the launch, leaving only the epilogue

    @property
    def shared(self) -> int:
        return self.tile.shared(self.shape)


class _Result(NamedTuple):
    """An element for the epilogue. `locate` writes the code for its coordinates, clamped, and its finished sums."""

    exists: Expr
    locate: Callable[[], tuple[Coord, Reduced]]


def write_tile(w: StageWriter, tiled: TiledStage, rows: RowRange, number: Expr, prelude: Statement | None) -> None:
    """Writes tile `number`. A barrier must come before the block's next tile. `prelude` is the place before a scan."""
    tile = tiled.tile
    w.reserve_shared(tiled.shared)
    if tiled.shape.kind == "attention":
        attention.write_attention(w, tiled.stage.tensors[0], tile, rows, number)
    elif tiled.shape.loops:
        _write_reductions(w, tiled, rows, number, prelude if tile.holds_weights else None)
    else:
        first = number * tile.height + THREAD
        end = w.let(rows.end * tiled.shape.columns)

        def result_at(offset: int) -> _Result:
            index = w.let(first + offset)
            row, column = w.divmod(w.let(call("min", index, end - 1)) if offset else index, tiled.shape.columns)
            return _Result(w.let(index < end), lambda: (rows.coord(row)._replace(c=column), {}))

        with w.when(first < end):
            _write_epilogue(w, tiled, [result_at(offset) for offset in range(0, tile.height, tile.threads_down)])


def _write_reductions(
    w: StageWriter, tiled: TiledStage, rows: RowRange, number: Expr, hoist_to: Statement | None
) -> None:
    stage, shape, tile, by_cublas = tiled
    groups = reduction_groups(stage, by_cublas)
    tensors = [tensor for group in groups for tensor in group]
    staging = {tensor: n * tiled.shared // len(tensors) for n, tensor in enumerate(tensors)}  # in shared memory
    rest, chunk = w.divmod(number, tile.chunks)
    tile_row, tile_column = w.divmod(rest, divide_up(shape.columns, tile.width))
    top = w.let(tile_row * tile.height)
    left = w.let(tile_column * tile.width)

    def coord(row: Expr) -> Coord:
        return Coord(b=chunk, p=row) if isinstance(tensors[0].primitive, PartialSum) else rows.coord(row)

    def result_at(row: Expr, column: Expr, total: Callable[[Tensor], Expr], in_tile: Expr = True) -> _Result:
        def locate() -> tuple[Coord, Reduced]:
            at = coord(w.let(call("min", top + row, rows.end - 1)))
            channel = call("min", left + column, shape.columns - 1) if shape.columns % tile.width else left + column
            return at._replace(c=w.let(channel)), {tensor: total(tensor) for tensor in tensors}

        return _Result(in_tile & (top + row < rows.end) & (left + column < shape.columns), locate)

    with w.at(hoist_to):
        x, y, slice_ = _thread_coordinates(w, tile, rows_first=shape.kind == "outer")
        vector = math.gcd(tile.columns, shape.columns, VECTOR_WIDTH)
        columns = fragment(w, left, x, tile.threads_across, tile.columns, vector, shape.columns)
    with w.when(tile.threads == w.threads or tile.threads > THREAD):
        vector = math.gcd(tile.rows, *(loop.vector for loop in shape.loops)) if shape.kind == "outer" else 1
        down = fragment(w, top, y, tile.threads_down, tile.rows, vector, rows.end)
        mine = ThreadTile(w, tile, down, columns, sums.KSlice(slice_, tile.slices, chunk, tile.chunks), hoist_to)
        totals: dict[Tensor, Sequence[Sequence[Expr]]] = {}
        for group, loop in zip(groups, shape.loops, strict=True):
            if loop.kind == "gemm":
                totals.update(zip(group, mine.gemms(group, loop, list(map(coord, down.starts))), strict=True))
            elif loop.kind == "outer":
                totals[group[0]] = mine.outer(group[0], loop)
            else:
                at = coord(down.starts[0])._replace(c=columns.starts[0])
                totals[group[0]] = [[sums.reduce_slice(w, group[0], at, mine.terms)]]
            for tensor in group if tiled.shared else ():
                _stage_accumulators(mine, totals[tensor], staging[tensor])
        if not tiled.shared:
            _write_epilogue(w, tiled, [result_at(y, x, lambda tensor: totals[tensor][0][0])])
            return
    w.barrier()
    count = tile.height * tile.width
    per_round = w.threads * min(MOST_EPILOGUE_RESULTS, divide_up(count, w.threads))

    def staged_result(index: Expr) -> _Result:
        in_tile = count % per_round == 0 or index < count
        row, column = w.divmod(index if in_tile is True else w.let(call("min", index, count - 1)), tile.width)
        place = w.let(row * tile.pitch + column)
        return result_at(row, column, lambda tensor: _reduce_slices(w, tensor, tile, place + staging[tensor]), in_tile)

    with w.loop(divide_up(count, per_round)) as round_:
        first = round_ * per_round + THREAD
        _write_epilogue(w, tiled, [staged_result(w.let(first + n)) for n in range(0, per_round, w.threads)])


def _thread_coordinates(w: StageWriter, tile: Tile, rows_first: bool) -> tuple[Expr, Expr, Expr]:
    """A thread's column, row and slice. After columns, what is contiguous in the left operand varies fastest."""
    rest, x = w.divmod(THREAD, tile.threads_across)
    slow, fast = w.divmod(rest, tile.threads_down if rows_first else tile.slices)
    count = tile.slices if rows_first else tile.threads_down
    if count == 1:
        slow = 0
    elif tile.threads < w.threads:  # idle threads run the hoisted loads too, so these must stay in bounds
        slow = w.let(call("min", slow, count - 1))
    return (x, fast, slow) if rows_first else (x, slow, fast)


def _stage_accumulators(mine: ThreadTile, totals: Sequence[Sequence[Expr]], start: int) -> None:
    size = mine.columns.size
    for number, values in enumerate(totals):
        row = mine.rows.in_tile[number // mine.rows.size] + number % mine.rows.size
        for piece, column in enumerate(mine.columns.in_tile):
            place = row * mine.tile.pitch + mine.terms.first * mine.tile.width + column + start
            mine.w.store_vector(SHARED, place, *values[piece * size :][:size])


def _reduce_slices(w: StageWriter, tensor: Tensor, tile: Tile, place: Expr) -> Expr:
    """A tree reduction of up to `MOST_UNROLLED` slices at a time, so that few additions wait for one another."""
    combine = partial(functions.apply, w, sums.combiner(tensor))

    def tree(first: Expr) -> Expr:
        values = [w.let(SHARED[first + n * tile.width]) for n in range(min(tile.slices, MOST_UNROLLED))]
        while len(values) > 1:
            values = list(map(combine, values[::2], values[1::2]))
        return values[0]

    if tile.slices <= MOST_UNROLLED:
        return tree(place)
    total = w.variable(tree(place))
    with w.loop(tile.slices, MOST_UNROLLED, MOST_UNROLLED, unroll=4) as slice_:
        w.assign(total, combine(total, tree(place + slice_ * tile.width)))
    return total


def _write_epilogue(w: StageWriter, tiled: TiledStage, results: Sequence[_Result]) -> None:
    """Works out all of a thread's results before it stores any, so that their loads are in flight together.

    The compiler cannot reorder them so itself: all tensors are reached through one pointer, and may alias.
    """
    if len(results) == 1:
        with w.when(results[0].exists):
            at, reduced = results[0].locate()
            w.store(at, _stored_values(w, tiled, at, reduced))
        return
    located = [result.locate() for result in results]
    found = [_stored_values(w, tiled, at, reduced) for at, reduced in located]
    for result, (at, _), values in zip(results, located, found, strict=True):
        with w.when(result.exists):
            w.store(at, values)


def _stored_values(w: StageWriter, tiled: TiledStage, at: Coord, reduced: Reduced) -> dict[Tensor, Expr]:
    """One element of a stage: the sums that no k-loop has `reduced`, and then the equations."""
    stage = tiled.stage
    first = stage.tensors[0]
    if isinstance(first.primitive, Recall):
        return {first: attention.recall(w, first, first.primitive, at)}
    if stands_alone(first):
        return {first: sums.element_of(w, first, at)}
    place = (at.flat[1] if at.flat else at.p) * stage.type.channels + at.c
    known = {**reduced, **{x: w.let(REALS[w.argument("scratch", x) + place]) for x in tiled.by_cublas}}
    totals = [known[x] if x in known else sums.element_of(w, x, at) for group in grouped_sums(stage) for x in group]
    lines, arguments = equation_lines(stage, lambda _: "read")
    tensors = (tensor for _, tensor in arguments)
    values: dict[int, Expr] = {}
    stored = {}
    for number, (kind, *operands) in enumerate(lines):
        if kind == "store":
            stored[next(tensors)] = values[operands[0]]
        elif kind in ("sum", "read"):
            values[number] = totals[operands[0]] if kind == "sum" else w.read(next(tensors), at)
        else:
            values[number] = functions.apply(w, kind, *(values[operand] for operand in operands))
    return stored
