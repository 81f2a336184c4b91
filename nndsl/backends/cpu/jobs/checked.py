"""The checked build, `NNDSL_CHECKED=1`: tags a job's objects, and reports a kernel that strays outside one."""

from collections.abc import Callable, Sequence
from copy import copy
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from nndsl.backends.cpu.codegen import bounds
from nndsl.backends.cpu.codegen.records import address
from nndsl.backends.cpu.jobs.image import IMAGE, Address, ImageWriter, Symbol
from nndsl.backends.cpu.kernels.runner import ABSOLUTE, WORKSPACE
from nndsl.backends.cpu.target import Target
from nndsl.backends.forks import COMPILING
from nndsl.errors import ZooError
from nndsl.tensor.program import Array, Tensor

_jobs: WeakValueDictionary[int, "CheckedWriter"] = WeakValueDictionary()


class OutOfBounds(AssertionError):
    """A fault of the compiler's, and so no `ZooError`."""


class CheckedWriter(ImageWriter):
    """Gives each object a tag. The first tags are the spaces' own numbers, which the runner puts on their addresses."""

    objects: Array  # once loaded

    def __init__(self, target: Target, space_count: int, threads: int) -> None:
        super().__init__()
        self._padding = target.vector_bytes
        self._threads = threads
        self._objects: list[tuple[Address, int, int]] = []  # the start, the size, and how far loads may go beyond
        self._tagged: dict[object, Address] = {}
        self.names: list[object] = [f"the array of space {number}" for number in range(space_count)]

    def bounded(self, name: object, start: Address, size: int, is_padded: bool = False, stride: int = 0) -> Address:
        if (key := (start, size, stride)) not in self._tagged:
            copies = self._threads if stride else 1
            if len(self.names) + copies > bounds.FIRST_ON_STACK:
                raise ZooError("this network is too large for the checked build", hint="unset NNDSL_CHECKED")
            space = start.region if isinstance(start.region, int) else ABSOLUTE
            self._tagged[key] = start.plus(bounds.tagged(0, len(self.names) - space))
            self.names += [name] * copies
            self._objects += [(start.plus(n * stride), size, self._padding * is_padded) for n in range(copies)]
        return self._tagged[key]

    def thread_stride(self, stride: int) -> int:
        """Each thread's copy has the next tag."""
        return stride and bounds.tagged(stride, 1)

    def loaded(self, job: int, image: int, address_of: Callable[[Symbol], int]) -> object:
        def located(region: Any, offset: int) -> tuple[int, int]:
            if isinstance(region, int):
                return region, offset
            return ABSOLUTE, offset + (image if region is IMAGE else address_of(region))

        linked = _jobs[job] = copy(self)
        linked.objects = np.array([(*located(*start), size, padding) for start, size, padding in self._objects])
        return linked


def checking(run_job: Callable[..., object]) -> Callable[..., None]:
    """There is one table of bounds, so jobs take turns."""
    table = bounds.bounds_table()

    def run(job: int, repeats: int, clock: int, queue: int, *arrays: Array) -> None:
        whole_arrays = [(space, 0, given.nbytes, 0) for space, given in enumerate(arrays, WORKSPACE)]
        space, offset, size, padding = np.concatenate([whole_arrays, _jobs[job].objects]).T
        start = np.array([0, *map(address, arrays)])[space] + offset
        mask = np.full_like(start, bounds.ADDRESS_MASK)
        rows = np.stack(bounds.Bounds(mask, start, start + size, start + size + padding), 1)
        with COMPILING:
            table[WORKSPACE : WORKSPACE + len(rows)] = rows
            table[bounds.FAULT] = 0
            run_job(job, repeats, clock, queue, *arrays)
            if (fault := bounds.Fault(*table[bounds.FAULT].tolist())).size:
                raise OutOfBounds(_described(fault, _jobs[job].names))

    return run


def _described(fault: bounds.Fault, names: Sequence[object]) -> str:
    tag = (fault.address >> bounds.ADDRESS_BITS) % bounds.TAGS
    name = names[tag] if tag < len(names) else "the stack"
    name = f"a tensor made by {name.primitive}" if isinstance(name, Tensor) else name
    mask, start, end, _ = bounds.bounds_table()[tag].tolist()
    action = f"{'store' if fault.is_store else 'load'} of {fault.size} bytes"
    return f"a {action} at byte {(fault.address & mask) - start:,} of {name}, which has {end - start:,}"
