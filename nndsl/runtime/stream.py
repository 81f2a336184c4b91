"""Runs a network one step, or a few, at a time."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nndsl.errors import ZooError
from nndsl.graph.validation import check_causal
from nndsl.lower import programs
from nndsl.lower.forward import Mode
from nndsl.lower.randomness import at_step
from nndsl.lower.variables import WeightLayout
from nndsl.runtime.engine import CompiledProgram
from nndsl.runtime.fast_path import FastPath, cache_key, fast_path_for
from nndsl.runtime.fetches import fetches_for
from nndsl.runtime.inputs.batch import check_shape, data_for_inputs, data_of
from nndsl.runtime.state import ModelState
from nndsl.tensor.program import Array, Extents


class Stream:
    """Keeps a network's state between calls, until `reset`. One stream serves one thread.

    A copy goes on from the same state, apart from the original. `copy.copy` shares the model; a deep copy and a pickle
    bring their own.
    """

    def __init__(self, model: ModelState, read: str | Sequence[str] | None) -> None:
        engine = model.engine
        if not engine.graph.sequential:
            raise ZooError("this network has no time, so there is nothing to stream", hint="call it: `model(x)`")
        check_causal(engine.graph)
        self._engine = engine
        self._weights = engine.weights
        self._scaling = model.preparation.scaling
        self._fetches = fetches_for(engine.graph, [layer.name for layer in engine.graph.inputs], read)
        self._arguments = model, read
        self.reset()

    def __reduce__(self) -> tuple[object, ...]:
        if self._compiled is None:
            return Stream, self._arguments
        open_inputs = (layer.name for layer in self._engine.graph.inputs if None in (layer.shape or ()))
        shapes = {name: self._sized.graph.layers[name].sizes for name in open_inputs}
        state = self._running().executable.saved_state(self._state)
        return Stream, self._arguments, (shapes, self._one_step.batch, self._clock, self._seeds, state)

    def __setstate__(self, saved: tuple[Any, ...]) -> None:
        shapes, rows, self._clock, self._seeds, state = saved
        compiled = self._compile(self._engine.sized(shapes), rows)
        self._state = compiled.executable.restored_state(state, self._one_step)

    def reset(self) -> None:
        """Goes back to before the first step. The next may have another batch size."""
        self._clock = 0
        self._compiled: CompiledProgram | None = None
        self._fast_path: FastPath | None = None
        self._fast_key: Hashable = None

    def step(self, x: object) -> Any:
        """Takes and gives arrays of (batch, ...)."""
        key = x.shape if type(x) is np.ndarray else cache_key(x)
        if self._fast_path and key == self._fast_key and self._layout is self._weights.layout:
            results = self._fast_path(x, None, self._scaling, self._clock)
            if results is not None:
                self._clock += 1
                return results
        data = data_of(self._engine.graph, x)
        try:
            results = self.run({name: np.expand_dims(array, min(1, array.ndim)) for name, array in data.items()})
        except ZooError:
            self._check_step(data)
            raise
        if key is not None and key != self._fast_key:
            compiled = self._running()
            graph = self._sized.graph
            seeds = self._seeds
            self._fast_path = fast_path_for(compiled, graph, self._one_step, self._fetches, lambda: seeds, self._state)
            self._fast_key = key
        return {name: array[:, 0] for name, array in results.items()} if self._fetches.as_dict else results[:, 0]

    def run(self, x: object) -> Any:
        """Takes and gives arrays of (batch, time, ...)."""
        engine = self._engine
        data = data_for_inputs(engine.graph, x, "a stream takes data")
        layout, batch = engine.prepare(data, {}, None, self._scaling, self._clock)
        if self._compiled is None:
            compiled = self._compile(layout, batch.extents.batch)
            self._state = compiled.executable.new_state()
            self._seeds = engine.fresh_seeds(compiled)
        same_sizes = all(layout.graph.layers[name].shape == self._sized.graph.layers[name].shape for name in data)
        if not same_sizes or batch.extents.batch != self._one_step.batch:
            message = f"this stream began with a batch of {self._one_step.batch}, and must go on with the same sizes"
            raise ZooError(message, hint="call `reset()` to begin again")
        results = self._running().run(batch, at_step(self._seeds, self._clock), self._state, self._clock)
        self._clock += batch.extents.steps
        return self._fetches.delivered(results, self._scaling)

    def _compile(self, layout: WeightLayout, rows: int) -> CompiledProgram:
        mode = Mode(streaming=True)
        self._compiled = self._engine.compiled(programs.inference, layout, mode, self._fetches.values, streaming=True)
        self._sized = layout
        self._one_step = Extents(1, rows)
        self._layout = self._weights.layout
        return self._compiled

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
