"""Operator fusion. Each tensor goes as late as possible, and joins the stage of its first user if it fits there.

So a cell's equations become the epilogue of the GEMMs that feed them, a gradient's factors land in the backward pass,
and an optimizer becomes the epilogue of the GEMM that gives the weight's gradient. Nothing is computed twice.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import networkx as nx

from nndsl.passes.event_primitives import EventProduct
from nndsl.passes.primitives import CopyOut, Restore, StoreOut, Update
from nndsl.schedule.plan import (
    Phase,
    Plan,
    Stage,
    Step,
    Streaming,
    goes_by_rows,
    inputs_of,
    is_computed,
    is_elementwise,
    needs_nest,
    stands_alone,
)
from nndsl.schedule.stream_scans import steps_ahead
from nndsl.schedule.wide_scans import with_wide_scans
from nndsl.tensor.contractions import Product
from nndsl.tensor.leaves import Variable
from nndsl.tensor.program import Program, Tensor, require
from nndsl.tensor.scans import Scan
from nndsl.tensor.views import view_of

Item = Tensor | Scan
Entry = TypeVar("Entry")
Key = TypeVar("Key", bound=Hashable)


class Use(NamedTuple):
    user: Tensor
    delayed: bool
    fusable: bool


Uses = Mapping[Tensor, list[Use]]


def make_plan(
    program: Program, streaming: Streaming | None = None, few_rows: bool = False, has_nests: bool = False
) -> Plan:
    """Plans a program that has been through the pass `legalize`.

    With `few_rows`, a scan's input GEMMs run before it, where the steps fill the tiles that rows cannot. A back end
    that `has_nests` runs each `Einsum` in a loop nest, and not as a sum with an epilogue. A stream needs
    `with_ring_copies` first, unless it is one scan.
    """
    order = with_wide_scans(program, streaming, has_nests)
    uses = _uses([tensor for item in order for tensor in _members(item)], has_nests)
    phases = _phases(_sunk_into_scans(order, uses, few_rows), uses)
    if _updates_race(phases[-1]):  # then every new value is worked out before any is written
        for found in uses.values():
            found[:] = [x._replace(fusable=False) if isinstance(x.user.primitive, Update) else x for x in found]
        phases = _phases(_sunk_into_scans(order, uses, few_rows), uses)
        require(not _updates_race(phases[-1]), "a variable is read while it is updated")
    return Plan(program, tuple(phases), streaming)


def _phases(items: list[Item], uses: Uses) -> list[Phase]:
    """Levels count from the end, and alternate between work on weights (even) and work by rows (odd)."""
    item_of = {tensor: item for item in items for tensor in _members(item)}
    levels: dict[Item, int] = {}
    for item in reversed(items):
        by_rows = goes_by_rows(_members(item)[0])
        users = (use.user for tensor in _members(item) for use in uses[tensor] if item_of[use.user] is not item)
        later = (levels[item_of[user]] + (goes_by_rows(user) != by_rows) for user in users)
        levels[item] = max(later, default=int(by_rows))
    phases: list[Phase] = []
    for level, members in _latest_last(items, levels.__getitem__):
        steps = _steps(members, uses)
        if level % 2:
            phases.append(Phase(in_written_order([step for _, step in steps]), True))
        else:
            independent = _latest_last(steps, lambda entry: entry[0])
            phases += [Phase(tuple(step for _, step in group), False) for _, group in independent]
    return phases


def _uses(tensors: Sequence[Tensor], has_nests: bool) -> Uses:
    """An `EventProduct` needs blocks that no other sum can share, so beside one no other has an epilogue."""
    uses = defaultdict(list)
    has_bands = any(isinstance(x.primitive, EventProduct) for x in tensors)
    for user in filter(is_computed, tensors):
        for operand in inputs_of(user):
            view = view_of(operand)
            fusable = _is_fusable(operand, user) and not (has_nests and needs_nest(operand))
            fusable &= not has_bands or is_elementwise(operand) or isinstance(operand.primitive, EventProduct)
            uses[view.base].append(Use(user, bool(view.delay), fusable))
    return uses


def _is_fusable(operand: Tensor, user: Tensor) -> bool:
    alike = operand.type == user.type and goes_by_rows(operand) == goes_by_rows(user)
    is_epilogue = is_elementwise(user) and not steps_ahead(user)  # or a KV cache's scan would draw in its GEMM
    return alike and is_computed(operand) and is_epilogue and not stands_alone(operand)


def _members(item: Item) -> tuple[Tensor, ...]:
    return item.tensors + item.replay if isinstance(item, Scan) else (item,)


def _sunk_into_scans(order: list[Item], uses: Uses, few_rows: bool) -> list[Item]:
    """Drops leaves and views, and sinks into each scan the producers that only it needs and that fuse there."""
    scans = {item: list(filter(is_computed, item.tensors)) for item in order if isinstance(item, Scan)}
    scan_of = {tensor: scan for scan, tensors in scans.items() for tensor in tensors}
    for item in reversed(order):
        if isinstance(item, Tensor) and is_computed(item) and all(use.fusable for use in uses[item]):
            homes = {scan_of.get(use.user) for use in uses[item]}
            runs_before = few_rows and isinstance(item.primitive, Product)
            if len(homes) == 1 and (home := homes.pop()) and not runs_before:
                scan_of[item] = home
                scans[home].append(item)
    return [
        replace(item, tensors=tuple(sorted(scans[item], key=lambda x: x.number))) if isinstance(item, Scan) else item
        for item in order
        if (scans[item] if isinstance(item, Scan) else is_computed(item) and item not in scan_of)
    ]


def grouped(entries: Iterable[Entry], key: Callable[[Entry], Key]) -> dict[Key, list[Entry]]:
    groups = defaultdict(list)
    for entry in entries:
        groups[key(entry)].append(entry)
    return groups


def _latest_last(entries: Iterable[Entry], distance: Callable[[Entry], int]) -> list[tuple[int, list[Entry]]]:
    """Groups entries by their distance from the end."""
    return sorted(grouped(entries, distance).items(), key=lambda group: -group[0])


def _steps(items: Sequence[Item], uses: Uses, in_scan: bool = False) -> list[tuple[int, Step]]:
    """ALAP scheduling, which joins fusable neighbours of one depth. Gives each step after its depth from the end."""
    item_of = {tensor: item for item in items for tensor in _members(item)}
    depths: dict[Item, int] = {}
    joined = nx.utils.UnionFind()
    for item in reversed(items):
        later = [
            (item_of[use.user], use.fusable and isinstance(item, Tensor) and isinstance(item_of[use.user], Tensor))
            for tensor in _members(item)
            for use in uses[tensor]
            if item_of.get(use.user, item) is not item and not (in_scan and use.delayed)
        ]
        depths[item] = max((depths[user] + (not fusable) for user, fusable in later), default=0)
        joined.union(item, *(user for user, _ in later if depths[user] == depths[item]))

    def groups() -> list[list[Item]]:
        return list(grouped(items, joined.__getitem__).values())

    for group in sorted(groups(), key=lambda group: -depths[group[0]]):
        if host := _host(group, uses, item_of, depths, joined.__getitem__, in_scan):
            depths.update(dict.fromkeys(group, depths[host]))
            joined.union(host, group[0])
    return [(depths[group[0]], _step(group, uses)) for group in groups()]


def _host(
    group: list[Item],
    uses: Uses,
    item_of: Mapping[Tensor, Item],
    depths: Mapping[Item, int],
    stage_of: Callable[[Item], Item],
    in_scan: bool,
) -> Item | None:
    """The last producer of a group of equations that joined no consumer, if they can be its epilogue."""
    tensors = [x for x in group if isinstance(x, Tensor) and is_elementwise(x) and not isinstance(x.primitive, Update)]
    feeds = [
        (item_of[view.base], Use(user, False, True) in uses[view.base] and item_of[view.base] is operand)
        for user in tensors
        for operand in user.operands
        if (view := view_of(operand)).base in item_of and not (in_scan and view.delay)
        if stage_of(item_of[view.base]) is not stage_of(user)
    ]
    if len(tensors) < len(group) or not feeds:
        return None
    host = min((item for item, _ in feeds), key=depths.__getitem__)
    last = [fits and stage_of(item) is stage_of(host) for item, fits in feeds if depths[item] == depths[host]]
    return host if all(last) else None


def _step(group: list[Item], uses: Uses) -> Step:
    if isinstance(scan := group[0], Scan):
        inner = (
            sorted(_steps(x, uses, in_scan=True), key=lambda entry: -entry[0]) for x in (scan.tensors, scan.replay)
        )
        stages, replay = (tuple(step.stages[0] for _, step in each) for each in inner)
        return Step(stages, -1 if scan.backward else 1, replay)
    tensors = tuple(tensor for item in group for tensor in _members(item))
    own = set(tensors)
    stored = (
        tensor
        for tensor in tensors
        if isinstance(tensor.primitive, CopyOut | StoreOut | Update | Restore)
        or any(u.delayed or u.user not in own for u in uses[tensor])
    )
    return Step((Stage(tensors, tuple(stored)),))


def in_written_order(steps: list[Step]) -> tuple[Step, ...]:
    """The topological order nearest to the program's own, in which values are used soon after they are made."""
    maker = {tensor: step for step in steps for stage in step.all_stages for tensor in stage.stored}
    flow = nx.DiGraph()
    flow.add_nodes_from(steps)
    for step in steps:
        sources = (maker.get(view.base, step) for stage in step.all_stages for view in stage.reads)
        flow.add_edges_from((source, step) for source in sources if source is not step)
    return tuple(nx.lexicographical_topological_sort(flow, lambda step: step.stages[0].tensors[-1].number))


def _updates_race(last: Phase) -> bool:
    """Whether one stage reads a variable that another, beside it, writes."""
    writer = {x.primitive.name: stage for stage in last.stages for x in stage.stored if isinstance(x.primitive, Update)}
    reads = ((view.base.primitive, stage) for stage in last.stages for view in stage.reads)
    return any(isinstance(read, Variable) and writer.get(read.name, stage) is not stage for read, stage in reads)
