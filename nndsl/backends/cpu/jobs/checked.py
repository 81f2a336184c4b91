"""The checked build, `NNDSL_CHECKED=1`: says where a job's regions lie, and reports a kernel that left one."""

from collections.abc import Callable, Sequence
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from nndsl.backends.cpu.codegen import abi
from nndsl.backends.cpu.codegen.abi import ABSOLUTE, WORKSPACE
from nndsl.backends.cpu.codegen.bounds import (
    ADDRESS_BITS,
    ADDRESS_MASK,
    FIRST_ON_STACK,
    REGIONS,
    Fault,
    in_region,
    regions,
)
from nndsl.backends.cpu.jobs.arena import Tables, address
from nndsl.backends.cpu.jobs.locations import Location, Locations
from nndsl.backends.cpu.target import Target
from nndsl.backends.forks import COMPILING
from nndsl.errors import ZooError
from nndsl.tensor.program import Array, Tensor

_jobs: WeakValueDictionary[int, "CheckedTables"] = WeakValueDictionary()


class OutOfBounds(AssertionError):
    """A fault of the compiler's, and so no `ZooError`."""


class Stretch(NamedTuple):
    """Loads may go `slack` bytes past its end: the last lanes of a vector, which reach no result."""

    space: int
    offset: int
    size: int
    slack: int


class CheckedTables(Tables):
    """Gives each table a region, with one of `numbers`."""

    def __init__(self, target: Target, numbers: range, threads: int) -> None:
        super().__init__()
        self.numbers, self.threads, self.slack = numbers, threads, target.vector_bytes
        self.stretches: list[Stretch] = []
        self.names: list[object] = []
        self.static: CheckedTables | None = None

    def bounded(self, name: object, first: Stretch, stride: int = 0, copies: int = 1) -> int:
        """Its offset, with what turns the number of its space into its own. Each thread's copy has the next."""
        if len(self.names) + copies > len(self.numbers):
            raise ZooError("this network is too large for the checked build", hint="unset NNDSL_CHECKED")
        number = self.numbers[len(self.names)]
        self.names += [name] * copies
        self.stretches += [first._replace(offset=first.offset + copy * stride) for copy in range(copies)]
        return int(in_region(first.offset, number - first.space))

    def zeros(self, size: int) -> int:
        return self.bounded("the zeros", Stretch(ABSOLUTE, super().zeros(size), size, self.slack))

    def array(self, values: Array) -> int:
        return self.bounded("a table", Stretch(ABSOLUTE, super().array(values), values.nbytes, 0))

    def words(self, words: Sequence[int]) -> int:
        return self.bounded("a record", Stretch(ABSOLUTE, super().words(words), len(words) * 8, 0))

    def job(self, job: abi.JobRecord, static: Tables) -> int:
        slots = Stretch(WORKSPACE, job.threads_offset, job.scratch_offset, 0)
        scratch = Stretch(WORKSPACE, slots.offset + slots.size, job.thread_stride - slots.size, 0)
        first = self.bounded("the slots", slots, job.thread_stride, self.threads)
        second = self.bounded("the scratch", scratch, job.thread_stride, self.threads)
        job = job._replace(
            threads_offset=first, scratch_offset=second - first, thread_stride=in_region(job.thread_stride, 1)
        )
        assert isinstance(static, CheckedTables)
        _jobs[found := self.words(job)], self.static = self, static
        return found


def tables_for(target: Target, space_count: int | None = None, threads: int = 1) -> Tables:
    """For a job that has so many spaces, whose numbers are those of their regions; or else for patterns."""
    if not target.checked:
        return Tables()
    middle = FIRST_ON_STACK * 3 // 4
    return CheckedTables(target, range(space_count, middle) if space_count else range(middle, FIRST_ON_STACK), threads)


class CheckedLocations(Locations):
    tables: CheckedTables

    def _find(self, tensor: Tensor) -> Location:
        location, place = super()._find(tensor), self.memory.places.get(tensor)
        if not place and (location.space != ABSOLUTE or location.offset > ADDRESS_MASK):
            return location  # a caller's array, or a table
        size = (place.size if place else location.layout.size) * self.dtype.itemsize
        stretch, copies = (
            Stretch(location.space, location.offset, size, self.tables.slack),
            self.tables.threads if location.thread else 1,
        )
        offset = self.tables.bounded(f"a tensor made by {tensor.primitive}", stretch, location.thread, copies)
        return location._replace(offset=offset, thread=location.thread and in_region(location.thread, 1))


def checking(run_job: Callable[..., object]) -> Callable[..., None]:
    """There is one table of regions, so jobs take turns."""
    table = regions()

    def run(job: int, repeats: int, clock: int, queue: int, *arrays: Array) -> None:
        own = _jobs[job]
        ledgers = [own, own.static] if own.static else [own]
        starts = np.array([0, *map(address, arrays)])
        with COMPILING:
            _enter(WORKSPACE, starts, [Stretch(n, 0, array.nbytes, 0) for n, array in enumerate(arrays, WORKSPACE)])
            for ledger in ledgers:
                _enter(ledger.numbers.start, starts, ledger.stretches)
            table[REGIONS] = 0
            run_job(job, repeats, clock, queue, *arrays)
            if (fault := Fault(*table[REGIONS].tolist())).size:
                raise OutOfBounds(_described(fault, ledgers))

    return run


def _enter(first: int, starts: Array, stretches: Sequence[Stretch]) -> None:
    space, offset, size, slack = np.array(stretches, np.int64).reshape(-1, len(Stretch._fields)).T
    start = starts[space] + offset
    rows = np.stack([np.full_like(start, ADDRESS_MASK), start, start + size, start + size + slack], 1)
    regions()[first : first + len(rows)] = rows


def _described(fault: Fault, ledgers: Sequence[CheckedTables]) -> str:
    number = (fault.address >> ADDRESS_BITS) % REGIONS
    names = {n: name for ledger in ledgers for n, name in zip(ledger.numbers, ledger.names, strict=False)}
    name = names.get(number, "the stack" if number > FIRST_ON_STACK else f"the array of space {number}")
    mask, start, end, _ = regions()[number].tolist()
    action = f"{'store' if fault.is_store else 'load'} of {fault.size} bytes"
    return f"a {action} at byte {(fault.address & mask) - start:,} of {name}, which has {end - start:,}"
