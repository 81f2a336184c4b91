"""Counter-based random numbers: a hash of seed, name and position, so the same on any target and thread count."""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from nndsl.lower.axes import CLOCK, DRAW_CLOCK, TimeAxis
from nndsl.tensor.elementwise import HASH_RANGE
from nndsl.tensor.leaves import Input, Iota
from nndsl.tensor.program import SCALAR, Tensor, Type

SEED = "#seed"


def key_hash(*key: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(key).encode(), digest_size=16).digest(), "big")


def generator(*key: object) -> np.random.Generator:
    return np.random.default_rng(key_hash(*key))


def at_step(seeds: Mapping[str, float], clock: int) -> dict[str, float]:
    """A stream's seeds and clocks. Before float32 would round the clock, the draws restart from 0 with a new seed."""
    era, step = divmod(clock, HASH_RANGE)
    return {name: (seed + era) % HASH_RANGE for name, seed in seeds.items()} | {CLOCK: clock, DRAW_CLOCK: step}


@dataclass
class RandomStream:
    """The draws of one layer, as tensors of `type`. Each is independent of the others."""

    time_axis: TimeAxis
    name: str
    type: Type
    made: int = 0

    def uniform(self) -> Tensor:
        """Strictly between 0 and 1, and exact in float32."""
        build = self.time_axis.build
        self.made += 1
        key = build.apply(Input(SEED, SCALAR)).map("hash", key_hash(self.name, self.made) % HASH_RANGE)
        key = key.map("hash", build.apply(Iota("batch")))
        if self.type.time:
            key = key.map("hash", self.time_axis.counted_from(DRAW_CLOCK))
        return (key.map("hash", build.numbering(self.type.positions, self.type.channels)) + 0.5) * (1 / HASH_RANGE)

    def normal(self) -> Tensor:
        """The Box-Muller transform."""
        return (self.uniform().map("log") * -2.0).map("sqrt") * (self.uniform() * math.tau).map("cos")

    def gumbel(self) -> Tensor:
        return -(-self.uniform().map("log")).map("log")
