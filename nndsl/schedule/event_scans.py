"""How an event-driven network is scheduled. It runs for many steps, so no population is stored for each of them."""

from collections.abc import Iterable

from nndsl.passes.event_primitives import SEGMENT_GRANULE, EventProduct, ListEvents
from nndsl.passes.layout import round_up
from nndsl.schedule.plan import Stage
from nndsl.tensor.program import Tensor

LEAST_POPULATION = 64
"""Narrower values, such as a population's rate or the keys of its draws, are worked out for all steps at once."""
SHORTEST_RUN = 24
"""Of one source's pairs in one band, on average. With fewer, a step's cost would grow with events times bands."""
LONGEST_RUN = 200
"""Half of that is still efficient, and gives threads more bands to share."""


def populations(tensors: Iterable[Tensor]) -> set[Tensor]:
    """The tensors that have steps and are wide, or that read one of those. They all join one scan."""
    timed = [x for x in tensors if x.type.time and x.operands]
    return {x for x in timed if any(y.type.time and y.type.size >= LEAST_POPULATION for y in (x, *x.operands))}


def band_units(stage: Stage) -> int:
    """The targets in each band of a stage; 0 if it has no `EventProduct`.

    A band is one segment of the list of its own events, unless runs would then be short, or are long enough to halve.
    """
    products = [x.primitive.pairs for x in stage.sums if isinstance(x.primitive, EventProduct)]
    if not products:
        return 0
    fan_out = sum(pairs.count for pairs in products) / sum(len(pairs.starts) for pairs in products)
    units = stage.type.channels
    band = ListEvents(units).segment_units
    while fan_out * band / units < SHORTEST_RUN and 2 * band < units:
        band *= 2
    while fan_out * band / units > LONGEST_RUN and band > SEGMENT_GRANULE:
        band = round_up(band // 2, SEGMENT_GRANULE)
    return band
