"""Software prefetch for GEMM. Weights too large for L2 are fetched one block ahead, as is an optimizer's state.

The prefetches are spread over the k-loop, because a burst fills the miss queue and stalls as a miss would.
"""

import numpy as np

from nndsl.backends.cpu.codegen.abi import CACHE_LINE, PREFETCHED_LINES, Prefetch
from nndsl.backends.cpu.codegen.emitter import WORD_BYTES
from nndsl.backends.cpu.jobs.site import Site
from nndsl.passes.primitives import Batched
from nndsl.schedule.plan import Stage
from nndsl.tensor.contractions import Outer, Product
from nndsl.tensor.leaves import Variable
from nndsl.tensor.program import Array, Primitive, Tensor
from nndsl.tensor.views import View

LEAST_VALUES = 2**18
"""Fewer (1 MB of float32) stay in L2."""


def streamed(stage: Stage) -> list[Tensor]:
    """A large weight and its optimizer's state, if the stage makes their gradient."""
    if type(_only_sum(stage)) is not Outer:
        return []
    bases = dict.fromkeys(view.base for view in stage.reads)
    found = [x for x in bases if isinstance(x.primitive, Variable) and x.type == stage.type]
    return found if len(found) * stage.type.size >= LEAST_VALUES else []


def prefetch_table(site: Site, depth: int) -> int:
    """The address of a `Prefetch`. `depth` is that of one block."""
    g, product, size = site.blocking, _only_sum(site.stage), site.target.vector_bytes
    if matrices := streamed(site.stage):
        starts = np.array([site.locations.of(x).offset - site.locations.of(matrices[0]).offset for x in matrices])
        return _paced(site, Prefetch(2), np.add.outer(_lines(site, matrices[0], g.block_rows), starts).ravel(), depth)
    is_batched, weights = isinstance(product, Batched) and site.stage.type.batch, site.stage.sums[0].operands[-1]
    # The hardware prefetcher covers a single tile. A scan finds its weights in the cache from the step before.
    is_reused = g.block_rows > site.target.tile_height(site.target.widest_tile) and not site.in_scan
    if not (is_reused and (is_batched or type(product) is Product) and weights.type.size >= LEAST_VALUES):
        return site.locations.tables.words([*Prefetch(), 0])
    next_strip = g.block_columns * site.locations.of(weights).layout.vector * site.target.item_bytes
    wrap = site.stride(View(weights), "layer") if is_batched and g.block_columns == g.columns else next_strip
    return _paced(site, Prefetch(1, size, wrap), _lines(site, weights, depth), depth)


def _only_sum(stage: Stage) -> Primitive | None:
    return stage.sums[0].primitive if len(stage.sums) == 1 else None


def _lines(site: Site, matrix: Tensor, rows: int) -> Array:
    """Of so many rows of a tile's panels."""
    target, within = site.target, np.arange(0, rows * site.target.vector_bytes, PREFETCHED_LINES * CACHE_LINE)
    panels = np.arange(target.widest_tile) * site.locations.of(matrix).layout.vector * target.item_bytes
    return np.add.outer(within, panels).ravel()


def _paced(site: Site, prefetches: Prefetch, lines: Array, depth: int) -> int:
    """Repeats lines, or leaves some out, to have one for each term of each tile."""
    height = site.target.tile_height(site.target.widest_tile)
    tiles = max(2, (site.blocking.block_rows + height // 2) // height)
    lists = lines[np.arange(tiles * depth) * len(lines) // (tiles * depth)].reshape(tiles, depth)
    table = np.insert(lists, 0, (depth + 1) * WORD_BYTES, 1)
    return site.locations.tables.array(np.concatenate([prefetches, table.ravel(), [0]], dtype=np.int64))
