"""Runs a network one step, or a few, at a time."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from nndsl.errors import ZooError
from nndsl.lower import programs
from nndsl.lower.forward import Mode
from nndsl.lower.randomness import at_step
from nndsl.lower.storage import Storage
from nndsl.runtime.batches import check_shape, data_for_inputs, data_of
from nndsl.runtime.engine import Compiled
from nndsl.runtime.reading import reading
from nndsl.runtime.shortcut import Shortcut, shortcut_for, signature
from nndsl.tensor.program import Array, Extents

if TYPE_CHECKING:
    from nndsl.runtime.model import Model


class Stream:
    """Keeps a network's state between calls, until `reset`. One stream serves one thread.

    A copy goes on from the same state, apart from the original. `copy.copy` shares the model; a deep copy and a pickle
    bring their own.
    """

    def __init__(self, model: Model, read: str | Sequence[str] | None) -> None:
        engine, scaling = model.engine, model.preparation.scaling
        if not engine.graph.sequential:
            raise ZooError("this network has no time, so there is nothing to stream", hint="call it: `model(x)`")
        programs.check_causal(engine.graph)
        self._engine, self._weights, self._scaling = engine, engine.weights, scaling
        self._reading = reading(engine.graph, [layer.name for layer in engine.graph.inputs], read)
        self._arguments = model, read
        self.reset()

    def __reduce__(self) -> tuple[object, ...]:
        if self._compiled is None:
            return Stream, self._arguments
        open_inputs = (layer.name for layer in self._engine.graph.inputs if None in (layer.shape or ()))
        shapes = {name: self._storage.graph.layers[name].sizes for name in open_inputs}
        state = self._running().executable.saved_state(self._state)
        return Stream, self._arguments, (shapes, self._one_step.batch, self._clock, self._seeds, state)

    def __setstate__(self, saved: tuple[Any, ...]) -> None:
        shapes, rows, self._clock, self._seeds, state = saved
        compiled = self._compile(self._engine.sized(shapes), rows)
        self._state = compiled.executable.restored_state(state, self._one_step)

    def reset(self) -> None:
        """Goes back to before the first step. The next may have another batch size."""
        self._clock = 0
        self._compiled: Compiled | None = None
        self._shortcut: Shortcut | None = None
        self._signature: Hashable = None

    def step(self, x: object) -> Any:
        """Takes and gives arrays of (batch, ...)."""
        key = x.shape if type(x) is np.ndarray else signature(x)
        if self._shortcut and key == self._signature and self._layout is self._weights.storage:
            results = self._shortcut(x, None, self._scaling, self._clock)
            if results is not None:
                self._clock += 1
                return results
        data = data_of(self._engine.graph, x)
        try:
            results = self.run({name: np.expand_dims(array, min(1, array.ndim)) for name, array in data.items()})
        except ZooError:
            self._check_step(data)
            raise
        if key is not None and key != self._signature:
            compiled, graph, seeds = self._running(), self._storage.graph, self._seeds
            self._shortcut = shortcut_for(compiled, graph, self._one_step, self._reading, lambda: seeds, self._state)
            self._signature = key
        return {name: array[:, 0] for name, array in results.items()} if self._reading.as_dict else results[:, 0]

    def run(self, x: object) -> Any:
        """Takes and gives arrays of (batch, time, ...)."""
        engine, data = self._engine, data_for_inputs(self._engine.graph, x, "a stream takes data")
        storage, batch = engine.prepare(data, {}, None, self._scaling, self._clock)
        if self._compiled is None:
            compiled = self._compile(storage, batch.extents.batch)
            self._state, self._seeds = compiled.executable.new_state(), engine.fresh_seeds(compiled)
        same_sizes = all(storage.graph.layers[name].shape == self._storage.graph.layers[name].shape for name in data)
        if not same_sizes or batch.extents.batch != self._one_step.batch:
            message = f"this stream began with a batch of {self._one_step.batch}, and must go on with the same sizes"
            raise ZooError(message, hint="call `reset()` to begin again")
        results = self._running().run(batch, at_step(self._seeds, self._clock), self._state, self._clock)
        self._clock += batch.extents.steps
        return self._reading.delivered(results, self._scaling)

    def _compile(self, storage: Storage, rows: int) -> Compiled:
        compiled = self._engine.compiled(
            programs.inference, storage, Mode(streaming=True), self._reading.values, streaming=True
        )
        self._compiled, self._storage, self._one_step = compiled, storage, Extents(1, rows)
        self._layout = self._weights.storage
        return compiled

    def _check_step(self, data: Mapping[str, Array]) -> None:
        """Reports a wrong shape as the caller sees it: with no time axis."""
        try:
            for name, array in data.items():
                check_shape(replace(self._engine.graph.layers[name], per_step=False), array)
        except ZooError as error:
            raise error from None

    def _running(self) -> Compiled:
        assert self._compiled
        if self._layout is not self._weights.storage:
            raise ZooError("a sparse weight was given other pairs while this stream ran", hint="call `reset()`")
        return self._compiled
