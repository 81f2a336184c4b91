"""Has a product fetch large matrices ahead of their use, at an even pace. After a burst, it would wait all the same."""

import numpy as np

from nndsl.backends.cpu.emitter import WORD_BYTES
from nndsl.backends.cpu.records import CACHE_LINE, WISHED_LINES, Wishes
from nndsl.backends.cpu.sites import Site
from nndsl.passes.primitives import Batched
from nndsl.schedule.plan import Stage
from nndsl.tensor.contractions import Outer, Product
from nndsl.tensor.leaves import Variable
from nndsl.tensor.program import Array, Primitive, Tensor
from nndsl.tensor.views import View

LEAST_VALUES = 2**18
"""Fewer stay in the second cache."""


def streamed(stage: Stage) -> list[Tensor]:
    """A large weight and its optimizer's state, if the stage makes their gradient."""
    if type(_only_sum(stage)) is not Outer:
        return []
    bases = dict.fromkeys(view.base for view in stage.reads)
    found = [x for x in bases if isinstance(x.primitive, Variable) and x.type == stage.type]
    return found if len(found) * stage.type.size >= LEAST_VALUES else []


def wishes_of(site: Site, depth: int) -> int:
    """The address of a `Wishes`. `depth` is that of one block."""
    g, product, size = site.geometry, _only_sum(site.stage), site.machine.vector_bytes
    if matrices := streamed(site.stage):
        starts = np.array([site.homes.of(x).offset - site.homes.of(matrices[0]).offset for x in matrices])
        return _paced(site, Wishes(2), np.add.outer(_lines(site, matrices[0], g.block_rows), starts).ravel(), depth)
    is_stacked, weights = isinstance(product, Batched) and site.stage.type.batch, site.stage.sums[0].operands[-1]
    # A lone tile reads in order, which the processor foresees. A scan finds its weights where the last step left them.
    is_reused = g.block_rows > site.machine.tile_height(site.machine.widest_tile) and not site.in_scan
    if not (is_reused and (is_stacked or type(product) is Product) and weights.type.size >= LEAST_VALUES):
        return site.homes.tables.words([*Wishes(), 0])
    next_strip = g.block_columns * site.homes.of(weights).layout.vector * site.machine.item_bytes
    wrap = site.stride(View(weights), "layer") if is_stacked and g.block_columns == g.columns else next_strip
    return _paced(site, Wishes(1, size, wrap), _lines(site, weights, depth), depth)


def _only_sum(stage: Stage) -> Primitive | None:
    return stage.sums[0].primitive if len(stage.sums) == 1 else None


def _lines(site: Site, matrix: Tensor, rows: int) -> Array:
    """Of so many rows of a tile's panels."""
    machine, within = site.machine, np.arange(0, rows * site.machine.vector_bytes, WISHED_LINES * CACHE_LINE)
    panels = np.arange(machine.widest_tile) * site.homes.of(matrix).layout.vector * machine.item_bytes
    return np.add.outer(within, panels).ravel()


def _paced(site: Site, wishes: Wishes, lines: Array, depth: int) -> int:
    """Repeats lines, or leaves some out, to have one for each term of each tile."""
    height = site.machine.tile_height(site.machine.widest_tile)
    tiles = max(2, (site.geometry.block_rows + height // 2) // height)
    lists = lines[np.arange(tiles * depth) * len(lines) // (tiles * depth)].reshape(tiles, depth)
    table = np.insert(lists, 0, (depth + 1) * WORD_BYTES, 1)
    return site.homes.tables.array(np.concatenate([wishes, table.ravel(), [0]], dtype=np.int64))
