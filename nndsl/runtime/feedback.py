"""The two ways in which `generate` feeds forecasts back, whose programs `lower/generation.py` describes.

Each `run`s over a batch that has room for all steps, of which the first `length` are the prime, and yields the steps
that it has made, by input. A call takes about `at_once` steps at most, since Ctrl-C is seen only between calls.
"""

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np

from nndsl.lower import generation
from nndsl.lower.forward import Mode
from nndsl.lower.randomness import at_step
from nndsl.lower.variables import WeightLayout
from nndsl.runtime.engine import CompiledProgram, Engine, lowered
from nndsl.runtime.inputs.batch import Batch
from nndsl.tensor.program import Array, Extents

LEAST_PREFILL_STEPS = 256  # in one call, so that reading the weights is a small part of it

Names = frozenset[str]
Steps = dict[str, Array]


class ClosedLoop:
    def __init__(
        self, engine: Engine, layout: WeightLayout, mode: Mode, given: Names, cuts: Names, at_once: int
    ) -> None:
        step, self.context, _ = lowered(generation.closed_loop, layout, mode, given, cuts)
        self.programs = [step]
        self._step = engine.loaded(step, streaming=True)
        self._at_once = at_once

    def run(self, whole: Batch, length: int, seeds: Mapping[str, float], fixed: Mapping[str, Any]) -> Iterator[Steps]:
        steps, rows = whole.extents
        state = _state(self._step, Extents(self._at_once, rows), steps)
        for clock in range(0, steps, self._at_once):
            stop = min(steps, clock + self._at_once)
            piece = Batch(Extents(stop - clock, rows), _between(whole.arrays, clock, stop))
            results = self._step.run(piece, {**at_step(seeds, clock), **fixed}, state, clock)
            if stop >= length:
                made = zip(self._step.program.outputs, results, strict=True)
                yield {name: array[:, max(0, length - clock) :] for name, array in made}


class OpenLoop:
    def __init__(
        self, engine: Engine, layout: WeightLayout, mode: Mode, given: Names, cuts: Names, at_once: int
    ) -> None:
        self.context, body, head = lowered(generation.open_loop, layout, mode, given)
        sampler = lowered(generation.sampler, layout, given, cuts)
        # A greedy call takes a seed too, as it does in a closed loop, so that later calls draw the same in both.
        self.programs = [body, head, lowered(generation.sampler, layout, given, frozenset())]
        self._body = body and engine.loaded(body, streaming=True)
        self._stateless = engine.loaded(head), engine.loaded(sampler)
        self._ahead = {x.name: output.ahead for x, output in generation.predictors_of(layout.graph, given)}
        self._dtype = engine.backend.dtype
        self._at_once = max(at_once, LEAST_PREFILL_STEPS)

    def run(self, whole: Batch, length: int, seeds: Mapping[str, float], fixed: Mapping[str, Any]) -> Iterator[Steps]:
        """Writes each forecast into the batch, at the step that it foresees. The last step is never run."""
        steps, rows = whole.extents
        state = self._body and _state(self._body, Extents(min(length, self._at_once), rows), steps)
        first_wanted = length - max(self._ahead.values())
        # Each step's weights push the interpreter out of the caches, so all that can be is done beforehand.
        given = {name: np.array(x, self._dtype) for name, x in {**fixed, **at_step(seeds, 0)}.items()}
        one_step = Extents(1, rows)

        def run(compiled: CompiledProgram, values: Steps, extents: Extents, clock: int, state: Any = None) -> None:
            for name, number in at_step(seeds, clock).items():
                given[name][()] = number
            inputs = [values[name] if name in values else given[name] for name in compiled.program.inputs]
            results = compiled.executable.run(inputs, extents, state, clock if state else 0)
            values.update(zip(compiled.program.outputs, results, strict=True))

        clock = 0
        for stop in chain(range(self._at_once, length, self._at_once), range(length, max(steps, length + 1))):
            values = _between(whole.arrays, clock, stop)
            if self._body:
                run(self._body, values, Extents(stop - clock, rows), clock, state)
            for step in range(max(clock, first_wanted), stop):
                now = values if stop == clock + 1 else _between(values, step - clock, step - clock + 1)
                for compiled in self._stateless:
                    run(compiled, now, one_step, step)
                for name, ahead in self._ahead.items():
                    if length <= step + ahead < steps:
                        whole.arrays[name][:, step + ahead : step + ahead + 1] = now[name]
            clock = stop
            if stop >= length:
                yield {name: whole.arrays[name][:, stop : stop + 1].copy() for name in self._ahead}


def _state(compiled: CompiledProgram, extents: Extents, steps: int) -> Any:
    """With room for all steps, so that a lack of memory shows at once."""
    state = compiled.executable.new_state()
    if extents.batch:
        compiled.executable.reserve(state, extents, steps)
    return state


def _between(arrays: Steps, start: int, stop: int) -> Steps:
    return {name: np.ascontiguousarray(array[:, start:stop]) for name, array in arrays.items()}
