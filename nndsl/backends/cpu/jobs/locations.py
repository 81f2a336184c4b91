"""Where each tensor of a job lies, as the records from which the runner works out its address."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from nndsl.backends.cpu.codegen.abi import ABSOLUTE, EXTRA, WORKSPACE
from nndsl.backends.cpu.jobs.arena import Tables
from nndsl.backends.cpu.jobs.static_tables import StaticTables
from nndsl.passes.layout import Layout, layout_of
from nndsl.passes.primitives import CopyOut, StoreOut, Update
from nndsl.schedule.costs import Chunks
from nndsl.schedule.memory import Memory
from nndsl.tensor.leaves import Extent, Input, Iota, Variable
from nndsl.tensor.program import Extents, Tensor


class Location(NamedTuple):
    """In bytes, but for the layout."""

    space: int
    offset: int
    layout: Layout
    time: int = 0
    batch: int = 0
    chunk: int = 0
    thread: int = 0
    ring: int | None = None


@dataclass
class Locations:
    """`spaces` numbers the caller's arrays. `regions` gives the offset of the shared and of the first local memory."""

    memory: Memory
    extents: Extents
    chunks: Chunks
    lanes: int
    dtype: np.dtype[Any]
    variables: Mapping[str, int]
    spaces: Mapping[Tensor, int]
    regions: Mapping[str, int]
    thread_stride: int
    tables: Tables
    static: StaticTables
    _found: dict[Tensor, Location] = field(default_factory=dict)

    def of(self, tensor: Tensor) -> Location:
        if tensor not in self._found:
            self._found[tensor] = self._find(tensor)
        return self._found[tensor]

    def _find(self, tensor: Tensor) -> Location:
        item, layout, (steps, batch) = self.dtype.itemsize, layout_of(tensor, self.lanes), self.extents
        if place := self.memory.places.get(tensor):
            space, start = (EXTRA, 0) if place.region == "state" else (WORKSPACE, self.regions[place.region])
            strides = place.time * item, place.example * item, place.chunk * item
            thread = self.thread_stride if place.region == "local" else 0
            return Location(space, start + place.offset * item, layout, *strides, thread, place.ring)
        match tensor.primitive:
            case Variable(name=name) | Update(name=name):
                return Location(ABSOLUTE, self.variables[name], layout)
            case Input() | CopyOut() | StoreOut():
                time = layout.size * item * tensor.type.time
                example = (time * steps or layout.size * item) * tensor.type.batch
                return Location(self.spaces[tensor], 0, layout, time, example, example * self.chunks.rows)
            case Iota(axis="time"):
                return Location(ABSOLUTE, self.tables.array(np.arange(steps, dtype=self.dtype)), layout, time=item)
            case Iota():
                numbers = self.tables.array(np.arange(batch, dtype=self.dtype))
                return Location(ABSOLUTE, numbers, layout, batch=item, chunk=item * self.chunks.rows)
            case Extent() as extent:
                return Location(ABSOLUTE, self.tables.array(extent.evaluate(self.extents).astype(self.dtype)), layout)
        return Location(ABSOLUTE, self.static.of(tensor), layout)
