"""Primitives in which each step draws on a band of other steps of its example.

Each is defined one step at a time, so it may stand in a scan or a stream. No tensor holds a value for each pair of
steps: time and memory grow with the band, and with the sequence, but memory never with both.
"""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from nndsl.tensor.contractions import Product
from nndsl.tensor.leaves import Constant, ConstantTable
from nndsl.tensor.program import Array, Extents, Primitive, Tensor, Type, require

UNLIMITED = 2**62


class Band(NamedTuple):
    """A step, and so many steps on each side of it."""

    before: int
    after: int

    @property
    def mirrored(self) -> "Band":
        return Band(self.after, self.before)

    def around(self, step: int, start: int, stop: int) -> range:
        return range(max(start, step - self.before), min(stop, step + self.after + 1))

    def __repr__(self) -> str:
        return f"{'' if self.before == UNLIMITED else -self.before}..{'' if self.after == UNLIMITED else self.after}"


@dataclass(frozen=True)
class TimeBanded(Primitive):
    band: Band

    @property
    def far(self) -> tuple[int, ...]:
        """Which operands it reads across the band. It reads the others at its own step."""
        raise NotImplementedError

    def at(self, step: int, others: Array, *operands: Array) -> Array:
        """One step. The far operands are given at the steps `others`."""
        raise NotImplementedError

    def evaluate(self, extents: Extents, *operands: Array) -> Array:
        found = []
        for step in range(extents.steps):
            others = self.band.around(step, 0, extents.steps)
            cuts = (
                x[others.start : others.stop] if index in self.far else x[min(step, len(x) - 1), None]
                for index, x in enumerate(operands)
            )
            found.append(self.at(step, np.array(others).reshape(-1, 1, 1, 1), *cuts))
        return np.concatenate(found)


@dataclass(frozen=True)
class Recall(TimeBanded):
    """The first operand, as many steps ago as the second says; zero if that is no step of the band.

    If `transposed`, the sum of the first operand over the steps that recall this one.
    """

    transposed: bool = False

    @property
    def far(self) -> tuple[int, ...]:
        return (0, 1) if self.transposed else (0,)

    def type(self, *operands: Type) -> Type:
        values, distances = operands
        require(values.time and distances == values.sized(1, 1), "it needs one distance for each step")
        require(0 in self.band, "it looks one way only")
        return values

    def at(self, step: int, others: Array, *operands: Array) -> Array:
        values, distances = operands
        chosen = distances == (others - step if self.transposed else step - others)
        return np.asarray(np.sum(np.where(chosen, values, 0), 0, keepdims=True))

    def gradient(self, result: Tensor, cotangent: Tensor, index: int) -> Tensor | None:
        opposite = Recall(self.band.mirrored, not self.transposed)
        return None if index else result.builder.apply(opposite, cotangent, result.operands[1])


@dataclass(frozen=True)
class FlashAttention(TimeBanded):
    """Scores each step against its band: for each head, the dot product of that head's share of the channels.

    The operands begin with the length of each example, the step's own vector and the others' vectors. A step past
    the length is in no band, and gives zero.

    If it `crosses` clocks, the length is that of the keys alone, and every query counts.
    """

    heads: int
    crosses: bool = field(default=False, kw_only=True, repr=False)

    @property
    def limits(self) -> tuple[bool, bool]:
        """Whether the length ends the own steps, and whether it ends the others."""
        return not self.crosses, True

    def type(self, *operands: Type) -> Type:
        length, own, *others = operands
        require(not length.time and length.size == 1, "it needs one length for each example")
        require(own.time and own.positions == 1 and own.channels % self.heads == 0, f"{own} has no {self.heads} heads")
        require(all(x in (own, own.sized(channels=self.heads)) for x in others), "the operands do not fit")
        return own

    def _scores(self, own: Array, others: Array) -> Array:
        return np.asarray((own * others).reshape(*others.shape[:3], self.heads, -1).sum(4))

    def _logsumexp(self, others: Array, length: Array, scores: Array) -> Array:
        scores = np.where(others < length, scores, -np.inf)
        peak = scores.max(0, keepdims=True)
        return np.asarray(peak + np.log(np.exp(scores - peak).sum(0, keepdims=True)))

    def _total(self, step: int, others: Array, length: Array, weights: Array, values: Array) -> Array:
        terms = np.repeat(weights, values.shape[3] // self.heads, 3) * values
        own_end, others_end = (length if is_limited else np.inf for is_limited in self.limits)
        return np.asarray(np.sum(np.where((others < others_end) & (step < own_end), terms, 0), 0, keepdims=True))


class LogSumExp(FlashAttention):
    """For each head, the logarithm of the sum of the exponentials of its scores."""

    far = (2,)

    def type(self, *operands: Type) -> Type:
        return super().type(*operands).sized(channels=self.heads)

    def at(self, step: int, others: Array, *operands: Array) -> Array:
        length, queries, keys = operands
        return np.where((step < length) | self.crosses, self._logsumexp(others, length, self._scores(queries, keys)), 0)


class AttentionForward(FlashAttention):
    """The average of a fourth operand over the band, weighted by the softmax of the scores."""

    far = (2, 3)

    def at(self, step: int, others: Array, *operands: Array) -> Array:
        length, queries, keys, values = operands
        scores = self._scores(queries, keys)
        return self._total(step, others, length, np.exp(scores - self._logsumexp(others, length, scores)), values)

    def gradient(self, result: Tensor, cotangent: Tensor, index: int) -> Tensor | None:
        length, queries, keys, values = result.operands
        build = result.builder
        shift = build.apply(LogSumExp(self.band, self.heads, crosses=self.crosses), length, queries, keys)
        onward = AttentionBackward(self.band, self.heads, False, crosses=self.crosses)
        back = AttentionBackward(self.band.mirrored, self.heads, True, crosses=self.crosses)
        if index == 3:
            return build.apply(back, length, keys, queries, cotangent, shift)
        by_head = build.apply(_by_head(self.heads, result.type.channels))
        centre = build.apply(Product(), cotangent * result, by_head)
        if index == 2:
            return build.apply(back, length, keys, queries, queries, shift, values, cotangent, centre)
        return build.apply(onward, length, queries, keys, keys, shift, cotangent, values, centre) if index else None


@dataclass(frozen=True)
class AttentionBackward(FlashAttention):
    """The sum of a fourth operand over the band, weighted by `exp(score - shift)`. A fifth gives each head's shift.

    Three more operands are a second pair of vectors and a centre, and multiply each weight by `score - centre`.
    Shift and centre are the step's own or, if `transposed`, the other step's.
    """

    transposed: bool

    @property
    def limits(self) -> tuple[bool, bool]:
        return (True, not self.crosses) if self.transposed else super().limits

    @property
    def far(self) -> tuple[int, ...]:
        return (2, 3, 4, 6, 7) if self.transposed else (2, 3, 6)

    def at(self, step: int, others: Array, *operands: Array) -> Array:
        length, own, other, values, shift, *second = operands
        weights = np.exp(self._scores(own, other) - shift)
        if second:
            weights = weights * (self._scores(second[0], second[1]) - second[2])
        return self._total(step, others, length, weights, values)


@lru_cache(64)
def _by_head(heads: int, channels: int) -> Constant:
    """The same one each time, so that the gradients of the queries and of the keys share their centre."""
    return Constant(ConstantTable(np.repeat(np.eye(heads), channels // heads, 0)))


def far_operands(tensor: Tensor) -> list[Tensor]:
    far = tensor.primitive.far if isinstance(tensor.primitive, TimeBanded) else ()
    return [operand for index, operand in enumerate(tensor.operands) if index in far]
