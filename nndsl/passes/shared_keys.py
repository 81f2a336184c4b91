"""Grouped-query attention: heads that have the same keys and values read one copy of them.

Lowering gives each head its own, by a `Take`. Without those copies a KV cache is several times smaller, and each step
reads that much less. A gradient would have to add up over the heads of a group, so training keeps the copies.
"""

from collections.abc import Mapping

from nndsl.passes.primitives import GroupedAttention
from nndsl.tensor.bands import AttentionForward
from nndsl.tensor.builder import Builder
from nndsl.tensor.movement import Take
from nndsl.tensor.program import Array, Program, Tensor
from nndsl.tensor.rewriting import rewritten


def share_keys(program: Program) -> Program:
    sharing = {x: count for x in program.tensors if (count := _heads_in_a_group(x)) > 1}
    if not sharing or any(x.is_derivative for x in program.tensors):
        return program

    def rule(build: Builder, tensor: Tensor, new: Mapping[Tensor, Tensor]) -> Tensor | None:
        if tensor not in sharing:
            return None
        old = tensor.primitive
        assert isinstance(old, AttentionForward)
        length, queries, *copied = tensor.operands
        firsts = (_by_head(x, old.heads)[:: sharing[tensor]].reshape(1, -1) for x in copied)
        shared = (build.take(new[x.operands[0]], index) for x, index in zip(copied, firsts, strict=True))
        grouped = GroupedAttention(old.band, old.heads, sharing[tensor], crosses=old.crosses)
        return build.apply(grouped, new[length], new[queries], *shared)

    return rewritten(program, rule)


def _by_head(take: Tensor, heads: int) -> Array:
    assert isinstance(take.primitive, Take)
    return take.primitive.index.values.reshape(heads, -1)


def _heads_in_a_group(tensor: Tensor) -> int:
    """The longest runs of neighbouring heads that take the same keys and the same values."""
    attention = tensor.primitive
    if not (type(attention) is AttentionForward and all(type(x.primitive) is Take for x in tensor.operands[2:])):
        return 1
    tables = [_by_head(x, attention.heads) for x in tensor.operands[2:]]
    counts = (count for count in range(1, attention.heads + 1) if attention.heads % count == 0)
    return max(count for count in counts if all((x == x[::count].repeat(count, 0)).all() for x in tables))
