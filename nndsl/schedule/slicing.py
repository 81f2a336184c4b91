"""Cuts a scan of loop nests into independent slices of their outermost axis, such as the heads of a matrix state.

Each slice goes through all steps before the next one starts (loop interchange), so its part of the state stays in L1.
Threads can also share out the slices of a single row, with no barrier between steps.
"""

import math
from dataclasses import replace

from nndsl.schedule.plan import Plan, Step, inputs_of
from nndsl.tensor.einsum import Einsum
from nndsl.tensor.program import Tensor
from nndsl.tensor.reductions import AcrossChannels
from nndsl.tensor.views import view_of

SMALLEST_SLICE = 2048
"""Values in its largest loop. With fewer, the fixed cost of a step and the latency of its chains would show."""


def slice_scans(plan: Plan) -> Plan:
    if plan.streaming:
        return plan
    return replace(plan, phases=tuple(replace(x, steps=tuple(map(_sliced, x.steps))) for x in plan.phases))


def is_sliced(user: Tensor, index: int) -> bool:
    """Whether each slice reads its own part of this operand. Otherwise all read the whole of it."""
    return (
        0 in user.primitive.inputs[index]
        if isinstance(user.primitive, Einsum)
        else user.operands[index].type.channels > 1
    )


def _sliced(step: Step) -> Step:
    if not (step.direction and all(stage.nest for stage in step.all_stages)):
        return step
    tensors = [tensor for stage in step.all_stages for tensor in stage.tensors]
    einsums = [x.primitive for x in tensors if isinstance(x.primitive, Einsum)]
    reads = [(view_of(x).base, is_sliced(user, n)) for user in tensors for n, x in enumerate(inputs_of(user))]
    whole = {x for x, sliced in reads if not sliced}
    mixes = any(0 not in x.output for x in einsums) or any(isinstance(x.primitive, AcrossChannels) for x in tensors)
    if mixes or not whole.isdisjoint([*tensors, *(x for x, sliced in reads if sliced)]):
        return step
    length = math.gcd(*(x.sizes[0] for x in einsums), *(x.type.channels for x in tensors))
    largest = max((x.size(x.axes) for x in einsums), default=0)
    slices = max((n for n in range(1, min(length, largest // SMALLEST_SLICE) + 1) if length % n == 0), default=1)
    stages, replay = (tuple(replace(stage, slices=slices) for stage in each) for each in (step.stages, step.replay))
    return replace(step, stages=stages, replay=replay)
