"""Fuses the stages around reductions over the channels, such as a softmax or a norm, into stages of whole rows.

A few rows then go through all of it while they are in L1, and no intermediate is written to memory.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import networkx as nx

from nndsl.passes.primitives import StoreOut
from nndsl.schedule.fusion import grouped, in_written_order
from nndsl.schedule.plan import Phase, Plan, Stage, Step, stands_alone
from nndsl.tensor.program import Tensor, Type
from nndsl.tensor.reductions import AcrossChannels

Readers = Mapping[Tensor, set[Stage | None]]  # None stands for a later step of time
MOST_STAGES = 24  # in one kernel; a longer chain of norms goes in pieces, whose kernels repeat and so compile once


def fuse_row_reductions(plan: Plan) -> Plan:
    readers = defaultdict[Tensor, set[Stage | None]](set)
    for stage in plan.stages:
        for view in stage.reads:
            readers[view.base].add(None if view.delay else stage)

    def within(scan: Step) -> Step:
        steps = _joined([Step((stage,)) for stage in scan.stages], readers, in_scan=True)
        return replace(scan, stages=tuple(step.stages[0] for step in steps)) if steps else scan

    def joined(phase: Phase) -> Phase:
        steps = [within(step) if step.direction else step for step in phase.steps]
        fewer = _joined(steps, readers, in_scan=False)
        return replace(phase, steps=in_written_order(fewer) if fewer else tuple(steps))

    return replace(plan, phases=tuple(joined(phase) if phase.by_rows else phase for phase in plan.phases))


def _joined(steps: Sequence[Step], readers: Readers, in_scan: bool) -> list[Step]:
    """The steps after fusion, in an order that runs. Empty if none of them reduces over channels."""
    if not any(_reduced(step.stages[0]) for step in steps):
        return []
    maker = {tensor: step for step in steps for stage in step.stages for tensor in stage.stored}
    sources: dict[Step, list[Step]] = {}
    rows: dict[Step, Type | None] = {}
    for step in steps:
        views = (view for stage in step.stages for view in stage.reads if not (in_scan and view.delay))
        sources[step] = [source for view in views if (source := maker.get(view.base, step)) is not step]
        rows[step] = _rows_of(step, [rows[source] for source in sources[step]], in_scan)
    found = []
    for group in (x[n : n + MOST_STAGES] for x in _groups(sources, rows) for n in range(0, len(x), MOST_STAGES)):
        stages = [step.stages[0] for step in group]
        found += [Step((_as_one(stages, readers),))] if rows[group[0]] and any(map(_reduced, stages)) else group
    return found


def _groups(sources: Mapping[Step, list[Step]], rows: Mapping[Step, Type | None]) -> list[list[Step]]:
    """ALAP scheduling: a step joins a consumer with the same rows, or else its last producers, if those have them."""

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
    return groups()


def _reduced(stage: Stage) -> list[Type]:
    return [tensor.operands[0].type for tensor in stage.sums if isinstance(tensor.primitive, AcrossChannels)]


def _rows_of(step: Step, before: list[Type | None], in_scan: bool) -> Type | None:
    """The rows that it could go through whole. Work on one number for each row follows the rows that it came from."""
    stage = step.stages[0]
    is_plain = not (step.direction or stands_alone(stage.tensors[0])) and len(_reduced(stage)) == len(stage.sums)
    if not (is_plain and stage.type.batch) or (not in_scan and any(view.delay for view in stage.reads)):
        return None
    if stage.sums:
        return _reduced(stage)[0] if len(set(_reduced(stage))) == 1 else None
    wider = (rows for rows in before if rows and rows.sized(channels=1) == stage.type)
    return next(wider, stage.type)


def _as_one(stages: list[Stage], readers: Readers) -> Stage:
    tensors = sorted((tensor for stage in stages for tensor in stage.tensors), key=lambda tensor: tensor.number)
    stored = (
        x for stage in stages for x in stage.stored if isinstance(x.primitive, StoreOut) or readers[x] - {*stages}
    )
    return Stage(tuple(tensors), tuple(stored), whole_rows=True)
