"""The tables of one tensor that hold for any batch size and length: moves, stencils, sparse patterns, constants."""

from functools import cached_property
from typing import Any

import numpy as np

from nndsl.backends.common import as_indexes
from nndsl.backends.cpu.codegen import abi
from nndsl.backends.cpu.jobs.arena import Tables, packed_copy
from nndsl.backends.cpu.jobs.copy_plans import UNUSED, ZERO, plan_copy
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
    def __init__(self, target: Target, dtype: np.dtype[Any], tables: Tables) -> None:
        self._target = target
        self._dtype = dtype
        self.tables = tables
        self._made: dict[Tensor, Any] = {}

    @cached_property
    def picks(self) -> int:
        """As `ZeroSkipping` has them."""
        bits = np.arange(2**abi.LANES_IN_A_PICK)[:, None] >> np.arange(abi.LANES_IN_A_PICK) & 1
        return self.tables.array(np.argsort(-bits, kind="stable").astype(np.int8))

    def of(self, tensor: Tensor) -> Any:
        """The address of a constant; or the details of the kernel that makes the tensor."""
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
                return self.tables.array(packed_copy(table.values.astype(self._dtype), self._target.lanes))
        return self.tables.array(np.full(self._target.lanes, number_in(tensor), self._dtype))

    def _moves(self, tensor: Tensor, operand: int, index: Array) -> abi.TakeDetails:
        lanes, origin = self._target.lanes, view_of(tensor.operands[operand]).base
        source, destination = layout_of(origin, lanes), layout_of(tensor, lanes)
        check_table(destination.size + 3 * index.size)
        wanted: Array = np.full(destination.size, UNUSED)
        places = destination.offsets(np.arange(len(index))[:, None], np.arange(index.shape[1]))
        sources = source.offsets(*np.divmod(index, origin.type.channels))
        wanted[places] = np.where(index < 0, UNUSED if operand else ZERO, sources)
        may_overwrite = not (operand or isinstance(tensor.primitive, CopyOut))
        found = plan_copy(wanted, self._target, source.size, not isinstance(origin.primitive, Input), may_overwrite)
        moves, gathers, squares = map(self._indexes, found[:3])
        across, down = (stride * self._target.item_bytes for stride in (found.source_stride, found.target_stride))
        counts = len(found.moves), len(found.squares)
        return abi.TakeDetails(0, moves, counts[0], gathers, squares, counts[1], across, down, found.is_short)

    def _stencil(self, tensor: Tensor) -> int:
        primitive, item_bytes = operation(tensor), self._target.item_bytes
        first, second = (layout_of(view_of(tensor.operands[i]).base, self._target.lanes).position for i in (0, -1))
        weights: Array
        if isinstance(primitive, Fold):
            origins, taps = np.divmod(
                readers(primitive.window.covered, tensor.type.positions), len(primitive.window.taps)
            )
            index = np.where(origins < 0, -1, origins * first + taps * tensor.type.channels)
            first, weights = 1, np.zeros(0)
        else:
            assert isinstance(primitive, Stencil)
            index = weights = primitive.index.values
            if isinstance(primitive, Blend):
                weights = primitive.weights.values
            elif isinstance(primitive, Route):
                weights = np.indices(index.shape)[0]
            if isinstance(tensor.primitive, PoolOfChannels):
                parts = np.arange(index.shape[1]) * tensor.type.channels
                index, first = np.add.outer(np.arange(len(index)) * first, parts), 1
        details = abi.StencilDetails(
            self._indexes(index),
            self._indexes(primitive.other.values)
            if isinstance(primitive, Paired)
            else self.tables.array(weights.astype(self._dtype)),
            self._indexes((index >= 0).sum(1)),
            index.shape[1],
            tensor.type.positions > 1,
            first * item_bytes,
            second * item_bytes,
        )
        return self.tables.words(details)

    def _sparse(self, index: Array, in_waves: bool) -> int:
        """One more entry, of -1, follows the last, since kernels take them in pairs."""
        lanes, depth = self._target.lanes, len(index) + 1
        check_table(depth * (index.shape[1] + lanes))
        padded = np.pad(index, [(0, 1), (0, -index.shape[1] % lanes)], constant_values=-1)
        panels = padded.reshape(depth, -1, lanes).swapaxes(0, 1)
        counts = self._indexes((panels >= 0).any(2).sum(1))
        if not in_waves:
            return self.tables.words(abi.SparseDetails(self._indexes(panels), 0, counts, depth))
        starts = np.where(panels < 0, panels.max(2, keepdims=True, initial=0), panels).min(2, keepdims=True) // lanes
        within = self.tables.array(np.where(panels < 0, -1, panels - starts * lanes).astype(np.int8))
        offsets = self._indexes(starts * self._target.vector_bytes)
        return self.tables.words(abi.SparseDetails(within, offsets, counts, depth))

    def _transform(self, tensor: Tensor, transform: WinogradTransform) -> int:
        sources, targets = (
            self._indexes(np.where(table.values < 0, -1, table.values * layout_of(x, self._target.lanes).position))
            for table, x in ((transform.sources, view_of(tensor.operands[0]).base), (transform.targets, tensor))
        )
        zeros = self.tables.array(np.zeros(self._target.lanes, self._dtype))
        return self.tables.words(abi.TransformDetails(sources, targets, zeros))

    def _indexes(self, values: Array) -> int:
        return self.tables.array(as_indexes(values))
