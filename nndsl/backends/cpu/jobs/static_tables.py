"""The tables of one tensor that hold for any batch size and length: moves, stencils, sparse patterns, constants."""

from functools import cached_property
from typing import Any

import numpy as np

from nndsl.backends.common import as_indexes
from nndsl.backends.cpu.jobs.copy_plans import UNUSED, ZERO, plan_copy
from nndsl.backends.cpu.jobs.image import NULL, Region
from nndsl.backends.cpu.kernels.copies import CopyTables
from nndsl.backends.cpu.kernels.gemm import PICKED_LANES
from nndsl.backends.cpu.kernels.sparse import SparsePattern
from nndsl.backends.cpu.kernels.stencil import StencilTables
from nndsl.backends.cpu.store import aligned, packed_copy
from nndsl.backends.cpu.target import Target
from nndsl.memory import check_table
from nndsl.passes.layout import layout_of
from nndsl.passes.primitives import (
    Concatenate,
    CopyOut,
    PermutedSparseOuter,
    PermutedSparseProduct,
    PoolOfChannels,
    WinogradTransform,
)
from nndsl.schedule.plan import operation
from nndsl.tensor.builder import number_in
from nndsl.tensor.contractions import SparseOuter, SparseProduct
from nndsl.tensor.leaves import Constant, Input
from nndsl.tensor.movement import Fold, Take, readers
from nndsl.tensor.program import Array, Tensor
from nndsl.tensor.stencils import Blend, Paired, Route, Stencil
from nndsl.tensor.views import view_of


class StaticTables:
    """Makes each once. Its arrays are regions of their own, so all the program's jobs share them."""

    def __init__(self, target: Target, dtype: np.dtype[Any]) -> None:
        self.target = target
        self.dtype = dtype
        self._made: dict[Tensor, Any] = {}

    @cached_property
    def picks(self) -> Region:
        """As `ZeroSkippingArguments` has them."""
        bits = np.arange(2**PICKED_LANES)[:, None] >> np.arange(PICKED_LANES) & 1
        return _region(np.argsort(-bits, kind="stable").astype(np.int8))

    def of(self, tensor: Tensor) -> Any:
        """A constant's region; or the tables among the arguments of the kernel that makes the tensor."""
        if tensor not in self._made:
            self._made[tensor] = self._make(tensor)
        return self._made[tensor]

    def _make(self, tensor: Tensor) -> Any:
        match operation(tensor):
            case Take(index=index):
                others = tensor.primitive.others if isinstance(tensor.primitive, Concatenate) else ()
                return [self._moves(tensor, number, table.values) for number, table in enumerate((index, *others))]
            case Stencil() | Fold():
                return self._stencil(tensor)
            case SparseProduct(index=index) | SparseOuter(index=index) as sparse:
                return self._sparse(index.values, isinstance(sparse, PermutedSparseProduct | PermutedSparseOuter))
            case WinogradTransform() as transform:
                return self._transform(tensor, transform)
            case Constant(table=table):
                return _region(packed_copy(table.values.astype(self.dtype), self.target.lanes))
        return _region(np.full(self.target.lanes, number_in(tensor), self.dtype))

    def _moves(self, tensor: Tensor, operand: int, index: Array) -> CopyTables:
        lanes = self.target.lanes
        origin = view_of(tensor.operands[operand]).base
        source = layout_of(origin, lanes)
        destination = layout_of(tensor, lanes)
        check_table(destination.size + 3 * index.size)
        wanted: Array = np.full(destination.size, UNUSED)
        places = destination.offsets(np.arange(len(index))[:, None], np.arange(index.shape[1]))
        sources = source.offsets(*np.divmod(index, origin.type.channels))
        wanted[places] = np.where(index < 0, UNUSED if operand else ZERO, sources)
        may_overwrite = not (operand or isinstance(tensor.primitive, CopyOut))
        found = plan_copy(wanted, self.target, source.size, not isinstance(origin.primitive, Input), may_overwrite)
        moves, gathers, squares = map(_indexes, found[:3])
        across, down = (stride * self.target.item_bytes for stride in (found.source_stride, found.target_stride))
        return CopyTables(moves, len(found.moves), gathers, squares, len(found.squares), across, down, found.is_short)

    def _stencil(self, tensor: Tensor) -> StencilTables:
        primitive = operation(tensor)
        item_bytes = self.target.item_bytes
        first, second = (layout_of(view_of(tensor.operands[i]).base, self.target.lanes).position for i in (0, -1))
        weights: Array
        if isinstance(primitive, Fold):
            places = readers(primitive.window.covered, tensor.type.positions)
            origins, taps = np.divmod(places, len(primitive.window.taps))
            index = np.where(origins < 0, -1, origins * first + taps * tensor.type.channels)
            first = 1
            weights = np.zeros(0)
        else:
            assert isinstance(primitive, Stencil)
            index = weights = primitive.index.values
            if isinstance(primitive, Blend):
                weights = primitive.weights.values
            elif isinstance(primitive, Route):
                weights = np.indices(index.shape)[0]
            if isinstance(tensor.primitive, PoolOfChannels):
                parts = np.arange(index.shape[1]) * tensor.type.channels
                index = np.add.outer(np.arange(len(index)) * first, parts)
                first = 1
        values = (
            _indexes(primitive.other.values) if isinstance(primitive, Paired) else _region(weights.astype(self.dtype))
        )
        tables = _indexes(index), values, _indexes((index >= 0).sum(1))
        return StencilTables(
            *tables, index.shape[1], tensor.type.positions > 1, first * item_bytes, second * item_bytes
        )

    def _sparse(self, index: Array, in_waves: bool) -> SparsePattern:
        """One more entry, of -1, follows the last, since kernels take them in pairs."""
        lanes = self.target.lanes
        depth = len(index) + 1
        check_table(depth * (index.shape[1] + lanes))
        padded = np.pad(index, [(0, 1), (0, -index.shape[1] % lanes)], constant_values=-1)
        panels = padded.reshape(depth, -1, lanes).swapaxes(0, 1)
        counts = _indexes((panels >= 0).any(2).sum(1))
        if not in_waves:
            return SparsePattern(_indexes(panels), NULL, counts, depth)
        starts = np.where(panels < 0, panels.max(2, keepdims=True, initial=0), panels).min(2, keepdims=True) // lanes
        within = _region(np.where(panels < 0, -1, panels - starts * lanes).astype(np.int8))
        return SparsePattern(within, _indexes(starts * self.target.vector_bytes), counts, depth)

    def _transform(self, tensor: Tensor, transform: WinogradTransform) -> tuple[Region, Region, Region]:
        sources, targets = (
            _indexes(np.where(table.values < 0, -1, table.values * layout_of(x, self.target.lanes).position))
            for table, x in ((transform.sources, view_of(tensor.operands[0]).base), (transform.targets, tensor))
        )
        return sources, targets, _region(np.zeros(self.target.lanes, self.dtype))


def _region(values: Array) -> Region:
    contents = aligned(values.nbytes)
    contents[:] = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
    return Region("a table", contents)


def _indexes(values: Array) -> Region:
    return _region(as_indexes(values))
