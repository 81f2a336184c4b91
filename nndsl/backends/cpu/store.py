"""Memory that outlives a call: weights and an optimizer's state, in the layout that kernels read."""

import math
import threading
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cached_property
from typing import Any

import ml_dtypes
import numpy as np

from nndsl.backends.cpu.codegen.records import aligned
from nndsl.backends.forks import COMPILING
from nndsl.mapping import file_behind, reading
from nndsl.memory import check_memory
from nndsl.passes.layout import divide_up, packed
from nndsl.passes.repacking import Piece, Repacked, pieces_of
from nndsl.tensor.leaves import Variable
from nndsl.tensor.program import Array, Type


def packed_copy(values: Array, lanes: int, fill: int = 0, is_compact: bool = False) -> Array:
    """A matrix in panels that are one vector wide, as `packed` lays it out."""
    type_ = Type(False, False, *values.shape)
    size = packed(type_, lanes, is_compact).size
    check_memory(size * values.itemsize, f"laying out a matrix of {type_[2]:,} by {type_[3]:,}")
    memory = np.full(size, fill, values.dtype)
    _put(_panels(memory, type_, lanes), (0, 0, values))
    return memory


class CpuStore:
    """Packed matrices are the master copy: of weights and of an optimizer's state alike. `version` counts changes.

    But a variable that was written from a mapped file, or in bfloat16, stays in that *source* until a program needs it
    as float32. Until then its packed matrix is untouched, and so takes no memory.
    """

    def __init__(self, variables: Mapping[str, Type], dtype: np.dtype[Any], lanes: int, threads: int = 1) -> None:
        self._types = variables
        self._dtype = dtype
        self._lanes = lanes
        self._threads = threads
        self.version = 0
        sizes = {name: packed(type_, lanes).size for name, type_ in variables.items()}
        self._all, self.arrays = self._allocated(sizes, "the weights, and what is kept for each of them")
        self._sources: dict[str, Array] = {}
        self._packed: set[str] = set()  # the variables whose packed matrix is in use
        self._copies: dict[Repacked, Array] = {}
        self._copy_versions: dict[Repacked, int] = {}
        self.exact_in_bfloat16 = frozenset[str]()

    def read(self, name: str) -> Array:
        if (source := self._sources.get(name)) is not None:
            with reading(source):
                return source.astype(self._dtype)
        type_ = self._types[name]
        panels = _panels(self.arrays[name], type_, self._lanes)
        return panels.swapaxes(0, 1).reshape(panels.shape[1], -1)[: type_.positions, : type_.channels]

    def write(self, name: str, values: Array) -> None:
        is_mapped = file_behind(values) is not None
        is_bfloat16 = values.dtype == ml_dtypes.bfloat16
        with COMPILING:
            self._forget_source(name)
            if name not in self._packed and (is_mapped or is_bfloat16):
                self._sources[name] = values if is_mapped else values.copy("K")
                self.exact_in_bfloat16 |= {name} if is_bfloat16 else set()
            else:
                self.arrays[name][:] = 0  # training may have left anything in the padding
                self._pack(name, values)
            self.version += 1

    def linked(self, variables: Iterable[Variable], updated: Collection[str]) -> dict[str, Array]:
        """The memory of those of a program's variables that are here. `refresh` fills that of the `Repacked` ones."""
        with COMPILING:
            own = [x for x in variables if x.origin in self._types]
            plain = {x.name for x in own if not isinstance(x, Repacked)} | (self._types.keys() & set(updated))
            self._materialize(plain, updated)
            copies = [x for x in own if isinstance(x, Repacked)]
            fresh = {x: packed(x.declared, self._lanes, x.is_compact).size for x in copies if x not in self._copies}
            self._copies |= self._allocated(fresh, "the weights in a narrow format")[1] if fresh else {}
            return {name: self.arrays[name] for name in plain} | {x.name: self._copies[x] for x in copies}

    def refresh(self, variables: Iterable[Repacked]) -> None:
        """Converts those that are here and out of date."""

        def convert(variable: Repacked) -> None:
            source = self._sources[variable.source] if variable.source in self._sources else self.read(variable.source)
            self._fill(self._copies[variable].view(np.uint32), variable.declared, source, variable.pieces(source))
            self._copy_versions[variable] = self.version

        with COMPILING:
            stale = [x for x in variables if x in self._copies and self._copy_versions.get(x) != self.version]
            self._in_parallel(convert, sorted(stale, key=lambda x: -x.declared.size))

    def is_finite(self) -> bool:
        """Padding lanes may hold anything. The slower test that masks them runs only if the quick one fails."""
        is_clean = math.isfinite(self._all.min(initial=0)) and math.isfinite(self._all.max(initial=0))
        return is_clean or bool((np.isfinite(self._all) | self._is_unused).all())

    @cached_property
    def _is_unused(self) -> Array:
        used = (np.zeros(self._types[name][2:], bool) for name in self.arrays)
        return np.concatenate([packed_copy(values, self._lanes, fill=True) for values in used])

    def snapshot(self, unused: Array | None = None) -> Array:
        if self._sources:
            with COMPILING:
                self._materialize(self._types, self._types)
        check_memory(self._all.nbytes if unused is None else 0, "a copy of the last good weights")
        copy = np.empty_like(self._all) if unused is None else unused
        copy[:] = self._all
        return copy

    def restore(self, snapshot: Array) -> None:
        self._all[:] = snapshot
        self.version += 1

    def _allocated(self, by_key: Mapping[Any, int], purpose: str) -> tuple[Array, dict[Any, Array]]:
        """One block, which is large enough for huge pages. Small matrices come first, so that they share theirs."""
        sizes = sorted(by_key.items(), key=lambda x: x[1])
        ends = np.cumsum([0, *(size for _, size in sizes)])
        check_memory(int(ends[-1]) * self._dtype.itemsize, purpose)
        block = aligned(int(ends[-1]) * self._dtype.itemsize).view(self._dtype)
        return block, {key: block[start : start + size] for (key, size), start in zip(sizes, ends, strict=False)}

    def _materialize(self, names: Iterable[str], updated: Collection[str]) -> None:
        """A source in bfloat16 is kept for other programs, for as long as the values stay the same."""
        names = list(names)
        waiting = [name for name in names if name in self._sources and name not in self._packed]
        self._in_parallel(lambda name: self._pack(name, self._sources[name]), waiting)
        self._packed.update(names)
        for name in names:
            if name in updated or name not in self.exact_in_bfloat16:
                self._forget_source(name)

    def _forget_source(self, name: str) -> None:
        if self._sources.pop(name, None) is not None:
            self.exact_in_bfloat16 -= {name}

    def _pack(self, name: str, values: Array) -> None:
        self._fill(self.arrays[name], self._types[name], values, pieces_of(values))

    def _fill(self, memory: Array, type_: Type, source: Array, pieces: Iterable[Piece]) -> None:
        """Of a mapped source, only the piece at hand is resident."""
        panels = _panels(memory, type_, self._lanes)
        remaining = iter(pieces)
        while True:
            with reading(source):
                if (piece := next(remaining, None)) is None:
                    return
                _put(panels, (*piece[:2], piece[2].view(np.uint32)) if memory.dtype == np.uint32 else piece)

    def _in_parallel(self, work: Callable[[Any], object], items: list[Any]) -> None:
        """On all threads: NumPy's loops release the GIL. An executor would refuse once the main thread has ended."""
        waiting = iter(items)
        failures: list[BaseException] = []

        def take_items() -> None:
            try:
                while not failures and (item := next(waiting, None)) is not None:
                    work(item)
            except BaseException as failure:
                failures.append(failure)

        others = [threading.Thread(target=take_items) for _ in items[1 : self._threads]]
        for thread in others:
            thread.start()
        take_items()
        for thread in others:
            thread.join()
        if failures:
            raise failures[0]


def _panels(memory: Array, type_: Type, lanes: int) -> Array:
    return memory.reshape(divide_up(type_.channels, lanes), -1, lanes)


def _put(panels: Array, piece: Piece) -> None:
    """The piece's first column starts a panel."""
    row, column, values = piece
    lanes = panels.shape[2]
    whole, rest = divmod(values.shape[1], lanes)
    target = panels[column // lanes :, row : row + len(values)]
    target[:whole] = values[:, : whole * lanes].reshape(len(values), whole, lanes).swapaxes(0, 1)
    if rest:
        target[whole, :, :rest] = values[:, -rest:]
