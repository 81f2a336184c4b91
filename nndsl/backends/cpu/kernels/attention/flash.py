"""Flash attention (Dao et al., 2022): no score is ever stored for more than a stretch of keys.

The forward pass is the online softmax: it rescales its sums whenever a stretch brings a higher score. The backward pass
works the scores out again from each query's logsumexp. `prefill.py` and `decode.py` give two layouts of the same loops.
"""

import operator
from functools import partial

import numpy as np

from nndsl.backends.cpu.codegen import functions
from nndsl.backends.cpu.codegen.blocks import KernelCall
from nndsl.backends.cpu.codegen.emitter import Value, Variable
from nndsl.backends.cpu.kernels.attention.decode import Decode
from nndsl.backends.cpu.kernels.attention.layout import (
    CENTRE,
    OTHER,
    OWN,
    SECOND_OTHER,
    SECOND_OWN,
    SHIFT,
    VALUES,
    AttentionLayout,
)
from nndsl.backends.cpu.kernels.attention.prefill import Prefill
from nndsl.backends.cpu.kernels.history import TARGET, history_of

MASS, OF_VALUES, OF_QUERIES = VALUES + 1, CENTRE + 1, CENTRE + 2
"""The further tensors of a joint stage follow the operands of its first: see `fuse_attention`."""


def flash_attention(work: KernelCall, in_scan: bool, operands: int, transposed: bool, is_joint: bool) -> None:
    """`LogSumExp`, `AttentionForward` or `AttentionBackward`: each takes the operands of the one before, and more."""

    def sweep(layout: AttentionLayout) -> None:
        if operands >= SHIFT:
            _soft_sum(layout, operands, transposed)
        elif operands == VALUES:
            _softmax(layout, has_values=True, mass=MASS if is_joint else None)
        else:
            _softmax(layout, has_values=False, mass=TARGET)

    if in_scan:
        with work.emit.range(work.block.columns) as head:
            sweep(Decode(work, head))
    elif is_joint and operands == CENTRE:
        _three_gradients(Prefill(work))
    else:
        sweep(Prefill(work))


def _softmax(layout: AttentionLayout, has_values: bool, mass: int | None) -> None:
    """The average of the values, if there are any. `mass` numbers the operand that gets the logarithm of the mass."""
    emit, strands = layout.emit, range(layout.strands)
    keys, values = history_of(layout.work, OTHER), history_of(layout.work, VALUES) if has_values else None
    layout.prepare(OWN, "own")
    if values:
        layout.clear("sums")
    lowest = float(np.finfo(f"f{layout.item_bytes}").min)
    peaks, masses = ([Variable(emit.real_vector(start)) for _ in strands] for start in (lowest, 0))
    with layout.stretches() as (first, count):
        layout.score("own", keys, first, count, "scores")
        earlier, kept = [peak.value for peak in peaks], []
        with layout.entries(count) as (entry, offset):
            for n, peak in enumerate(peaks):
                score = layout.visible(first + offset, n).where(layout.load("scores", entry, n), lowest)
                peak.value = score.at_least(peak.value)
        for n, peak in enumerate(peaks):
            peak.value = layout.across(peak.value, Value.at_least)
            kept.append(functions.decay(earlier[n] - peak.value))
            masses[n].value *= kept[n]
        with layout.entries(count) as (entry, offset):
            for n, peak in enumerate(peaks):
                weight = functions.decay(layout.load("scores", entry, n) - peak.value)
                weight = layout.visible(first + offset, n).where(weight, 0)
                layout.place("scores", entry, n).store(weight)
                masses[n].value += weight
        if values:
            layout.accumulate(values, first, count, kept)
    totals = [layout.across(total.value, operator.add) for total in masses]
    if values:
        scales = [1 / total for total in totals]
        layout.deliver(layout.details.width, lambda entry, n: layout.load("sums", entry, n) * scales[n])
    if mass is not None:
        logs = [peak.value + functions.apply("log", total) for peak, total in zip(peaks, totals, strict=True)]
        layout.deliver(emit.constant(1), lambda _, n: logs[n], mass)


def _soft_sum(layout: AttentionLayout, operands: int, transposed: bool) -> None:
    weights = _Weights(layout, operands, transposed)
    layout.clear("sums")
    with layout.stretches() as (first, count):
        weights.evaluate(first, count)
        layout.accumulate(weights.far[VALUES], first, count, weights.kept)
    layout.deliver(layout.details.width, partial(layout.load, "sums"))


def _three_gradients(layout: Prefill) -> None:
    """The own steps are the keys. Each block adds to all the queries that see it, so an example's go in order."""
    weights = _Weights(layout, CENTRE, transposed=True)
    layout.clear("sums", "second_sums")
    with layout.emit.when(layout.first.equals(0)):
        layout.clear_others(history_of(layout.work, OF_QUERIES))
    with layout.stretches() as (first, count):
        weights.evaluate(first, count, keeps_plain=True)
        layout.accumulate(weights.far[VALUES], first, count, weights.kept)
        layout.accumulate(weights.far[SECOND_OTHER], first, count, weights.kept, second=True)
        layout.add_to_others(history_of(layout.work, OF_QUERIES), first, count)
    layout.deliver(layout.details.width, partial(layout.load, "sums"))
    layout.deliver(layout.details.width, partial(layout.load, "second_sums"), OF_VALUES)


class _Weights:
    """Those of a `AttentionBackward`. Its shift is given, so its sums are `kept` whole from stretch to stretch."""

    def __init__(self, layout: AttentionLayout, operands: int, transposed: bool) -> None:
        self.layout, self.has_second = layout, operands == CENTRE
        self.kept = [layout.emit.real_vector(1)] * layout.strands
        self.far = {number: history_of(layout.work, number) for number in range(OTHER, operands + 1)}
        self.numbers = (SHIFT, CENTRE) if self.has_second else (SHIFT,)
        self.own = {} if transposed else {number: layout.own_numbers(number) for number in self.numbers}
        layout.prepare(OWN, "own")
        if self.has_second:
            layout.prepare(SECOND_OWN, "second_own")

    def evaluate(self, first: Value, count: Value, keeps_plain: bool = False) -> None:
        """They replace a stretch's scores. If it `keeps_plain`, those that lack their factor replace the second."""
        layout = self.layout
        layout.score("own", self.far[OTHER], first, count, "scores")
        if self.has_second:
            layout.score("second_own", self.far[SECOND_OTHER], first, count, "second_scores")
        with layout.entries(count) as (entry, offset):
            step = first + offset
            given = self.own or {x: [layout.other_numbers(self.far[x], step)] * layout.strands for x in self.numbers}
            for n in range(layout.strands):
                weight = functions.decay(layout.load("scores", entry, n) - given[SHIFT][n])
                if self.has_second:
                    factor = layout.load("second_scores", entry, n) - given[CENTRE][n]
                    if keeps_plain:
                        layout.place("second_scores", entry, n).store(layout.visible(step, n).where(weight, 0))
                    weight *= factor
                layout.place("scores", entry, n).store(layout.visible(step, n).where(weight, 0))
