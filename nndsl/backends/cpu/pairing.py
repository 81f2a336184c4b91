"""The kernel that scores steps against their bands, and sums over those bands with the scores' exponentials.

It goes through a band in stretches whose scores stay in the first cache, and rescales its sums whenever a stretch
brings a higher score. A block is of one example: many steps of one head or, in a scan, one step of many heads.
"""

import operator
from functools import partial

import numpy as np

from nndsl.backends.cpu import functions
from nndsl.backends.cpu.bands import TARGET, history_of
from nndsl.backends.cpu.blocks import Work
from nndsl.backends.cpu.emitter import Value, Variable
from nndsl.backends.cpu.many_steps import ManySteps
from nndsl.backends.cpu.one_step import OneStep
from nndsl.backends.cpu.pairs import CENTRE, OTHER, OWN, SECOND_OTHER, SECOND_OWN, SHIFT, VALUES, Form

MASS, OF_VALUES, OF_QUERIES = VALUES + 1, CENTRE + 1, CENTRE + 2
"""The further tensors of a joint stage follow the operands of its first: see `sharing_scores`."""


def pairing(work: Work, in_scan: bool, operands: int, transposed: bool, is_joint: bool) -> None:
    """`LogMass`, `SoftAverage` or `SoftSum`: each takes the operands of the one before, and more."""

    def sweep(form: Form) -> None:
        if operands >= SHIFT:
            _soft_sum(form, operands, transposed)
        elif operands == VALUES:
            _softmax(form, has_values=True, mass=MASS if is_joint else None)
        else:
            _softmax(form, has_values=False, mass=TARGET)

    if in_scan:
        with work.emit.range(work.block.columns) as head:
            sweep(OneStep(work, head))
    elif is_joint and operands == CENTRE:
        _three_gradients(ManySteps(work))
    else:
        sweep(ManySteps(work))


def _softmax(form: Form, has_values: bool, mass: int | None) -> None:
    """The average of the values, if there are any. `mass` numbers the operand that gets the logarithm of the mass."""
    emit, strands = form.emit, range(form.strands)
    keys, values = history_of(form.work, OTHER), history_of(form.work, VALUES) if has_values else None
    form.prepare(OWN, "own")
    if values:
        form.clear("sums")
    lowest = float(np.finfo(f"f{form.item_bytes}").min)
    peaks, masses = ([Variable(emit.real_vector(start)) for _ in strands] for start in (lowest, 0))
    with form.stretches() as (first, count):
        form.score("own", keys, first, count, "scores")
        earlier, kept = [peak.value for peak in peaks], []
        with form.entries(count) as (entry, offset):
            for n, peak in enumerate(peaks):
                score = form.visible(first + offset, n).where(form.load("scores", entry, n), lowest)
                peak.value = score.at_least(peak.value)
        for n, peak in enumerate(peaks):
            peak.value = form.across(peak.value, Value.at_least)
            kept.append(functions.decay(earlier[n] - peak.value))
            masses[n].value *= kept[n]
        with form.entries(count) as (entry, offset):
            for n, peak in enumerate(peaks):
                weight = functions.decay(form.load("scores", entry, n) - peak.value)
                weight = form.visible(first + offset, n).where(weight, 0)
                form.place("scores", entry, n).store(weight)
                masses[n].value += weight
        if values:
            form.accumulate(values, first, count, kept)
    totals = [form.across(total.value, operator.add) for total in masses]
    if values:
        scales = [1 / total for total in totals]
        form.deliver(form.details.width, lambda entry, n: form.load("sums", entry, n) * scales[n])
    if mass is not None:
        logs = [peak.value + functions.apply("log", total) for peak, total in zip(peaks, totals, strict=True)]
        form.deliver(emit.constant(1), lambda _, n: logs[n], mass)


def _soft_sum(form: Form, operands: int, transposed: bool) -> None:
    weights = _Weights(form, operands, transposed)
    form.clear("sums")
    with form.stretches() as (first, count):
        weights.work_out(first, count)
        form.accumulate(weights.far[VALUES], first, count, weights.kept)
    form.deliver(form.details.width, partial(form.load, "sums"))


def _three_gradients(form: ManySteps) -> None:
    """The own steps are the keys. Each block adds to all the queries that see it, so an example's go in order."""
    weights = _Weights(form, CENTRE, transposed=True)
    form.clear("sums", "second_sums")
    with form.emit.when(form.first.equals(0)):
        form.clear_others(history_of(form.work, OF_QUERIES))
    with form.stretches() as (first, count):
        weights.work_out(first, count, keeps_plain=True)
        form.accumulate(weights.far[VALUES], first, count, weights.kept)
        form.accumulate(weights.far[SECOND_OTHER], first, count, weights.kept, second=True)
        form.add_to_others(history_of(form.work, OF_QUERIES), first, count)
    form.deliver(form.details.width, partial(form.load, "sums"))
    form.deliver(form.details.width, partial(form.load, "second_sums"), OF_VALUES)


class _Weights:
    """Those of a `SoftSum`. Its shift is given, so its sums are `kept` whole from stretch to stretch."""

    def __init__(self, form: Form, operands: int, transposed: bool) -> None:
        self.form, self.has_second = form, operands == CENTRE
        self.kept = [form.emit.real_vector(1)] * form.strands
        self.far = {number: history_of(form.work, number) for number in range(OTHER, operands + 1)}
        self.numbers = (SHIFT, CENTRE) if self.has_second else (SHIFT,)
        self.own = {} if transposed else {number: form.own_numbers(number) for number in self.numbers}
        form.prepare(OWN, "own")
        if self.has_second:
            form.prepare(SECOND_OWN, "second_own")

    def work_out(self, first: Value, count: Value, keeps_plain: bool = False) -> None:
        """They replace a stretch's scores. If it `keeps_plain`, those that lack their factor replace the second."""
        form = self.form
        form.score("own", self.far[OTHER], first, count, "scores")
        if self.has_second:
            form.score("second_own", self.far[SECOND_OTHER], first, count, "second_scores")
        with form.entries(count) as (entry, offset):
            step = first + offset
            given = self.own or {x: [form.other_numbers(self.far[x], step)] * form.strands for x in self.numbers}
            for n in range(form.strands):
                weight = functions.decay(form.load("scores", entry, n) - given[SHIFT][n])
                if self.has_second:
                    factor = form.load("second_scores", entry, n) - given[CENTRE][n]
                    if keeps_plain:
                        form.place("second_scores", entry, n).store(form.visible(step, n).where(weight, 0))
                    weight *= factor
                form.place("scores", entry, n).store(form.visible(step, n).where(weight, 0))
