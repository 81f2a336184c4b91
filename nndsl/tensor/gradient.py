"""Reverse-mode gradients.

Time needs no rule of its own: the gradient of a delay is the opposite delay, so a recurrence becomes a reversed
one, and each weight's gradient falls outside it as one contraction over all steps.
"""

from collections import defaultdict
from collections.abc import Sequence

from nndsl.tensor.branches import unsafe_slopes
from nndsl.tensor.einsum import Einsum
from nndsl.tensor.elementwise import FUNCTIONS, Map, joined
from nndsl.tensor.movement import Delay
from nndsl.tensor.program import SCALAR, Tensor, ancestors, reachable, require, users_of


def felt_by(loss: Tensor) -> set[Tensor]:
    """All that the loss depends on, but for what is `stop_gradient`: held constant on purpose."""
    return reachable([loss], lambda tensor: () if tensor.primitive == Map("stop_gradient") else tensor.operands)


def differentiable_operands(tensor: Tensor) -> Sequence[Tensor]:
    if not isinstance(tensor.primitive, Map):
        return tensor.operands
    return [x for x, rule in zip(tensor.operands, FUNCTIONS[tensor.primitive.function].rules, strict=True) if rule]


def gradients(loss: Tensor, variables: Sequence[Tensor]) -> list[Tensor]:
    require(loss.type == SCALAR, "only a scalar has a gradient")
    build = loss.builder
    build.differentiating = True
    users = users_of(ancestors([loss]))
    felt = felt_by(loss)
    tensors = [tensor for tensor in users if tensor in felt]
    active = reachable(variables, lambda tensor: users.get(tensor, ()))
    unsafe = unsafe_slopes([tensor for tensor in tensors if tensor in active], users)
    shares: dict[Tensor, list[Tensor]] = defaultdict(list, {loss: [build.tensor(1.0)]})
    reversed_delays = {}
    for tensor in tensors:
        if tensor in active and isinstance(tensor.primitive, Delay):
            reversed_delays[tensor] = build.delay_of_later(-tensor.primitive.steps, tensor.type)
            shares[tensor.operands[0]].append(reversed_delays[tensor])

    def cotangent(tensor: Tensor) -> Tensor:
        return build.broadcast(build.total(shares[tensor]), tensor.type)

    for tensor in reversed(tensors):
        if tensor in reversed_delays:
            reversed_delays[tensor].operands = (cotangent(tensor),)
        elif shares[tensor]:
            for index, operand in enumerate(tensor.operands):
                if operand in active and (share := _share(tensor, cotangent(tensor), index, (tensor, index) in unsafe)):
                    widened = build.broadcast(share, joined(share.type, operand.type))
                    shares[operand].append(build.sum_to(widened, operand.type))
    found = [cotangent(variable) for variable in variables]
    build.differentiating = False
    return found


def _share(tensor: Tensor, cotangent: Tensor, index: int, is_unsafe: bool) -> Tensor | None:
    """The cotangent of one operand. If its slope `is_unsafe`, a cotangent of 0 must still give 0."""
    if isinstance(tensor.primitive, Einsum):
        return tensor.primitive.gradient(tensor, cotangent, index, is_unsafe)
    share = tensor.primitive.gradient(tensor, cotangent, index)
    return cotangent.where(share, 0.0) if share and is_unsafe else share
