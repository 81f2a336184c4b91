"""Fuses the stages around reductions within a row into stages of whole rows.

Those around an `Einsum` become a `nest`, and those around any other softmax or norm a stage of `whole_rows`. A row then
goes through all of it while it is in L1, and no intermediate is written to memory.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import networkx as nx

from nndsl.passes.primitives import Restore, StoreOut, Update
from nndsl.schedule.fusion import grouped, in_written_order
from nndsl.schedule.plan import Phase, Plan, Stage, Step, is_elementwise, needs_nest, stands_alone
from nndsl.tensor.program import Tensor, Type
from nndsl.tensor.reductions import AcrossChannels

Readers = Mapping[Tensor, set[Stage | None]]  # None stands for a later step of time
MOST_STAGES = 24  # in one kernel; a longer chain of norms goes in pieces, whose kernels repeat and so compile once
MOST_STAGES_IN_A_NEST = 500  # more than a large cell's gradient has: a cut would store wide tensors


class RowFusion(NamedTuple):
    is_anchor: Callable[[Stage], object]  # only a group that has such a stage is fused
    rows_of: Callable[[Stage, list[Type | None]], Type | None]  # from those of its sources; equal rows may fuse
    most_stages: int
    nest: bool = False


def fuse_rows(plan: Plan) -> Plan:
    plan = _fused(plan, RowFusion(_is_lone_nest, _rows_in_nest, MOST_STAGES_IN_A_NEST, nest=True))
    return _fused(plan, RowFusion(_reduced, _rows_of, MOST_STAGES))


def _fused(plan: Plan, fusion: RowFusion) -> Plan:
    readers = defaultdict[Tensor, set[Stage | None]](set)
    for stage in plan.stages:
        for view in stage.reads:
            readers[view.base].add(None if view.delay else stage)

    def within(stages: tuple[Stage, ...]) -> tuple[Stage, ...]:
        steps = _joined([Step((stage,)) for stage in stages], readers, fusion, in_scan=True)
        return tuple(step.stages[0] for step in steps) or stages

    def joined(phase: Phase) -> Phase:
        steps = [Step(within(x.stages), x.direction, within(x.replay)) if x.direction else x for x in phase.steps]
        if not phase.by_rows:  # its steps are independent
            return replace(
                phase, steps=tuple(((fusion.nest and _joined([x], readers, fusion, False)) or [x])[0] for x in steps)
            )
        fewer = _joined(steps, readers, fusion, in_scan=False)
        return replace(phase, steps=in_written_order(fewer) if fewer else tuple(steps))

    return replace(plan, phases=tuple(map(joined, plan.phases)))


def _joined(steps: Sequence[Step], readers: Readers, fusion: RowFusion, in_scan: bool) -> list[Step]:
    """The steps after fusion, in an order that runs. Empty if none of them is an anchor."""
    anchors = {step for step in steps if not step.direction and fusion.is_anchor(step.stages[0])}
    if not anchors:
        return []
    maker = {tensor: step for step in steps for stage in step.stages for tensor in stage.stored}
    sources: dict[Step, list[Step]] = {}
    rows: dict[Step, Type | None] = {}
    for step in steps:
        views = [view for stage in step.all_stages for view in stage.reads if not (in_scan and view.delay)]
        sources[step] = [source for view in views if (source := maker.get(view.base, step)) is not step]
        is_apart = step.direction or any(view.delay for view in views)
        rows[step] = None if is_apart else fusion.rows_of(step.stages[0], [rows[source] for source in sources[step]])
        if any(source.stages[0].accumulates for source in sources[step]):  # it must wait for all steps
            rows[step] = None
    found = []
    most = fusion.most_stages
    for group in (
        x[n : n + most] for x in _groups(sources, rows, fusion.nest and in_scan) for n in range(0, len(x), most)
    ):
        is_fused = (rows[group[0]] or fusion.nest) and not anchors.isdisjoint(group)
        found += [Step((_as_one([step.stages[0] for step in group], readers, fusion.nest),))] if is_fused else group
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


def _reduced(stage: Stage) -> list[Type]:
    return [tensor.operands[0].type for tensor in stage.sums if isinstance(tensor.primitive, AcrossChannels)]


def _is_lone_nest(stage: Stage) -> bool:
    return needs_nest(stage.tensors[0])


def _rows_in_nest(stage: Stage, before: list[Type | None]) -> Type | None:
    """A nest reads each operand as one run of channels, which a matrix in panels is not."""
    fits = all(is_elementwise(x) or needs_nest(x) or isinstance(x.primitive, AcrossChannels) for x in stage.tensors)
    has_panels = any(view.base.type.positions > 1 and not view.base.type.batch for view in stage.reads)
    return stage.type.sized(channels=1) if fits and stage.type.batch and not has_panels else None


def _rows_of(stage: Stage, before: list[Type | None]) -> Type | None:
    """The rows that it could go through whole. Work on one number for each row follows the rows that it came from."""
    is_plain = not (stage.nest or stands_alone(stage.tensors[0])) and len(_reduced(stage)) == len(stage.sums)
    if not (is_plain and stage.type.batch):
        return None
    if stage.sums:
        return _reduced(stage)[0] if len(set(_reduced(stage))) == 1 else None
    wider = (rows for rows in before if rows and rows.sized(channels=1) == stage.type)
    return next(wider, stage.type)


def _as_one(stages: list[Stage], readers: Readers, nest: bool) -> Stage:
    tensors = sorted((tensor for stage in stages for tensor in stage.tensors), key=lambda tensor: tensor.number)
    is_kept = (StoreOut, Restore, Update)
    stored = (x for stage in stages for x in stage.stored if isinstance(x.primitive, is_kept) or readers[x] - {*stages})
    return Stage(tuple(tensors), tuple(stored), whole_rows=True, nest=nest)
