"""What the back ends that compile have in common."""

import os
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

import numpy as np

from nndsl.backends.base import Backend, Executable
from nndsl.errors import ZooError
from nndsl.tensor.movement import Delay
from nndsl.tensor.program import Array, Extents, Program, Tensor

LEAST_CAPACITY = 256
LARGEST_INDEX = 2**31 - 1


def as_indexes(values: Array) -> Array:
    if values.max(initial=0) > LARGEST_INDEX:
        raise ZooError("a layer or a weight is too large for compiled kernels, whose indexes have 32 bits")
    return values.astype(np.int32)


class Versioned(Protocol):
    version: int


@dataclass
class Prologue:
    """Runs a program's prologue, if the weights have changed since it last ran."""

    run: Callable[[], object]
    stores: Sequence[Versioned]
    version: int = -1
    locks: dict[int, threading.Lock] = field(default_factory=dict)
    """By process, since the child of a fork may inherit one that is held."""

    def __call__(self) -> None:
        version = 0
        for store in self.stores:
            version += store.version
        if version != self.version:
            # Kernels write some places twice, so a second run would spoil the first one's results while in use.
            with self.locks.setdefault(os.getpid(), threading.Lock()):
                if version > self.version:
                    self.run()
                    self.version = version


def with_prologue(
    backend: Backend, program: Program, stores: Sequence[Any], build: Callable[[Program, Sequence[Any]], Executable]
) -> tuple[Sequence[Any], Prologue | None]:
    """The stores that the program reads, with one more for the variables of its prologue, and what fills that."""
    if program.prologue is None:
        return stores, None
    extended = [*stores, backend.store({name: tensor.type for name, tensor in program.prologue.updates.items()})]
    return extended, Prologue(partial(build(program.prologue, extended).run, (), Extents(1, 1)), stores)


@dataclass
class State:
    """A stream's ring buffers, each from its offset on. Those that may grow have room for `capacity` steps."""

    memory: Any
    offsets: Sequence[int]
    capacity: int

    def check_layout(self, saved: "State", size: int) -> None:
        """Another processor, or another version, may lay the rings out differently. `size` is that of the memory."""
        if (list(self.offsets), self.capacity, size) != (list(saved.offsets), saved.capacity, saved.memory.nbytes):
            raise ZooError("this stream was saved by other kernels than those here", hint="run its steps again")


def pending_steps(delay: Tensor, clock: int) -> range:
    """The steps of its operand that a delay has still to deliver."""
    assert isinstance(delay.primitive, Delay)
    return range(max(0, clock - delay.primitive.steps), clock)


def capacity_for(steps: int, full_capacity: int) -> int:
    """Ring buffers grow by doubling."""
    return min(full_capacity, max(LEAST_CAPACITY, 1 << (steps - 1).bit_length()))
