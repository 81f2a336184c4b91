"""`stream.state`: the past that a stream's next step will read, by the name of each value."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from nndsl.backends.base import delays_of
from nndsl.errors import ZooError, counted, unknown
from nndsl.lower.remembered import Remembered, start_name
from nndsl.lower.streaming import States
from nndsl.runtime.engine import CompiledProgram
from nndsl.runtime.inputs.batch import as_input, numeric
from nndsl.tensor.program import Array, Extents


class Rings(NamedTuple):
    """The ring buffers of a stream that has run `clock` steps."""

    compiled: CompiledProgram
    memory: Any
    extents: Extents
    clock: int

    def read(self, state: Remembered) -> Array:
        """As (rows, steps, units), for the steps that have run."""
        if not self.extents.batch:
            return np.zeros((0, min(state.steps, self.clock), len(state.places)), self.compiled.dtype)
        return self.compiled.executable.past(*self._place(state))[..., state.places].swapaxes(0, 1)

    def write(self, state: Remembered, values: Array) -> None:
        past = np.zeros((state.steps, len(values), state.delay.type.size), self.compiled.dtype)
        past[..., state.places] = values[:, -state.steps :].swapaxes(0, 1)
        if past.size:
            self.compiled.executable.set_past(*self._place(state), past)

    def _place(self, state: Remembered) -> tuple[Any, int, Extents, int]:
        return self.memory, delays_of(self.compiled.program).index(state.delay), self.extents, self.clock


class StreamState(Mapping[str, Array]):
    """Each value is (batch, ...), as `read=` gives it; or (batch, steps, ...), oldest first, for a longer delay.

    Reading gives a copy. Before the first step it holds only what was set: the `starts`.
    """

    def __init__(self, remembered: Callable[[], States | None], rings: Callable[[], Rings | None]) -> None:
        self.starts: dict[str, Array] = {}
        self._remembered = remembered
        self._rings = rings

    def __iter__(self) -> Iterator[str]:
        return iter((self._remembered() or ()) if self._rings() else self.starts)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __contains__(self, name: object) -> bool:
        return name in list(self)

    def __repr__(self) -> str:
        return f"<StreamState of {list(self)}>"

    def __getitem__(self, name: str) -> Array:
        if name not in self:
            raise KeyError(name)
        if not (rings := self._rings()):
            return self.starts[name].copy()
        state = _longest(self._remembered() or {}, name)
        found = rings.read(state)
        if (early := state.steps - found.shape[1]) and state.has_start and name not in self.starts:
            raise _too_early(state, "read")
        before = np.zeros((len(found), state.steps, found.shape[2]), found.dtype)
        if early and name in self.starts:
            before[:] = self.starts[name].reshape(before.shape)
        whole = np.concatenate([before[:, state.steps - early :], found], 1)
        return whole.reshape(_shape(state, len(found)))

    def __setitem__(self, name: str, values: object) -> None:
        array = numeric(values, f"the state `{name}`")
        states = self._remembered()
        rings = self._rings()
        if states is not None:
            _check(_longest(states, name), array, rings.extents.batch if rings else len(np.atleast_1d(array)))
        if not (rings and states):
            self.starts[name] = array.copy()
            return
        longest = _longest(states, name)
        if rings.clock < longest.steps:
            raise _too_early(longest, "set")
        for state in states[name]:
            rings.write(state, array.reshape(len(array), longest.steps, len(state.places)))

    def update(self, values: Mapping[str, object]) -> None:
        for name, array in dict(values).items():
            self[name] = array

    def start_steps(self, states: States) -> frozenset[tuple[str, int]]:
        """As in `Mode.starts`."""
        return frozenset((name, _longest(states, name).steps) for name in self.starts)

    def start_inputs(self, states: States, rows: int, dtype: np.dtype[Any]) -> dict[str, Array]:
        for name, array in self.starts.items():
            _check(_longest(states, name), array, rows)
        return {start_name(name): as_input(name, array, dtype, None) for name, array in self.starts.items()}


def _longest(states: States, name: str) -> Remembered:
    if name not in states:
        raise unknown("state", name, states)
    return max(states[name], key=lambda state: (state.steps, state.has_start))


def _shape(state: Remembered, rows: int) -> tuple[int, ...]:
    return rows, *[state.steps] * (state.steps > 1), *state.sizes


def _check(state: Remembered, array: Array, rows: int) -> None:
    if array.shape != _shape(state, rows):
        raise ZooError(f"the state `{state.name}` must have the shape {_shape(state, rows)}, not {array.shape}")


def _too_early(state: Remembered, verb: str) -> ZooError:
    message = f"`{state.name}` reaches {counted(state.steps, 'step')} back, and fewer have run, so it cannot be {verb}"
    return ZooError(message, hint="set it before the first step, or run more steps first")
