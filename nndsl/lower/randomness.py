"""Counter-based random numbers: a hash of seed, name and position, so the same on any target and thread count."""

import hashlib
import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from nndsl.lower.axes import CLOCK, DRAW_CLOCK, TimeAxis
from nndsl.tensor.builder import Builder, scalar_value
from nndsl.tensor.elementwise import HASH_RANGE
from nndsl.tensor.leaves import Input, Iota
from nndsl.tensor.program import SCALAR, Program, Tensor, Type
from nndsl.tensor.rewriting import rewritten

SEED = "#seed"
LARGEST_INVERTED_RATE = (
    10  # of a Poisson draw; above it, the asymptotic expansion is off by one in under 1 draw of 1,000
)
NEGLIGIBLE = 2.0**-25  # a probability that is finer than the uniform draws are


def key_hash(*key: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(key).encode(), digest_size=16).digest(), "big")


def generator(*key: object) -> np.random.Generator:
    return np.random.default_rng(key_hash(*key))


def at_step(seeds: Mapping[str, float], clock: int) -> dict[str, float]:
    """A stream's seeds and clocks. Before float32 would round the clock, the draws restart from 0 with a new seed."""
    era, step = divmod(clock, HASH_RANGE)
    return {name: (seed + era) % HASH_RANGE for name, seed in seeds.items()} | {CLOCK: clock, DRAW_CLOCK: step}


def with_row_offset(program: Program) -> Program:
    """The same program, whose draws number its rows from the input `DRAW_CLOCK` on: a batch can then run in parts."""

    def rule(build: Builder, tensor: Tensor, _: object) -> Tensor | None:
        is_row = tensor.primitive == Iota("batch")
        return build.apply(tensor.primitive) + build.apply(Input(DRAW_CLOCK, SCALAR)) if is_row else None

    return rewritten(program, rule)


@dataclass
class RandomStream:
    """The draws of one layer, as tensors of `type`, or with other `channels`. Each is independent of the others."""

    time_axis: TimeAxis
    name: str
    type: Type
    made: int = 0

    def uniform(self, channels: int | None = None) -> Tensor:
        """Strictly between 0 and 1, and exact in float32."""
        build = self.time_axis.build
        self.made += 1
        key = build.apply(Input(SEED, SCALAR)).map("hash", key_hash(self.name, self.made) % HASH_RANGE)
        key = key.map("hash", build.apply(Iota("batch")))
        if self.type.time:
            key = key.map("hash", self.time_axis.counted_from(DRAW_CLOCK))
        return (key.map("hash", build.numbering(*self.type.sized(channels=channels)[2:])) + 0.5) * (1 / HASH_RANGE)

    def normal(self, channels: int | None = None) -> Tensor:
        """The Box-Muller transform."""
        return (self.uniform(channels).map("log") * -2.0).map("sqrt") * (self.uniform(channels) * math.tau).map("cos")

    def poisson(self, rate: Tensor, channels: int) -> Tensor:
        """With no loop: a small rate inverts its distribution term by term, and a large one by Giles (2016)."""
        known = scalar_value(rate)
        rate = rate if known is not None else rate.map("stop_gradient")
        draw = self.uniform(channels)
        small = min(LARGEST_INVERTED_RATE, LARGEST_INVERTED_RATE if known is None else known)
        total = term = (-rate).map("exp")
        counted = draw * 0.0
        for count in itertools.count(1):
            if count > small and math.exp(-small) * small**count / math.factorial(count) < NEGLIGIBLE:
                break
            term = term * rate * (1 / count)
            counted += (term > NEGLIGIBLE) * (draw > total)  # rounding can keep the total below the draw for ever
            total += term
        w = self.normal(channels)
        square = w * w
        root = rate.map("sqrt")
        rest = (square * (square * (1 / 270) + 7 / 810) - 8 / 405) / rate - w * (square * (1 / 72) + 1 / 36) / root
        expansion = (rate + root * w + square * (1 / 6) + 1 / 3 + rest).map("floor").map("relu")
        return (rate < 0.0).where(math.nan, (rate < LARGEST_INVERTED_RATE).where(counted, expansion))

    def gumbel(self) -> Tensor:
        return -(-self.uniform().map("log")).map("log")


@dataclass
class InitialDraws(RandomStream):
    """Draws that are constants of the program."""

    rng: np.random.Generator = field(kw_only=True)

    def uniform(self, channels: int | None = None) -> Tensor:
        draws = self.rng.integers(HASH_RANGE, size=(self.type.positions, channels or 1))
        return self.time_axis.build.constant((draws + 0.5) / HASH_RANGE)
