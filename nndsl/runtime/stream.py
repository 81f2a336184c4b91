"""Runs a network one step, or a few, at a time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nndsl.errors import ZooError
from nndsl.lower import programs
from nndsl.lower.forward import Mode
from nndsl.lower.timeline import CLOCK
from nndsl.runtime.batches import data_of
from nndsl.runtime.engine import Compiled, Engine
from nndsl.runtime.preparation import Scaling
from nndsl.runtime.reading import reading
from nndsl.tensor.program import Array, Extents


class Stream:
    """Keeps a network's state between calls, until `reset`. One stream serves one thread."""

    def __init__(self, engine: Engine, scaling: Mapping[str, Scaling], read: str | Sequence[str] | None) -> None:
        if not engine.graph.sequential:
            raise ZooError("this network has no time, so there is nothing to stream", hint="call it: `model(x)`")
        programs.check_causal(engine.graph)
        self._engine, self._scaling = engine, scaling
        self._reading = reading(engine.graph, [layer.name for layer in engine.graph.inputs], read)
        self.reset()

    def reset(self) -> None:
        """Goes back to before the first step. The next may have another batch size."""
        self._clock = 0
        self._compiled: Compiled | None = None
        self._plain_shape: tuple[int, ...] | None = None

    def step(self, x: object) -> Any:
        """Takes and gives arrays of (batch, ...)."""
        if type(x) is np.ndarray and x.shape == self._plain_shape and x.dtype == self._dtype and x.flags.c_contiguous:
            return self._plain_step(x)
        data = data_of(self._engine.graph, x)
        results = self.run({name: np.expand_dims(array, min(1, array.ndim)) for name, array in data.items()})
        return {name: array[:, 0] for name, array in results.items()} if self._reading.as_dict else results[:, 0]

    def run(self, x: object) -> Any:
        """Takes and gives arrays of (batch, time, ...)."""
        engine, data = self._engine, data_of(self._engine.graph, x)
        if data.keys() != {layer.name for layer in engine.graph.inputs}:
            raise ZooError("a stream takes data for every input, and for no other layer")
        storage, batch = engine.prepare(data, {}, None, self._scaling)
        if self._compiled is None:
            self._compiled = engine.compiled(
                programs.inference, storage, Mode(streaming=True), self._reading.values, streaming=True
            )
            self._storage, self._one_step, self._dtype = storage, Extents(1, batch.extents.batch), engine.backend.dtype
            self._state = self._compiled.executable.new_state(batch.extents.batch)
            self._seeds = engine.fresh_seeds(self._compiled)
            (first, *others) = engine.graph.inputs
            is_plain = not (others or self._scaling or self._reading.as_dict) and first.cell.encoding == "numbers"
            if is_plain and list(self._compiled.program.inputs) == [first.name] and batch.extents.batch:
                self._plain_shape = (batch.extents.batch, *data[first.name].shape[2:])
        if storage.graph is not self._storage.graph or batch.extents.batch != self._one_step.batch:
            message = f"this stream began with a batch of {self._one_step.batch}, and must go on with the same sizes"
            raise ZooError(message, hint="call `reset()` to begin again")
        results = self._running().run(batch, self._seeds | {CLOCK: self._clock}, self._state, self._clock)
        self._clock += batch.extents.steps
        return self._reading.delivered(results, self._scaling)

    def _plain_step(self, x: Array) -> Array:
        (result,) = self._running().executable.run((x,), self._one_step, self._state, self._clock)
        self._clock += 1
        return result[:, 0]

    def _running(self) -> Compiled:
        assert self._compiled
        if self._storage.pairs is not self._engine.weights.storage.pairs:
            raise ZooError("a sparse weight was given other pairs while this stream ran", hint="call `reset()`")
        return self._compiled
