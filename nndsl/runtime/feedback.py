"""The two ways in which `generate` feeds forecasts back, whose programs `lower/generation.py` describes.

Each `run`s over a batch that has room for all steps, of which the first `length` are the prime, and yields the steps
that it has made, by input. A call takes about `at_once` steps at most, since Ctrl-C is seen only between calls.
"""

from collections.abc import Iterator, Mapping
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
            made = _results(self._step, piece, {**at_step(seeds, clock), **fixed}, state, clock)
            if stop >= length:
                yield {name: array[:, max(0, length - clock) :] for name, array in made.items()}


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
        self._at_once = max(at_once, LEAST_PREFILL_STEPS)

    def run(self, whole: Batch, length: int, seeds: Mapping[str, float], fixed: Mapping[str, Any]) -> Iterator[Steps]:
        """Writes each forecast into the batch, at the step that it foresees. The last step is never run."""
        steps, rows = whole.extents
        state = self._body and _state(self._body, Extents(min(length, self._at_once), rows), steps)
        first_wanted = length - max(self._ahead.values())
        clock = 0
        for stop in (*range(self._at_once, length, self._at_once), *range(length, max(steps, length + 1))):
            values = _between(whole.arrays, clock, stop)
            if self._body:
                scalars = {**at_step(seeds, clock), **fixed}
                values |= _results(self._body, Batch(Extents(stop - clock, rows), values), scalars, state, clock)
            for step in range(max(clock, first_wanted), stop):
                now = Batch(Extents(1, rows), _between(values, step - clock, step - clock + 1))
                scalars = {**at_step(seeds, step), **fixed}
                for program in self._stateless:
                    now.arrays.update(_results(program, now, scalars))
                for name, ahead in self._ahead.items():
                    if length <= step + ahead < steps:
                        whole.arrays[name][:, step + ahead : step + ahead + 1] = now.arrays[name]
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


def _results(compiled: CompiledProgram, batch: Batch, scalars: Mapping[str, Any], *stream: Any) -> Steps:
    return dict(zip(compiled.program.outputs, compiled.run(batch, scalars, *stream), strict=True))
