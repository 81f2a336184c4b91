"""Grows scans so that no wide tensor leaves the step that makes it, and gives backward scans the states to replay.

Only a cycle has to run step by step. But a read-out of a matrix state that ran after the scan would need that state
stored for all steps. So all that meets through wide tensors joins one scan, with whatever lies between.
"""

from collections.abc import Collection, Iterable

import networkx as nx

from nndsl.passes.event_primitives import has_events
from nndsl.passes.primitives import Accumulated, Restore
from nndsl.passes.rematerialization import clusters, has_axes, wide_tensors
from nndsl.schedule.event_scans import populations
from nndsl.schedule.plan import Streaming, operation
from nndsl.schedule.stream_scans import tie_rings
from nndsl.tensor.movement import Delay
from nndsl.tensor.program import InvalidProgram, Program, Tensor, ancestors, reachable, users_of
from nndsl.tensor.scans import Scan, in_order, scan_of, sequence


def with_wide_scans(program: Program, streaming: Streaming | None, has_nests: bool) -> list[Tensor | Scan]:
    """The program in an order that runs, as `sequence` gives it. Each `Restore` is in a scan's `replay`, or dropped."""
    if streaming == "one scan" or not (streaming or has_axes(program) or has_events(program)):
        return sequence(program, bool(streaming))
    restores = [x for x in program.tensors if isinstance(x.primitive, Restore)]
    tensors = ancestors([*(output.tensor for output in program.outputs.values()), *program.updates.values()])
    users = users_of(tensors)
    flow = nx.DiGraph()
    flow.add_nodes_from(tensors)
    flow.add_edges_from((operand, tensor) for tensor in tensors for operand in tensor.operands)
    grown = [
        [side for side in sides if side and _joined(flow, side)] for sides in clusters(wide_tensors(program), users)
    ]
    if has_events(program):
        _joined(flow, populations(tensors))
    if streaming:
        tie_rings(flow, tensors)
    order = in_order(flow)
    home = {x: item for item in order if isinstance(item, Scan) for x in item.tensors}
    accumulated = [x for x in tensors if isinstance(operation(x), Accumulated)]
    sums = {x for x in accumulated if x.operands[0] in home}
    if not has_nests:  # only a nest can add up all steps at once
        order = [
            Scan((x,), False) if isinstance(x, Tensor) and x in accumulated and x not in sums else x for x in order
        ]
    replays: dict[Scan, list[Tensor]] = {}
    for sides in (x for x in grown if len(x) == 2):
        forward, backward = (home[next(iter(side))] for side in sides)  # all of a side lies in one scan
        own = [x for x in restores if home.get(x.operands[1]) is forward]
        if _can_replay(own, forward, backward, users):
            replays[backward] = sorted(reachable(own, lambda x: set(x.operands) - users.keys()), key=lambda x: x.number)

    def completed(scan: Scan) -> Scan:
        added = sorted((x for x in sums if home[x.operands[0]] is scan), key=lambda x: x.number)
        return Scan((*scan.tensors, *added), scan.backward, tuple(replays.get(scan, ())))

    return [completed(item) if isinstance(item, Scan) else item for item in order if item not in sums]


def _joined(flow: nx.DiGraph, members: Collection[Tensor]) -> bool:
    """Ties the members into one cycle, unless what lies between them cannot run step by step in one direction."""
    first = min(members, key=lambda x: x.number)
    between = reachable(members, flow.successors) & reachable(members, flow.predecessors)
    try:
        scan_of(tuple(between))
    except InvalidProgram:
        return False
    flow.add_edges_from(edge for x in members for edge in ((first, x), (x, first)))
    return True


def _can_replay(restores: Iterable[Tensor], forward: Scan, backward: Scan, users: dict[Tensor, list[Tensor]]) -> bool:
    """Whether these states are read only by the two scans, which run opposite ways, and no further back than a step."""
    inside = {*forward.tensors, *backward.tensors}
    states = [x.operands[1] for x in restores]
    delays = [user for x in states for user in users[x] if isinstance(user.primitive, Delay)]
    is_near = all(x.primitive == Delay(-1 if forward.backward else 1) for x in delays)
    readers = (user for x in (*states, *delays) for user in users[x])
    return bool(states) and forward.backward != backward.backward and is_near and inside.issuperset(readers)
