"""Finds the plans of ragged calls in which each chunk of rows may stop at the end of its longest row.

That is as if the chunk had been called alone, with no more steps than it needs: padding reaches no result, and all
results are zero in it. Only a kernel that runs along the whole time axis by itself has to be told.
"""

from nndsl.passes.layout import round_up
from nndsl.schedule.plan import Plan, is_computed
from nndsl.tensor.leaves import Extent, Iota, Lengths
from nndsl.tensor.movement import Delay
from nndsl.tensor.program import Tensor
from nndsl.tensor.reductions import SUM_OF_STEPS

MOST_STEPS_BY_POWERS = 256
"""Up to so many steps, a power of two wastes too little memory to matter."""


def can_skip_padding(plan: Plan) -> bool:
    """The rows must also be free to change places, which they are not if they draw random numbers."""
    tensors = plan.program.tensors
    if plan.streaming or not any(isinstance(x.primitive, Lengths) for x in tensors):
        return False
    if any(x.is_derivative or x.primitive in (Iota("batch"), Extent("time")) for x in tensors):
        return False
    return all(output.tensor.type.batch for output in plan.program.outputs.values()) and all(map(_can_stop, tensors))


def _can_stop(tensor: Tensor) -> bool:
    if not is_computed(tensor) or tensor.type.time or not any(x.type.time for x in tensor.operands):
        return True
    return tensor.primitive == SUM_OF_STEPS and not isinstance(tensor.operands[0].primitive, Delay)


def steps_of_job(steps: int) -> int:
    """Since padding costs no time, one job serves many lengths: up to a power of two, or to an eighth of a long one."""
    power = 1 << (steps - 1).bit_length()
    granule = max(min(power, MOST_STEPS_BY_POWERS), power // 8)
    return round_up(steps, granule)
