"""The scans of a stream that runs blocks of steps.

What later steps read is kept in a ring buffer, which only a scan can address. So each ring joins one scan with its
readers. All the rest, such as a read-out, runs for a whole block at once, as it does in a call on whole sequences.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import cache

import networkx as nx

from nndsl.passes.primitives import RingCopy
from nndsl.schedule.plan import Plan, Step, is_computed, is_elementwise
from nndsl.tensor.bands import FlashAttention, TimeBanded, far_operands
from nndsl.tensor.builder import Builder
from nndsl.tensor.movement import Delay, Take
from nndsl.tensor.program import Program, Tensor, reachable
from nndsl.tensor.rewriting import copies
from nndsl.tensor.scans import Scan
from nndsl.tensor.views import view_of

LEAST_PREFILL = 8
"""Fewer steps would leave most lanes of attention's prefill kernel idle, and so go one by one."""
LEAST_STEPS_AHEAD = 64
"""Prefill writes a whole block before attending, so a KV cache has spare slots: this many, or its window if more."""


def steps_ahead(tensor: Tensor) -> int:
    return tensor.primitive.ahead if isinstance(tensor.primitive, RingCopy) else 0


def rings_read_by(tensor: Tensor) -> list[Tensor]:
    """The tensors whose earlier steps it reads."""
    views = map(view_of, tensor.operands if is_computed(tensor) else ())
    return [view.base for view in views if view.delay] + far_operands(tensor)


def with_ring_copies(program: Program, order: Iterable[Tensor | Scan], longest_block: int) -> Program:
    """A ring holds only a few steps. So where a whole block of a tensor is needed too, the ring is a copy of it.

    `order` has the scans of a call on whole sequences. The KV cache of an attention outside them gets room for a block.
    """
    readers = defaultdict(set)  # of each tensor's present step
    for user in filter(is_computed, program.tensors):
        for view in map(view_of, user.operands):
            readers[view.base].update([] if view.delay else [user])
    scan_of = {tensor: set(item.tensors) for item in order if isinstance(item, Scan) for tensor in item.tensors}
    ahead = {
        operand: min(longest_block, max(LEAST_STEPS_AHEAD, tensor.primitive.band.before))
        for tensor in program.tensors
        if isinstance(tensor.primitive, FlashAttention) and tensor not in scan_of and longest_block >= LEAST_PREFILL
        for operand in far_operands(tensor)
    }
    build = Builder()

    @cache
    def ring(tensor: Tensor, new: Tensor) -> Tensor:
        if readers[tensor] <= scan_of.get(tensor, set()):
            return new
        if isinstance(tensor.primitive, Take) and tensor not in ahead:  # it may be unpadded, as split-K has assumed
            return build.again(new, *new.operands)
        return build.apply(RingCopy(tensor.type, ahead.get(tensor, 0)), new)

    def rule(_: Builder, tensor: Tensor, new: Mapping[Tensor, Tensor]) -> Tensor:
        far = tensor.primitive.far if isinstance(tensor.primitive, TimeBanded) else ()
        operands = (ring(x, new[x]) if index in far else new[x] for index, x in enumerate(tensor.operands))
        return build.apply(tensor.primitive, *operands)

    new = copies(build, program, rule)
    for delay in (x for x in program.tensors if isinstance(x.primitive, Delay)):
        new[delay].operands = (ring(delay.operands[0], new[delay.operands[0]]),)
    outputs = {name: output._replace(tensor=new[output.tensor]) for name, output in program.outputs.items()}
    return replace(build.program(outputs), prologue=program.prologue)


def for_one_step(plan: Plan) -> Plan:
    """The same plan, with each attention as a scan of its own, which gets the kernel for decoding."""

    def stepwise(step: Step) -> Step:
        is_attention = isinstance(step.stages[0].tensors[0].primitive, FlashAttention)
        return replace(step, direction=1) if is_attention and not step.direction else step

    return replace(plan, phases=tuple(replace(x, steps=tuple(map(stepwise, x.steps))) for x in plan.phases))


def tie_rings(flow: nx.DiGraph, tensors: Collection[Tensor]) -> None:
    """Adds edges to the dataflow graph, so that each ring lies in one cycle with its readers and their epilogues.

    A KV cache with room for a block is filled by a scan of its own, and attention then takes the whole block at once.
    """
    cycle_of = nx.condensation(flow).graph["mapping"]
    ties = [(x, ring) for x in tensors for ring in rings_read_by(x) if cycle_of[x] != cycle_of[ring]]
    apart = [(x, ring) for x, ring in ties if steps_ahead(ring) and isinstance(x.primitive, FlashAttention)]
    ties = [tie for tie in ties if tie not in apart]
    flow.add_edges_from([*ties, *((ring, ring) for _, ring in apart)])
    # A reader's elementwise users join its scan too, and so stay its epilogue, unless they wait for something after it.
    for members in list(nx.strongly_connected_components(flow)) if ties else ():
        fused = {reader for reader, _ in ties if reader in members}
        after = reachable(fused, flow.successors) - members
        for tensor in filter(is_elementwise, tensors if fused else ()):
            sources = [x for x in tensor.operands if x in fused and x.type == tensor.type]
            if sources and after.isdisjoint(tensor.operands):
                flow.add_edge(tensor, sources[0])
                fused.add(tensor)
                after.discard(tensor)
