"""Event-driven simulation: a sparse product of spikes costs in proportion to the pairs of those that fired.

So does the update of a plastic weight, where its equations change nothing between spikes. A delay that only such
products read keeps lists of events in place of whole rows, so that many distinct delays cost little more than one.
"""

from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np

from nndsl.passes.event_primitives import UPDATE_PARTS, EventProduct, ListEvents, MergeEvents, PairsBySource
from nndsl.passes.plasticity import PlasticWeight, Users, as_plastic_sum, as_plastic_weight
from nndsl.passes.spikes import spiking_tensors
from nndsl.tensor.builder import Builder, in_one_row
from nndsl.tensor.contractions import Product, SparseProduct
from nndsl.tensor.leaves import Input
from nndsl.tensor.movement import Delay, Stack
from nndsl.tensor.program import Array, Program, Tensor, users_of
from nndsl.tensor.reductions import SUM_OF_STEPS, Final
from nndsl.tensor.rewriting import copied_program, copies

FEWEST_PAIRS = 2**14
"""Of a network's products of spikes together. Smaller networks tend to fire often, and cost little in any case."""
FEWEST_PLASTIC_PAIRS = 2**12
"""Of one weight. An update of all pairs costs several times what a product does."""
WIDEST_READ_OUT = 64
"""From four vectors on, the zero-skipping GEMM serves a dense product of spikes."""
MOST_SOURCES = 2**24
"""A list holds its units' numbers in float32."""


def drive_by_events(program: Program) -> Program:
    """It leaves backpropagation alone: a surrogate gradient passes where there was no spike."""
    if any(x.is_derivative for x in program.tensors) or not any(map(_may_have_events, program.tensors)):
        return program
    users = users_of(program.tensors)
    results = {*(output.tensor for output in program.outputs.values()), *program.updates.values()}
    spiking = spiking_tensors(program)
    sparse = (x for x in program.tensors if isinstance(x.primitive, SparseProduct))
    products = {x for x in sparse if x.operands[0] in spiking and _may_have_events(x)}
    plastic = _plastic_weights(program, users, results)
    if not plastic and sum(np.count_nonzero(_index_of(x) >= 0) for x in products) < FEWEST_PAIRS:
        return program
    products |= {x for x in filter(_is_read_out, program.tensors) if x.operands[0] in spiking}
    stacks = {x for x in program.tensors if isinstance(x.primitive, Stack) and products >= {*users[x]}}
    delays = (x for x in program.tensors if isinstance(x.primitive, Delay) and x not in results)
    listed = {x for x in delays if all(y in stacks or y in products for y in users[x])}
    types = {x: ListEvents(x.type.size).type(x.type) for x in listed}
    types |= {each.delay: each.delay.type.sized(channels=each.update.pairs.count + UPDATE_PARTS) for each in plastic}
    owner = {x: each for each in plastic for x in (*each.replaced, each.summed.total)}
    build = Builder()

    @cache
    def by_source(pairs: PairsBySource, weights: Tensor) -> Tensor:
        return build.take(weights, pairs.places[None])

    @cache
    def as_row(x: Tensor) -> Tensor:
        return in_one_row(x) if x.type.positions > 1 else x

    def lists(rows: Sequence[Tensor], new: Mapping[Tensor, Tensor]) -> list[Tensor]:
        return [new[x] if x in listed else build.apply(ListEvents(x.type.size), as_row(new[x])) for x in rows]

    def rule(_: Builder, x: Tensor, new: Mapping[Tensor, Tensor]) -> Tensor | None:
        if x in products:
            source, weights = x.operands
            rows = source.operands if source in stacks else [source]
            listing = ListEvents(rows[0].type.size)
            events, *others = lists(rows, new)
            if others:
                events = build.apply(listing := MergeEvents(source.type.size, listing), events, *others)
            pairs = _pairs_of(x, len(rows))
            return build.apply(EventProduct(pairs, listing), by_source(pairs, new[weights]), events)
        if weight := owner.get(x):
            pairs = weight.update.pairs
            is_first, stored, own = (new[y] for y in weight.summed.weights.operands)
            before = is_first, by_source(pairs, stored), own
            if x is weight.summed.total:
                product = EventProduct(pairs, ListEvents(weight.summed.source.type.size))
                return build.apply(product, *before, *lists([weight.summed.source], new))
            if x is weight.delay.operands[0]:
                return build.apply(
                    weight.update, *before, *(as_row(new[y]) for y in weight.leaves), *lists(weight.gates, new)
                )
        if weight or x in stacks:
            return new[x.operands[0]]  # nothing reads it any more
        if isinstance(x.primitive, Final) and (weight := owner.get(x.operands[0])) and x.operands[0] in weight.replaced:
            return build.take(build.apply(Final(), new[x.operands[0]]), weight.update.pairs.inverse[None])
        if x.primitive == SUM_OF_STEPS and x.operands[0] in spiking:
            return _counted(new[x.operands[0]])
        return None

    new = copies(build, program, rule, types)
    for delay in listed:
        new[delay].operands = (build.apply(ListEvents(delay.type.size), *new[delay].operands),)
    return copied_program(build, program, new)


def _may_have_events(tensor: Tensor) -> bool:
    if isinstance(tensor.primitive, SparseProduct):
        return tensor.type.time and tensor.operands[0].type.size <= MOST_SOURCES
    return isinstance(tensor.primitive, Delay) and tensor.type.size >= FEWEST_PLASTIC_PAIRS


def _is_read_out(tensor: Tensor) -> bool:
    """Whether it is a dense product that is too narrow to fill a GEMM's tiles, or to gain by skipping zeros there."""
    if type(tensor.primitive) is not Product or tensor.type.positions > 1:
        return False
    return tensor.type.size < WIDEST_READ_OUT < tensor.operands[0].type.size <= MOST_SOURCES


def _plastic_weights(program: Program, users: Users, results: set[Tensor]) -> list[PlasticWeight]:
    """Here an input is taken for spikes too: if it is not, the update of all pairs would not have been much faster."""
    spiking = spiking_tensors(program, [x for x in program.tensors if isinstance(x.primitive, Input) and x.type.time])
    found = []
    for summed in filter(None, map(as_plastic_sum, program.tensors)):
        source = summed.source.type
        fits = summed.index.size >= FEWEST_PLASTIC_PAIRS and 1 < source.size <= MOST_SOURCES
        if fits and summed.source in spiking:
            found.append(as_plastic_weight(summed, _by_source(summed.index, source.size), users, spiking, results))
    return list(filter(None, found))


def _index_of(product: Tensor) -> Array:
    """In ELLPACK form, which for a dense product has every source in each column."""
    if isinstance(product.primitive, SparseProduct):
        return product.primitive.index.values
    return np.arange(product.operands[0].type.size)[:, None].repeat(product.type.size, 1)


def _pairs_of(product: Tensor, interleaved: int) -> PairsBySource:
    """Those of a product, whose source is so many rows that `MergeEvents` will interleave."""
    sources = product.operands[0].type.size
    index = _index_of(product)
    if interleaved > 1:
        index = np.append(np.arange(sources, dtype=np.int32).reshape(-1, interleaved).T, np.int32(-1))[index]
    return _by_source(index, sources)


def _by_source(index: Array, sources: int) -> PairsBySource:
    """From ELLPACK to CSC, by SciPy's counting sort."""
    from scipy.sparse import csr_array

    depth, targets = index.shape
    exists = index.T >= 0
    places = np.arange(index.size, dtype=np.int32).reshape(depth, targets).T[exists]
    starts = np.append(0, np.cumsum(exists.sum(1))).astype(np.int32)
    turned = csr_array((places, index.T[exists].astype(np.int32, copy=False), starts), (targets, sources)).tocsc()
    return PairsBySource(turned.indptr, turned.indices, turned.data, (depth, targets))


def _counted(spikes: Tensor) -> Tensor:
    """Their sum over time, as a running total, so that no step of them need be kept."""
    earlier = spikes.builder.delay_of_later(1, spikes.type)
    earlier.operands = (earlier + spikes,)
    return spikes.builder.apply(Final(), *earlier.operands)
