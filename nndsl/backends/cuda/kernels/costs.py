"""Chooses how a block's threads share a stage, by a model of the cycles that it takes."""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from nndsl.backends.cuda.codegen.source import Geometry
from nndsl.backends.cuda.kernels.demand import WIDEST_LOAD, Demand, Terms
from nndsl.passes.layout import divide_up, round_up

WARP, MOST_CHUNKS = 32, 64
BYTES_OF_SUMS, BYTES_IN_FLIGHT, MOST_UNROLLED = 128, 192, 8
"""Of one thread's registers."""
MOST_RESULTS_AT_ONCE = 4
"""In an epilogue. Each is a copy of its code, and their loads overlap."""

# Fitted, by least squares on the logarithms, to the times of 770 stages under 5,400 tiles on an H200. In cycles:
GLOBAL_LATENCY = 240
SHARED_LATENCY = 33
EPILOGUE_LATENCY = 115
TO_ISSUE = 0.15
"""For which a warp's instruction keeps the processor busy."""
TO_DEPEND = 1.8
"""For which it keeps its own thread waiting."""
PER_WORD = 0.17
PER_LINE = 0.67
"""A load occupies L1 by the words that each thread gets, or by the cache lines that its warp touches."""
GLOBAL_BYTES_PER_CYCLE = 127
# The share of the shorter of two costs that the longer does not hide.
EXPOSED_LATENCY = 0.95
EXPOSED_TRAFFIC = 0.66


class Tile(NamedTuple):
    """A block has `down` by `across` threads with `rows` by `columns` results each, and that `split` times over: each
    such team takes a share of the terms. So do `chunks` blocks. If it `holds`, weights stay in registers.
    """

    rows: int = 1
    columns: int = 1
    down: int = 1
    across: int = 1
    split: int = 1
    chunks: int = 1
    holds: bool = False

    @property
    def height(self) -> int:
        return self.rows * self.down

    @property
    def width(self) -> int:
        return self.columns * self.across

    @property
    def threads(self) -> int:
        return self.down * self.across * self.split

    @property
    def pitch(self) -> int:
        """Of a row of partial sums. A narrow one is padded, so that threads on different rows meet in no bank."""
        return (self.split + (self.split > 1 and self.width < WARP)) * self.width

    def room(self, demand: Demand) -> int:
        """The shared memory through which its results pass, in reals."""
        if not demand.sums or self.rows * self.columns * self.split == 1:
            return 0
        if demand.sums[0].kind == "band":
            return self.threads * demand.sums[0].ports
        return round_up(self.height * self.pitch, WIDEST_LOAD) * sum(terms.ports for terms in demand.sums)

    def held(self, demand: Demand) -> int:
        """How many weights a thread reads for one tile."""
        products = (x for x in demand.sums if x.kind == "product")
        return self.columns * sum(x.ports * x.unit * divide_up(x.length, x.unit * self.split) for x in products)

    def needed(self, demand: Demand, rows: int) -> int:
        if not demand.sums or demand.sums[0].kind == "band":
            return divide_up(rows * demand.columns, self.height)
        return divide_up(rows, self.height) * divide_up(demand.columns, self.width) * self.chunks


class Room(NamedTuple):
    """A block may take so many `shared` reals of `item` bytes, and a thread may keep so many weights in `registers`."""

    item: int
    shared: int
    registers: int = 0


class Choice(NamedTuple):
    cycles: float
    tile: Tile


@lru_cache(4096)
def spread(demand: Demand, rows: int, by_chunk: bool, geometry: Geometry, room: Room) -> Choice:
    """With a block for each tile."""

    def cycles(tile: Tile) -> float:
        partial_sums = 2 * tile.chunks * rows * demand.columns * room.item
        adding = partial_sums / (GLOBAL_BYTES_PER_CYCLE * geometry.processors) * by_chunk
        return _on_processors(tile.needed(demand, rows), *_block(demand, tile, room.item), geometry) + adding

    longest = max((terms.length for terms in demand.sums), default=1)
    tiles = (
        tile._replace(chunks=chunks)
        for tile in _tiles(demand, rows, geometry.threads, room)
        for chunks in _powers(min(MOST_CHUNKS, longest // tile.split) if by_chunk else 1)
    )
    return min(Choice(cycles(tile), tile) for tile in tiles)


@lru_cache(4096)
def in_turn(demand: Demand, rows: int, blocks: int, geometry: Geometry, room: Room) -> Choice:
    """With each of the `blocks` going through the tiles of its own `rows`."""

    def cycles(tile: Tile) -> float:
        busy, waiting = (tile.needed(demand, rows) * part for part in _block(demand, tile, room.item))
        return _on_processors(blocks, busy, waiting, geometry)

    tiles = (
        tile._replace(holds=tile.width >= demand.columns and 0 < tile.held(demand) <= room.registers)
        for tile in _tiles(demand, rows, geometry.threads, room)
    )
    return min(Choice(cycles(tile), tile) for tile in tiles)


def unrolled(terms: Terms, tile: Tile, item: int) -> int:
    """How many rounds of a sum have their loads in flight at once."""
    match terms.kind:
        case "product":
            loaded = terms.unit * (tile.rows + tile.columns * terms.ports)
        case "outer":
            loaded = tile.rows + tile.columns
        case _:
            loaded = WIDEST_LOAD * terms.unit
    return _powers(min(MOST_UNROLLED, BYTES_IN_FLIGHT // (loaded * item)))[-1]


def _powers(most: int) -> list[int]:
    return [2**power for power in range(max(1, most).bit_length())]


def _tiles(demand: Demand, rows: int, threads: int, room: Room) -> Iterator[Tile]:
    """In attention, and with no sums, `down` threads take results one after another, across the ends of rows."""
    if not demand.sums:
        counts = _powers(min(MOST_RESULTS_AT_ONCE, divide_up(rows * demand.columns, threads)))
        yield from (Tile(rows=count, down=threads) for count in counts)
        return
    if demand.sums[0].kind == "band":
        tiles = (Tile(down=threads // split, split=split) for split in _powers(min(threads, demand.sums[0].length)))
        yield from (tile for tile in tiles if tile.room(demand) <= room.shared)
        return
    is_dense = all(terms.kind in ("product", "outer") for terms in demand.sums)
    most = BYTES_OF_SUMS // (room.item * max(terms.ports for terms in demand.sums)) if is_dense else 1
    widths = {1} if any(terms.is_grouped for terms in demand.sums) else {1, 2, 4, 8, min(8, demand.columns)}
    longest = max(terms.length // (terms.unit if terms.kind == "product" else 1) for terms in demand.sums)
    for columns in (width for width in sorted(widths) if width <= min(most, demand.columns)):
        needed = divide_up(demand.columns, columns)
        for across in sorted(
            {*_powers(min(needed, threads)), *(min(threads, divide_up(needed, n)) for n in (1, 2, 3))}
        ):
            for split in _powers(min(threads // across, 2 * longest - 1)):
                for each in _powers(min(8, most // columns, 2 * rows - 1)):
                    tile = Tile(each, columns, min(threads // (across * split), divide_up(rows, each)), across, split)
                    if tile.room(demand) <= room.shared:
                        yield tile


def _on_processors(blocks: int, busy: float, waiting: float, geometry: Geometry) -> float:
    """A processor has two blocks at a time, so one works while the other waits."""
    each = divide_up(blocks, geometry.processors)
    return _overlapped(each * busy, divide_up(each, 2) * waiting, EXPOSED_LATENCY)


def _overlapped(one: float, other: float, exposed: float) -> float:
    return max(one, other) + exposed * min(one, other)


def _block(demand: Demand, tile: Tile, item: int) -> tuple[float, float]:
    """The cycles for which a tile keeps its processor busy, and those of a thread that had that to itself."""
    results, warps = tile.height * tile.width, divide_up(tile.threads, WARP)
    ending = demand.instructions + 3.5 * tile.split * sum(terms.ports for terms in demand.sums)
    busy, fetched = divide_up(results, WARP) * ending * 2 * TO_ISSUE + warps * 10, 0.0
    each = divide_up(results, round_up(tile.threads, WARP))
    waiting: float = each * 2 * ending + divide_up(each, MOST_RESULTS_AT_ONCE) * EPILOGUE_LATENCY
    for terms in demand.sums:
        rounds = divide_up(terms.length, tile.split * tile.chunks * (terms.unit if terms.kind == "product" else 1))
        instructions, cache, values = _round(demand, terms, tile)
        busy += warps * rounds * max(instructions * TO_ISSUE, cache)
        latency = SHARED_LATENCY if tile.holds else GLOBAL_LATENCY
        waiting += divide_up(rounds, unrolled(terms, tile, item)) * latency + rounds * instructions * TO_DEPEND
        fetched += values * terms.length / tile.chunks * item / GLOBAL_BYTES_PER_CYCLE
    return _overlapped(busy, fetched, EXPOSED_TRAFFIC), waiting


def _round(demand: Demand, terms: Terms, tile: Tile) -> tuple[float, float, float]:
    """A warp's instructions and cycles of the first cache in one round, and the values fetched for each term."""
    if terms.kind == "band":
        return 5 * terms.unit + 30, terms.unit * divide_up(WARP, tile.down), terms.unit / 4
    if terms.kind == "other":
        return 8, max(1, WARP / (tile.across * (tile.split if demand.columns == 1 else 1))), tile.height * tile.width
    wide = math.gcd(tile.columns, demand.columns, WIDEST_LOAD)
    lanes = divide_up(WARP, tile.across)
    if terms.kind == "outer":
        tall, shares = math.gcd(tile.rows, terms.unit), min(tile.split, divide_up(lanes, tile.down))
        lefts, rights, lines, depth = tile.rows // tall, tile.columns // wide, shares, 1
    else:
        tall, shares, depth = terms.unit, min(tile.split, lanes), terms.unit
        lefts, lines = tile.rows, min(tile.down, divide_up(lanes, tile.split))
        rights = depth * terms.ports * tile.columns // wide * (not tile.holds)
    addressing = 2 * (lefts + rights) + (terms.reuse > 1) * (10 if terms.kind == "outer" else 3)
    cache = lefts * max((tall + 1) * PER_WORD, lines * PER_LINE)
    cache += rights * max((wide + 1) * PER_WORD, shares * PER_LINE)
    values = tile.height / terms.reuse + tile.width * terms.ports * (not tile.holds)
    return tile.rows * tile.columns * terms.ports * depth + addressing, cache, values
