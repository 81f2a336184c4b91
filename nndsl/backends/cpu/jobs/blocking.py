"""Cache blocking: how a stage's axes map onto the runner's (outer, rows, columns), and how large its blocks are."""

from typing import Literal, NamedTuple

from nndsl.backends.cpu.kernels.attention import STRANDS
from nndsl.backends.cpu.kernels.copies import TAKE_PARTS
from nndsl.backends.cpu.target import Target
from nndsl.passes.event_primitives import SEGMENT_UNITS, UPDATE_PARTS, EventUpdate, ListEvents
from nndsl.passes.layout import divide_up, round_up
from nndsl.passes.primitives import Batched, BlockDiagonal, Concatenate, WinogradTransform
from nndsl.passes.quantization import Quantize
from nndsl.schedule.costs import L1_ELEMENTS, transposes_source
from nndsl.schedule.event_scans import band_units
from nndsl.schedule.nests import nest_of, reused_size
from nndsl.schedule.plan import Stage, Step, operation
from nndsl.tensor.bands import FlashAttention, Recall
from nndsl.tensor.movement import Stack, Take, Transpose
from nndsl.tensor.program import Extents

AxisName = Literal["time", "batch", "position", "layer", "tile"]
BLOCK_ROWS = 48
"""A multiple of every height of microkernel. Smaller blocks keep to multiples of 12, for the heights 4 and 6."""
ROWS_FOR_A_TILE = 8
"""The fewest rows that fill the tallest microkernel."""
MOST_BLOCK_COLUMNS = 64
"""With no more columns, the panels of eight ports fit in the GEMM's list."""
WINOGRAD_BLOCK_TILES = 8


class Blocking(NamedTuple):
    """Which axes of the tensors are the outer one and the rows; the sizes of the whole; and those of a block."""

    outer_axis: AxisName | None
    row_axis: AxisName | None
    outer: int
    rows: int
    columns: int
    block_rows: int
    block_columns: int


def direction_of(step: Step) -> int:
    """The step's direction in time. A lone stage also goes step by step if it reads a delay, or has three axes."""
    stage = step.stages[0]
    if isinstance(recall := stage.tensors[0].primitive, Recall):
        return step.direction or (-1 if recall.band.after else 1)
    has_three_axes = stage.type.positions > 1 and not isinstance(stage.tensors[0].primitive, Take)
    return step.direction or int(stage.type.time and (has_three_axes or any(view.delay for view in stage.reads)))


def blocking_of(stage: Stage, extents: Extents, in_scan: bool, target: Target) -> Blocking:
    """`extents` are those of one chunk."""
    type_ = stage.type
    first = stage.tensors[0].primitive
    columns = divide_up(type_.channels, target.lanes)
    if stage.row_by_row:
        return Blocking(None, "batch", 1, extents.batch, 1, 1, 1)
    if isinstance(first, FlashAttention):  # its columns are heads
        if in_scan:
            return Blocking(None, "batch", 1, extents.batch, first.heads, 1, first.heads)
        return Blocking("batch", "time", extents.batch, extents.steps, first.heads, STRANDS * target.lanes, 1)
    if isinstance(first, WinogradTransform):
        tiles = len(first.sources.values)
        if type_.batch:
            return Blocking("batch", None, extents.batch, tiles, columns, WINOGRAD_BLOCK_TILES, columns)
        return Blocking(None, None, 1, tiles, columns, tiles, 1)
    if isinstance(batched := operation(stage.tensors[0]), Batched):
        rows = extents.batch * type_.positions // batched.pitch if type_.batch else type_.positions // batched.layers
        return Blocking("layer", "tile", batched.layers, rows, columns, *_block_of_sums(stage, rows, columns, target))
    sizes = {"time": extents.steps, "batch": extents.batch, "position": type_.positions, None: 1}
    axes: list[AxisName | None] = [None, None]
    axes += ["time"] if type_.time and not in_scan else []
    axes += ["batch"] if type_.batch else []
    axes += ["position"] if type_.positions > 1 and not isinstance(first, Take) else []
    outer, row = axes[-2:]
    if outer == "time" and (isinstance(first, Take) or extents.batch < min(ROWS_FOR_A_TILE, extents.steps)):
        outer, row = row, outer
    if isinstance(first, Take):
        parts = 1 if isinstance(first, Concatenate) else TAKE_PARTS  # the operands of a `Concatenate` must take turns
        return Blocking(outer, row, sizes[outer], sizes[row], parts, sizes[row], parts)
    rows = sizes[row]
    if isinstance(first, ListEvents):  # its columns are those of what it lists
        segment = first.segment_units // target.lanes
        return Blocking(outer, row, sizes[outer], rows, divide_up(first.units, target.lanes), rows, segment)
    if isinstance(first, Stack):  # its columns are its operands
        count = len(stage.tensors[0].operands)
        return Blocking(outer, row, sizes[outer], rows, count, rows, count)
    if isinstance(first, EventUpdate):
        return Blocking(outer, row, sizes[outer], rows, UPDATE_PARTS, rows, UPDATE_PARTS)
    if band := band_units(stage):
        block_rows = min(rows, max(1, SEGMENT_UNITS // 2 // band))  # narrow bands share a block, well within L1
        return Blocking(outer, row, sizes[outer], rows, columns, block_rows, min(columns, band // target.lanes))
    if isinstance(first, Quantize):
        return Blocking(outer, row, sizes[outer], rows, 1, min(rows, BLOCK_ROWS), 1)
    if stage.nest:
        block_rows = min(rows, BLOCK_ROWS, max(1, L1_ELEMENTS // max(1, reused_size(nest_of(stage)[0]))))
        return Blocking(outer, row, sizes[outer], rows, 1, block_rows, 1)
    if isinstance(first, Transpose):  # four by four squares
        return Blocking(outer, row, 1, rows, columns, 4 * target.lanes, 4)
    return Blocking(outer, row, sizes[outer], rows, columns, *_block_of_sums(stage, rows, columns, target))


def _block_of_sums(stage: Stage, rows: int, columns: int, target: Target) -> tuple[int, int]:
    """The rows and columns of a block whose sums fit in `block_bytes`: a whole tile wide, then tall, then wider."""
    room = target.block_bytes // target.vector_bytes // max(1, len(stage.sums))
    if any(map(transposes_source, stage.sums)):
        block_rows = min(rows, target.lanes)
        return block_rows, min(columns, MOST_BLOCK_COLUMNS, max(1, room // block_rows))
    # A cell's ports lie side by side in a tile, and have two sums each: from the input, and from the loop.
    narrowest = min(columns, divide_up(target.widest_tile, max(1, len(stage.sums) // 2)))
    if narrowest == 4 and columns in (5, 9, 13) and len(stage.sums) == 1:
        narrowest = 5  # or else the last strip is one vector wide, and waits for a load at each multiplication
    if isinstance(stage.tensors[0].primitive, BlockDiagonal) and columns * ROWS_FOR_A_TILE <= room:
        narrowest = columns  # a tile that lies across two blocks is made twice
    block_rows = min(rows, max(ROWS_FOR_A_TILE, min(BLOCK_ROWS, room // narrowest // 12 * 12)))
    block_columns = min(columns, MOST_BLOCK_COLUMNS, max(narrowest, room // block_rows // narrowest * narrowest))
    if block_columns == columns:
        block_rows = min(rows, max(block_rows, room // columns // BLOCK_ROWS * BLOCK_ROWS))
    evenly = round_up(divide_up(rows, divide_up(rows, block_rows)), 12)
    return min(block_rows, evenly), block_columns
