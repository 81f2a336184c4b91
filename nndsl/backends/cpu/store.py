"""Memory that outlives a call: weights and an optimizer's state, in the layout that kernels read."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from nndsl.backends.cpu.codegen.records import aligned
from nndsl.memory import check_memory
from nndsl.passes.layout import packed
from nndsl.tensor.program import Array, Type


def packed_copy(values: Array, lanes: int, fill: int = 0) -> Array:
    """A matrix in panels that are one vector wide, as `packed` lays it out."""
    rows, channels = values.shape
    layout = packed(Type(False, False, rows, channels), lanes)
    check_memory(2 * layout.size * values.itemsize, f"laying out a matrix of {rows:,} by {channels:,}")
    whole = np.full((layout.vector // lanes, layout.size // layout.vector * lanes), fill, values.dtype)
    whole[:rows, :channels] = values
    return whole.reshape(len(whole), -1, lanes).swapaxes(0, 1).ravel()


class CpuStore:
    """Packed matrices are the master copy: of weights and of an optimizer's state alike. `version` counts changes."""

    def __init__(self, variables: Mapping[str, Type], dtype: np.dtype[Any], lanes: int) -> None:
        self._types = variables
        self._lanes = lanes
        self.version = 0
        ends = np.cumsum([0, *(packed(type_, lanes).size for type_ in variables.values())])
        check_memory(int(ends[-1]) * dtype.itemsize, "the weights, and what is kept for each of them")
        self._all = aligned(int(ends[-1]) * dtype.itemsize).view(dtype)
        self.arrays = {name: self._all[start:end] for name, start, end in zip(variables, ends, ends[1:], strict=False)}

    def read(self, name: str) -> Array:
        type_ = self._types[name]
        panels = self.arrays[name].reshape(-1, packed(type_, self._lanes).vector // self._lanes, self._lanes)
        return panels.swapaxes(0, 1).reshape(panels.shape[1], -1)[: type_.positions, : type_.channels]

    def write(self, name: str, values: Array) -> None:
        self.arrays[name][:] = packed_copy(values, self._lanes)
        self.version += 1

    def is_finite(self) -> bool:
        """Padding lanes may hold anything. The slower test that masks them runs only if the quick one fails."""
        is_clean = math.isfinite(self._all.min(initial=0)) and math.isfinite(self._all.max(initial=0))
        return is_clean or bool((np.isfinite(self._all) | self._is_unused).all())

    @cached_property
    def _is_unused(self) -> Array:
        used = (np.zeros((type_.positions, type_.channels), bool) for type_ in self._types.values())
        return np.concatenate([packed_copy(values, self._lanes, fill=True) for values in used])

    def snapshot(self, unused: Array | None = None) -> Array:
        check_memory(self._all.nbytes if unused is None else 0, "a copy of the last good weights")
        copy = np.empty_like(self._all) if unused is None else unused
        copy[:] = self._all
        return copy

    def restore(self, snapshot: Array) -> None:
        self._all[:] = snapshot
        self.version += 1
