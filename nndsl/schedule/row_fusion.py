"""Fuses the stages around each reduction or contraction within a row, such as a softmax or an `Einsum`, into a nest.

A few rows then go through all of it while they are in L1, and no intermediate is written to memory.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import networkx as nx

from nndsl.passes.primitives import Restore, StoreOut
from nndsl.schedule.fusion import grouped, in_written_order
from nndsl.schedule.plan import Phase, Plan, Stage, Step, is_elementwise, needs_nest
from nndsl.tensor.program import Tensor, Type
from nndsl.tensor.reductions import AcrossChannels

Readers = Mapping[Tensor, set[Stage | None]]  # None stands for a later step of time
MOST_STAGES = 24  # in one kernel; a longer chain of norms goes in pieces, whose kernels repeat and so compile once
MOST_STAGES_WITH_AXES = 500  # more than a large cell's gradient has: a cut would store wide tensors


def fuse_rows(plan: Plan) -> Plan:
    readers = defaultdict[Tensor, set[Stage | None]](set)
    for stage in plan.stages:
        for view in stage.reads:
            readers[view.base].add(None if view.delay else stage)

    def within(stages: tuple[Stage, ...]) -> tuple[Stage, ...]:
        steps = _joined([Step((stage,)) for stage in stages], readers, in_scan=True)
        return tuple(step.stages[0] for step in steps) or stages

    def joined(phase: Phase) -> Phase:
        steps = [Step(within(x.stages), x.direction, within(x.replay)) if x.direction else x for x in phase.steps]
        if not phase.by_rows:  # its steps are independent
            return replace(phase, steps=tuple((_joined([x], readers, in_scan=False) or [x])[0] for x in steps))
        fewer = _joined(steps, readers, in_scan=False)
        return replace(phase, steps=in_written_order(fewer) if fewer else tuple(steps))

    return replace(plan, phases=tuple(map(joined, plan.phases)))


def _joined(steps: Sequence[Step], readers: Readers, in_scan: bool) -> list[Step]:
    """The steps after fusion, in an order that runs. Empty if none of them starts a nest."""
    single = [step for step in steps if not step.direction]
    with_axes = {step for step in single if needs_nest(step.stages[0].tensors[0])}
    reducing = (step for step in single if any(isinstance(x.primitive, AcrossChannels) for x in step.stages[0].sums))
    anchors = with_axes | {step for step in reducing if _rows_of(step.stages[0])}
    if not anchors:
        return []
    maker = {tensor: step for step in steps for stage in step.stages for tensor in stage.stored}
    sources: dict[Step, list[Step]] = {}
    rows: dict[Step, Type | None] = {}
    for step in steps:
        views = [view for stage in step.all_stages for view in stage.reads if not (in_scan and view.delay)]
        sources[step] = [source for view in views if (source := maker.get(view.base, step)) is not step]
        awaits_steps = any(view.delay for view in views) or any(x.stages[0].accumulates for x in sources[step])
        rows[step] = None if step.direction or awaits_steps else _rows_of(step.stages[0])
    found = []
    for whole in _groups(sources, rows, siblings=in_scan and bool(with_axes)):
        most = MOST_STAGES if with_axes.isdisjoint(whole) else MOST_STAGES_WITH_AXES
        for group in (whole[start : start + most] for start in range(0, len(whole), most)):
            found += group if anchors.isdisjoint(group) else [Step((_as_one([x.stages[0] for x in group], readers),))]
    return found


def _groups(sources: Mapping[Step, list[Step]], rows: Mapping[Step, Type | None], siblings: bool) -> list[list[Step]]:
    """ALAP scheduling: a step joins a consumer with the same rows, or else its last producers, if those have them.

    With `siblings`, independent groups of one depth join too.
    """

    def fit(one: Step, other: Step) -> bool:
        return rows[one] is not None and rows[one] == rows[other]

    depths = dict.fromkeys(sources, 0)
    joined = nx.utils.UnionFind()
    for step in reversed(depths):
        for source in sources[step]:
            depths[source] = max(depths[source], depths[step] + (not fit(source, step)))

    def groups() -> list[list[Step]]:
        return sorted(grouped(sources, joined.__getitem__).values(), key=lambda group: -depths[group[0]])

    for step in sources:
        joined.union(step, *(source for source in sources[step] if depths[source] == depths[step]))
    for group in groups():
        feeds = [source for step in group for source in sources[step] if joined[source] is not joined[step]]
        depth = min(map(depths.__getitem__, feeds), default=0)
        if (last := [source for source in feeds if depths[source] == depth]) and all(fit(x, group[0]) for x in last):
            depths.update(dict.fromkeys(group, depth))
            joined.union(group[0], *last)
    for alike in grouped((x for x in sources if siblings and rows[x]), lambda x: (depths[x], rows[x])).values():
        joined.union(*alike)
    return groups()


def _rows_of(stage: Stage) -> Type | None:
    """The rows that it could go through in a nest, which reads each operand as one run of channels, not in panels."""
    fits = all(is_elementwise(x) or needs_nest(x) or isinstance(x.primitive, AcrossChannels) for x in stage.tensors)
    has_panels = any(view.base.type.positions > 1 and not view.base.type.batch for view in stage.reads)
    return stage.type.sized(channels=1) if fits and stage.type.batch and not has_panels else None


def _as_one(stages: list[Stage], readers: Readers) -> Stage:
    tensors = sorted((tensor for stage in stages for tensor in stage.tensors), key=lambda tensor: tensor.number)
    stored = (
        x
        for each in stages
        for x in each.stored
        if isinstance(x.primitive, StoreOut | Restore) or readers[x] - {*stages}
    )
    return Stage(tuple(tensors), tuple(stored), nest=True)
