"""The cost model: estimates a stage's cycles under every tile that fits, and takes the cheapest.

A thread block has two costs. It keeps its SM *busy*, issuing instructions and occupying L1, and each of its threads is
*waiting* on a chain of latencies. Blocks that share an SM add up the first, but overlap the second. The bare numbers
in the formulas are rough counts of instructions or cycles. They are part of the model that the constants below were
fitted with, so a change to either needs new measurements.
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from nndsl.backends.cuda.codegen.ir import VECTOR_WIDTH
from nndsl.backends.cuda.codegen.writer import DeviceProperties
from nndsl.backends.cuda.kernels.shapes import KLoop, StageShape
from nndsl.passes.layout import divide_up, round_up

WARP = 32
BLOCKS_PER_SM = 2  # the occupancy that kernels are compiled for, so that one block works while the other waits

# These bound the search. Two blocks of 256 threads leave each thread 128 registers, or 512 bytes.
ACCUMULATOR_BYTES = 128  # of a thread's registers, for its tile of results
IN_FLIGHT_BYTES = 192  # of a thread's registers, for the loads of an unrolled k-loop or epilogue
MOST_UNROLLED = 8
MOST_TILE_SIDE = 8  # of a thread's tile
MOST_CHUNKS = 64  # in split-K, each of which stores a whole partial result
MOST_EPILOGUE_RESULTS = 4  # that a thread makes at once: their loads overlap, but each is a copy of the code

# Fitted, by least squares on the logarithms, to the times of 770 stages under 5,400 tiles on an H200. In cycles:
GLOBAL_LATENCY = 240
SHARED_LATENCY = 33
EPILOGUE_LATENCY = 115
ISSUE_CYCLES = 0.15  # for which a warp's instruction keeps the SM busy
DEPENDENCY_CYCLES = 1.8  # for which it keeps its own thread waiting
L1_CYCLES_PER_WORD = 0.17  # a load occupies L1 by the words that each thread gets,
L1_CYCLES_PER_LINE = 0.67  # or by the cache lines that its warp touches
GLOBAL_BYTES_PER_CYCLE = 127  # for one SM
EXPOSED_LATENCY = 0.95  # of busy and waiting time, the share of the shorter that the longer does not hide
EXPOSED_TRAFFIC = 0.66  # the same, of busy time and traffic from global memory


class Tile(NamedTuple):
    """How a thread block covers `height` by `width` results: a grid of threads, each with a tile in registers.

    As in CUTLASS, the k-loop is divided in two ways. With sliced-K, a block has several `slices`, each a whole grid of
    threads, which are reduced in shared memory. With split-K, `chunks` blocks store partial sums for a later stage.
    """

    rows: int = 1
    columns: int = 1
    threads_down: int = 1
    threads_across: int = 1
    slices: int = 1
    chunks: int = 1
    holds_weights: bool = False  # in registers, through all steps of a scan

    @property
    def height(self) -> int:
        return self.rows * self.threads_down

    @property
    def width(self) -> int:
        return self.columns * self.threads_across

    @property
    def threads(self) -> int:
        return self.threads_down * self.threads_across * self.slices

    @property
    def pitch(self) -> int:
        """The stride of a row in shared memory, with its slices side by side. Padding avoids bank conflicts."""
        return (self.slices + (self.slices > 1 and self.width < WARP)) * self.width

    def shared(self, shape: StageShape) -> int:
        """The reals of shared memory through which accumulators pass on their way to the epilogue."""
        if not shape.loops or self.rows * self.columns * self.slices == 1:
            return 0
        each = self.threads if shape.kind == "attention" else round_up(self.height * self.pitch, VECTOR_WIDTH)
        return each * shape.accumulators

    def weights_per_thread(self, shape: StageShape) -> int:
        gemms = (x for x in shape.loops if x.kind == "gemm")
        return self.columns * sum(x.accumulators * round_up(divide_up(x.length, self.slices), x.vector) for x in gemms)

    def needed(self, shape: StageShape, rows: int) -> int:
        """How many such tiles cover the rows."""
        if shape.kind in ("elementwise", "attention"):
            return divide_up(rows * shape.columns, self.height)
        return divide_up(rows, self.height) * divide_up(shape.columns, self.width) * self.chunks


class TileLimits(NamedTuple):
    itemsize: int
    shared: int  # reals of shared memory for a block
    registers: int = 0  # weights that a thread may hold


@lru_cache(4096)
def grid_tile(
    shape: StageShape, rows: int, may_split: bool, device: DeviceProperties, limits: TileLimits
) -> tuple[float, Tile]:
    """The cycles and the best tile, where each tile has a thread block of its own. `may_split` allows split-K."""

    def cycles(tile: Tile) -> float:
        partial_bytes = 2 * tile.chunks * rows * shape.columns * limits.itemsize  # stored, and loaded again
        reducing = partial_bytes / (GLOBAL_BYTES_PER_CYCLE * device.sms) if may_split else 0
        return _grid_cycles(tile.needed(shape, rows), *_block_cycles(shape, tile, limits.itemsize), device) + reducing

    longest = max((loop.length for loop in shape.loops), default=1)
    tiles = (
        tile._replace(chunks=chunks)
        for tile in _candidates(shape, rows, device.threads, limits.itemsize)
        if tile.shared(shape) <= limits.shared
        for chunks in _powers(min(MOST_CHUNKS, longest // tile.slices) if may_split else 1)
    )
    return min((cycles(tile), tile) for tile in tiles)


@lru_cache(4096)
def chain_tile(
    shape: StageShape, rows: int, blocks: int, device: DeviceProperties, limits: TileLimits
) -> tuple[float, Tile]:
    """The cycles and the best tile, where each of the `blocks` loops over the tiles of its own `rows`."""

    def cycles(tile: Tile) -> float:
        busy, waiting = (tile.needed(shape, rows) * cost for cost in _block_cycles(shape, tile, limits.itemsize))
        return _grid_cycles(blocks, busy, waiting, device)

    def can_hold(tile: Tile) -> bool:
        return tile.width >= shape.columns and 0 < tile.weights_per_thread(shape) <= limits.registers

    tiles = (
        tile._replace(holds_weights=can_hold(tile))
        for tile in _candidates(shape, rows, device.threads, limits.itemsize)
        if tile.shared(shape) <= limits.shared
    )
    return min((cycles(tile), tile) for tile in tiles)


def unroll_factor(loop: KLoop, tile: Tile, itemsize: int) -> int:
    """How many iterations of a k-loop have their loads in flight at once."""
    if loop.kind in ("gemm", "outer"):
        loaded = loop.stride * (tile.rows + tile.columns * loop.accumulators)
    else:
        loaded = VECTOR_WIDTH * loop.vector
    return _powers(min(MOST_UNROLLED, IN_FLIGHT_BYTES // (loaded * itemsize)))[-1]


def _powers(most: int) -> list[int]:
    return [2**power for power in range(max(1, most).bit_length())]


def _candidates(shape: StageShape, rows: int, threads: int, itemsize: int) -> Iterator[Tile]:
    """The search space. Elementwise and attention tiles are one-dimensional, and run on over the ends of rows."""
    if shape.kind == "elementwise":
        in_registers = IN_FLIGHT_BYTES // (shape.reads * itemsize)
        for count in _powers(min(MOST_EPILOGUE_RESULTS, in_registers, divide_up(rows * shape.columns, threads))):
            yield Tile(rows=count, threads_down=threads)
        return
    if shape.kind == "attention":
        for slices in _powers(min(threads, shape.loops[0].length)):
            yield Tile(threads_down=threads // slices, slices=slices)
        return
    is_dense = all(loop.kind in ("gemm", "outer") for loop in shape.loops)
    results = ACCUMULATOR_BYTES // (itemsize * max(loop.accumulators for loop in shape.loops)) if is_dense else 1
    widest = 1 if any(loop.is_grouped for loop in shape.loops) else min(MOST_TILE_SIDE, shape.columns)
    iterations = max(loop.length // loop.stride for loop in shape.loops)
    for columns in (width for width in {*_powers(widest), widest} if width <= results):
        needed = divide_up(shape.columns, columns)
        exact = (min(threads, divide_up(needed, tiles)) for tiles in (1, 2, 3))  # these leave few threads idle
        for across in {*_powers(min(needed, threads)), *exact}:
            # A bound of 2n - 1 admits the first power of two that reaches n.
            for slices in _powers(min(threads // across, 2 * iterations - 1)):
                for each in _powers(min(MOST_TILE_SIDE, results // columns, 2 * rows - 1)):
                    yield Tile(each, columns, min(threads // (across * slices), divide_up(rows, each)), across, slices)


def _grid_cycles(blocks: int, busy: float, waiting: float, device: DeviceProperties) -> float:
    per_sm = divide_up(blocks, device.sms)
    return _overlapped(per_sm * busy, divide_up(per_sm, BLOCKS_PER_SM) * waiting, EXPOSED_LATENCY)


def _overlapped(one: float, other: float, exposed: float) -> float:
    return max(one, other) + exposed * min(one, other)


def _block_cycles(shape: StageShape, tile: Tile, itemsize: int) -> tuple[float, float]:
    """The busy and the waiting cycles of one tile."""
    results = tile.height * tile.width
    warps = divide_up(tile.threads, WARP)
    epilogue = shape.epilogue + 3.5 * tile.slices * shape.accumulators  # it begins by reducing the slices
    busy = divide_up(results, WARP) * epilogue * 2 * ISSUE_CYCLES + warps * 10
    per_thread = divide_up(results, round_up(tile.threads, WARP))
    waiting = per_thread * 2 * epilogue + divide_up(per_thread, MOST_EPILOGUE_RESULTS) * EPILOGUE_LATENCY
    traffic = 0.0
    for loop in shape.loops:
        iterations = divide_up(loop.length, tile.slices * tile.chunks * loop.stride)
        instructions, l1_cycles, values = _iteration_cost(shape, loop, tile)
        busy += warps * iterations * max(instructions * ISSUE_CYCLES, l1_cycles)
        latency = SHARED_LATENCY if tile.holds_weights else GLOBAL_LATENCY
        stalls = divide_up(iterations, unroll_factor(loop, tile, itemsize))
        waiting += stalls * latency + iterations * instructions * DEPENDENCY_CYCLES
        traffic += values * loop.length / tile.chunks * itemsize / GLOBAL_BYTES_PER_CYCLE
    return _overlapped(busy, traffic, EXPOSED_TRAFFIC), waiting


def _iteration_cost(shape: StageShape, loop: KLoop, tile: Tile) -> tuple[float, float, float]:
    """A warp's instructions and L1 cycles in one iteration, and the values that the block fetches for each term."""
    if loop.kind == "attention":
        return 5 * loop.vector + 30, loop.vector * divide_up(WARP, tile.threads_down), loop.vector / 4
    if loop.kind == "other":
        coalesced = tile.threads_across * (tile.slices if shape.columns == 1 else 1)
        return 8, max(1, WARP / coalesced), tile.height * tile.width
    # For each operand: a thread's loads, the words in each, and the cache lines that a warp touches with one.
    warp_rows = divide_up(WARP, tile.threads_across)
    right_words = math.gcd(tile.columns, shape.columns, VECTOR_WIDTH)
    right_loads = 0 if tile.holds_weights else loop.stride * loop.accumulators * tile.columns // right_words
    if loop.kind == "outer":
        left_words = math.gcd(tile.rows, loop.vector)
        left_loads = tile.rows // left_words
        left_lines = right_lines = min(tile.slices, divide_up(warp_rows, tile.threads_down))
    else:
        left_words = loop.vector
        left_loads = tile.rows
        left_lines = min(tile.threads_down, divide_up(warp_rows, tile.slices))
        right_lines = min(tile.slices, warp_rows)
    addressing = 2 * (left_loads + right_loads) + (loop.reuse > 1) * (10 if loop.kind == "outer" else 3)
    l1_cycles = left_loads * max((left_words + 1) * L1_CYCLES_PER_WORD, left_lines * L1_CYCLES_PER_LINE)
    l1_cycles += right_loads * max((right_words + 1) * L1_CYCLES_PER_WORD, right_lines * L1_CYCLES_PER_LINE)
    values = tile.height / loop.reuse + (0 if tile.holds_weights else tile.width * loop.accumulators)
    return tile.rows * tile.columns * loop.accumulators * loop.stride + addressing, l1_cycles, values
