"""Puts attention's primitives that have the same scores into one stage, so that those are worked out once.

The output then comes with its logsumexp, and the gradients of queries, keys and values take one pass.
"""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace

from nndsl.schedule.fusion import in_written_order
from nndsl.schedule.plan import Phase, Plan, Stage, Step
from nndsl.tensor.bands import AttentionBackward, AttentionForward, FlashAttention, LogSumExp
from nndsl.tensor.program import Tensor

# The roles of the tensors in each kind of fused stage, in their order. The first has all the operands.
FORWARD = ("output", "logsumexp")
BACKWARD = ("keys", "values", "queries")
ROLES: dict[type, str] = {AttentionForward: "output", LogSumExp: "logsumexp", AttentionBackward: "queries"}


def fuse_attention(plan: Plan) -> Plan:
    return replace(plan, phases=tuple(map(_joined, plan.phases)))


def _joined(phase: Phase) -> Phase:
    families: dict[Hashable, dict[str, Step]] = defaultdict(dict)
    for step in phase.steps:
        if not step.direction and type(step.stages[0].tensors[0].primitive) in ROLES:
            role, family = _role(step.stages[0].tensors[0])
            families[family][role] = step
    steps = list(phase.steps)
    for members in families.values():
        for roles in (roles for roles in (FORWARD, BACKWARD) if members.keys() >= set(roles)):
            tensors = tuple(members[role].stages[0].tensors[0] for role in roles)
            if roles == FORWARD or _fit_together(*tensors):
                steps = [step for step in steps if step not in map(members.get, roles)]
                steps.append(Step((Stage(tensors, tensors),)))
    return phase if len(steps) == len(phase.steps) else replace(phase, steps=in_written_order(steps))


def _role(tensor: Tensor) -> tuple[str, Hashable]:
    """A tensor's role, and a key that is equal for all tensors with the same scores."""
    primitive = tensor.primitive
    assert isinstance(primitive, FlashAttention)
    length, own, other, *rest = tensor.operands
    if isinstance(primitive, AttentionBackward) and primitive.transposed:
        return "keys" if rest[2:] else "values", (primitive.band.mirrored, primitive.heads, length, other, own)
    return ROLES[type(primitive)], (primitive.band, primitive.heads, length, own, other)


def _fit_together(of_keys: Tensor, of_values: Tensor, of_queries: Tensor) -> bool:
    """Whether the gradients belong to one attention: two might have the same queries and keys."""
    _, keys, queries, summed, shift, values, cotangent, centre = of_keys.operands
    wanted = queries, (cotangent, shift), (keys, shift, cotangent, values, centre)
    return (summed, of_values.operands[3:], of_queries.operands[3:]) == wanted
