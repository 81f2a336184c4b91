"""How an event-driven network is scheduled. It runs for many steps, so no population is stored for each of them."""

from collections.abc import Iterable

from nndsl.passes.event_primitives import EventProduct
from nndsl.passes.layout import divide_up
from nndsl.schedule.plan import Stage
from nndsl.tensor.program import Tensor

LEAST_POPULATION = 64
"""Narrower values, such as a population's rate or the keys of its draws, are worked out for all steps at once."""
BAND_UNITS = 2048
"""The sums of two such bands take 16 kB, and so stay in L1 while events add to them."""
PAIRS_IN_A_RUN = 8
"""Of one source in one band, on average. Bands grow to keep them, or a step's cost would grow with events x bands."""


def populations(tensors: Iterable[Tensor]) -> set[Tensor]:
    """The tensors that have steps and are wide, or that read one of those. They all join one scan."""
    timed = [x for x in tensors if x.type.time and x.operands]
    return {x for x in timed if any(y.type.time and y.type.size >= LEAST_POPULATION for y in (x, *x.operands))}


def band_count(stage: Stage) -> int:
    """Into how many bands a stage cuts its targets: a power of two. 0 if it has no `EventProduct`."""
    products = [x.primitive.pairs for x in stage.sums if isinstance(x.primitive, EventProduct)]
    if not products:
        return 0
    runs = sum(len(pairs.starts) for pairs in products)
    most = max(2, sum(pairs.count for pairs in products) // (runs * PAIRS_IN_A_RUN))
    return min(1 << (divide_up(stage.type.channels, BAND_UNITS) - 1).bit_length(), 1 << most.bit_length() - 1)
