"""Runs a network one step, or a few, at a time."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nndsl.errors import ZooError
from nndsl.graph.validation import check_causal
from nndsl.lower import streaming
from nndsl.lower.randomness import at_step
from nndsl.lower.variables import WeightLayout
from nndsl.runtime.context import Context, given_by_input, streamed_data, streamed_inputs
from nndsl.runtime.engine import CompiledProgram, lowered, memoized, whole_number
from nndsl.runtime.fast_path import FastPath, cache_key, fast_path_for
from nndsl.runtime.fetches import fetches_for_stream
from nndsl.runtime.inputs.batch import Batch, check_shape, check_steps, open_sizes
from nndsl.runtime.state import ModelState
from nndsl.runtime.stream_state import Rings, StreamState
from nndsl.tensor.program import Array, Extents

BLOCK_SIZES = 1024
"""So many lengths of a call keep their fast path. An audio host may ask for any up to its buffer's."""
NO_DATA = "no data"
"""Stands for the shape of the input in the key of a fast path, where a network runs with none."""


class Stream:
    """Keeps a network's state between calls, until `reset`. One stream serves one thread.

    A copy goes on from the same state, apart from the original. `copy.copy` shares the model; a deep copy and a pickle
    bring their own.
    """

    def __init__(
        self, model: ModelState, read: str | Sequence[str] | None, given: object = None, lengths: object = None
    ) -> None:
        engine = model.engine
        graph = engine.graph
        if not graph.sequential:
            raise ZooError("this network has no time, so there is nothing to stream", hint="call it: `model(x)`")
        check_causal(graph)
        self._engine = engine
        self._weights = engine.weights
        self._scaling = model.preparation.scaling
        self._fetches = fetches_for_stream(graph, read)
        self._arguments = model, read
        if isinstance(given, Context):
            self._context = given
        else:
            known, lengths = given_by_input(graph, model.preparation, given, lengths)
            if streamed := [name for name in known if name not in graph.context]:
                raise ZooError(f"`{streamed[0]}` runs on the stream's own clock", hint="pass it to `step` or `run`")
            self._context = Context.of(engine, model.preparation, known, lengths)
        self.reset()

    def __reduce__(self) -> tuple[object, ...]:
        arguments = *self._arguments, self._context
        if self._compiled is None:
            return Stream, arguments, (dict(self._state.starts),)
        state = self._running().executable.saved_state(self._memory)
        place = self._shapes, self._one_step.batch, self._clock, self._seeds, self._constants
        return Stream, arguments, (dict(self._state.starts), *place, state)

    def __setstate__(self, saved: tuple[Any, ...]) -> None:
        self._state.starts.update(saved[0])
        if saved[1:]:
            shapes, rows, self._clock, self._seeds, self._constants, state = saved[1:]
            self._memory = self._compile(shapes, rows).executable.restored_state(state, self._one_step)

    @property
    def state(self) -> StreamState:
        """What the next step will read through `@` and delayed arrows, by `layer.value`. It can be set."""
        return self._state

    def reset(self) -> None:
        """Goes back to before the first step. The next may have another batch size, unless `given` has fixed that."""
        self._clock = 0
        self._compiled: CompiledProgram | None = None
        self._fast_steps: dict[Hashable, Any] = {}
        self._fast_runs: dict[Hashable, Any] = {}
        self._state: StreamState = StreamState(self._remembered, self._rings)

    def step(self, x: object = None) -> Any:
        """Takes and gives arrays of (batch, ...). It takes none if no input is on its clock."""
        key = x.shape if type(x) is np.ndarray else NO_DATA if x is None else cache_key(x)
        if (fast_path := self._fast_steps.get(key)) and self._layout is self._weights.layout:
            results = fast_path(x, None, self._scaling, self._clock)
            if results is not None:
                self._clock += 1
                return results
        data = streamed_data(self._engine.graph, x, "a stream takes data")
        try:
            results = self.run({name: np.expand_dims(array, min(1, array.ndim)) for name, array in data.items()})
        except ZooError:
            self._check_step(data)
            raise
        if key is not None:
            memoized(self._fast_steps, key, lambda: self._fast_path(self._one_step, is_step=True))
        return {name: array[:, 0] for name, array in results.items()} if self._fetches.as_dict else results[:, 0]

    def run(self, x: object = None, *, steps: int | None = None) -> Any:
        """Takes and gives arrays of (batch, time, ...). With no input on its clock, it runs so many `steps`, or one."""
        key = None if steps is not None else x.shape if type(x) is np.ndarray else cache_key(x)
        if x is None and type(steps) is int:
            key = NO_DATA, steps
        fast_path, length = self._fast_runs.get(key) or (None, 0)
        if fast_path and self._layout is self._weights.layout:
            results = fast_path(x, None, self._scaling, self._clock)
            if results is not None:
                self._clock += length
                return results
        engine = self._engine
        data = streamed_data(engine.graph, x, "a stream takes data")
        layout, batch = engine.prepare(data, {}, None, self._scaling, self._clock)
        if not data:
            check_steps(steps := whole_number(1 if steps is None else steps, "steps", 1))
            batch = Batch(Extents(steps, self._context.batch.extents.batch if self._context.batch else 1))
        elif steps is not None:
            raise ZooError("`steps` is for a stream that takes no data", hint="leave it out")
        if self._compiled is None:
            self._begin(open_sizes(engine.graph, data) | self._context.shapes, batch.extents.batch)
        same_sizes = all(layout.graph.layers[name].shape == self._sized.graph.layers[name].shape for name in data)
        if not same_sizes or batch.extents.batch != self._one_step.batch:
            message = f"this stream began with a batch of {self._one_step.batch}, and must go on with the same sizes"
            raise ZooError(message, hint="call `reset()` to begin again")
        batch.arrays |= self._constants
        results = self._running().run(batch, at_step(self._seeds, self._clock), self._memory, self._clock)
        self._clock += batch.extents.steps
        if key is not None:
            memoized(self._fast_runs, key, lambda: (self._fast_path(batch.extents), batch.extents.steps), BLOCK_SIZES)
        batch.steps |= self._context.batch.steps if self._context.batch else {}
        return self._fetches.delivered(results, self._scaling, batch)

    def _fast_path(self, extents: Extents, is_step: bool = False) -> FastPath | None:
        seeds = self._seeds
        arguments = self._running(), self._sized.graph, extents, self._fetches, lambda: seeds
        return fast_path_for(*arguments, self._memory, self._constants, is_step)

    def _begin(self, shapes: dict[str, tuple[int, ...]], rows: int) -> None:
        """Works out the inputs that are the same at every step: the context, and any state that was set."""
        engine = self._engine
        layout = engine.sized(shapes)
        starts = self._state.start_inputs(self._lowered(layout, False).states, rows, engine.backend.dtype)
        programs = self._lowered(layout)
        self._seeds = engine.fresh_seeds(programs.step, programs.context)
        self._constants = self._context.inputs(engine, programs.context, self._seeds, rows) | starts
        self._memory = self._compile(shapes, rows).executable.new_state()

    def _lowered(self, layout: WeightLayout, with_starts: bool = True) -> streaming.StreamPrograms:
        starts = self._state.start_steps(self._lowered(layout, False).states) if with_starts else frozenset()
        return lowered(streaming.stream, layout, replace(self._context.mode, starts=starts), self._fetches.values)

    def _compile(self, shapes: dict[str, tuple[int, ...]], rows: int) -> CompiledProgram:
        self._shapes = shapes
        self._sized = self._engine.sized(shapes)
        self._programs = self._lowered(self._sized)
        self._one_step = Extents(1, rows)
        self._layout = self._weights.layout
        self._compiled = self._engine.loaded(self._programs.step, streaming=True)
        return self._compiled

    def _remembered(self) -> streaming.States | None:
        """None while a `?` size waits for the first step."""
        if self._compiled:
            return self._programs.states
        if any(None in (layer.shape or ()) for layer in streamed_inputs(self._engine.graph)):
            return None
        return self._lowered(self._engine.sized(self._context.shapes), False).states

    def _rings(self) -> Rings | None:
        return Rings(self._running(), self._memory, self._one_step, self._clock) if self._compiled else None

    def _check_step(self, data: Mapping[str, Array]) -> None:
        """Reports a wrong shape as the caller sees it: with no time axis."""
        try:
            for name, array in data.items():
                check_shape(replace(self._engine.graph.layers[name], per_step=False), array)
        except ZooError as error:
            raise error from None

    def _running(self) -> CompiledProgram:
        assert self._compiled
        if self._layout is not self._weights.layout:
            raise ZooError("a sparse weight was given other pairs while this stream ran", hint="call `reset()`")
        return self._compiled
