"""Two passes for grouped convolutions.

Lowering copies each bundle of groups out and multiplies it. It pads each result to the full width, and adds them up.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from nndsl.passes.primitives import BlockDiagonal, Concatenate
from nndsl.tensor.builder import Builder
from nndsl.tensor.contractions import Product
from nndsl.tensor.elementwise import Map
from nndsl.tensor.movement import Take, Unfold
from nndsl.tensor.program import Array, Program, Tensor
from nndsl.tensor.rewriting import rewritten

DEPTH_WORTH_WIDE_TILES = 160
"""With blocks wider than a vector, the copies are a small part of a longer sum, and the plain GEMM is faster."""


def merge_conv_groups(program: Program, lanes: int) -> Program:
    """Merges the bundles into one block-diagonal GEMM, which reads and writes their channels in place.

    Training keeps its copies of the bundles, since the gradients read them.
    """
    terms: dict[Tensor, list[Tensor]] = {}
    wholes: dict[tuple[Tensor, ...], Tensor] = {}
    for tensor in program.tensors:
        if type(tensor.primitive) is Take and type(tensor.operands[0].primitive) is Product:
            terms[tensor] = [tensor]
        elif tensor.primitive == Map("add") and all(operand in terms for operand in tensor.operands):
            terms[tensor] = [term for operand in tensor.operands for term in terms[operand]]

    def rule(build: Builder, tensor: Tensor, new: Mapping[Tensor, Tensor]) -> Tensor | None:
        if len(placed := terms.get(tensor, [])) < 2 or not _side_by_side(placed):
            return None
        lefts, matrices = zip(*(term.operands[0].operands for term in placed), strict=True)
        _, _, depth, width = matrices[0].type
        window = lefts[0].primitive
        if is_windowed := all(isinstance(x.primitive, Unfold) and x.primitive == window for x in lefts):
            lefts = tuple(x.operands[0] for x in lefts)
        pays = lanes // 4 < width <= lanes or (width > lanes and depth <= DEPTH_WORTH_WIDE_TILES)
        if not (pays and _alike(lefts) and _alike(matrices)):
            return None
        if lefts not in wholes:  # the ports of a cell share it
            wholes[lefts] = build.take(new[lefts[0].operands[0]], np.hstack([_index(x) for x in lefts]))
        whole = wholes[lefts]
        beyond = [(0, 0), (0, -width % lanes)]
        entries = np.hstack([np.pad(_index(matrix), beyond, constant_values=-1) for matrix in matrices])
        weights = build.take(new[matrices[0].operands[0]], entries)
        product = BlockDiagonal(len(placed), lefts[0].type.channels, width)
        return build.apply(product, build.apply(window, whole) if is_windowed else whole, weights)

    has_any = not program.updates and any(len(found) > 1 for found in terms.values())
    return rewritten(program, rule) if has_any else program


def _side_by_side(takes: Sequence[Tensor]) -> bool:
    """Whether each puts all of its operand in the next slice of the channels, and together they fill them."""
    part = takes[0].operands[0].type
    if any(x.operands[0].type != part or x.type != part.sized(channels=part.channels * len(takes)) for x in takes):
        return False
    own = np.arange(part.size).reshape(part.positions, 1, -1)
    slices = np.arange(len(takes))[:, None]
    return all(np.array_equal(_index(x).ravel(), np.where(slices == n, own, -1).ravel()) for n, x in enumerate(takes))


def _alike(tensors: Sequence[Tensor]) -> bool:
    """Whether all are taken from one tensor, in one shape."""
    first = tensors[0]
    return all(type(x.primitive) is Take and (x.operands, x.type) == (first.operands, first.type) for x in tensors)


def _index(tensor: Tensor) -> Array:
    assert isinstance(tensor.primitive, Take)
    return tensor.primitive.index.values


def concatenate_takes(program: Program) -> Program:
    """Turns a sum of `Take`s that fill different places, whose cost is quadratic, into one `Concatenate`."""
    filled: dict[Tensor, Array] = {}

    def places(tensor: Tensor) -> Array | None:
        if type(tensor.primitive) is Take and tensor.operands[0].operands:
            return tensor.primitive.index.values >= 0
        return filled.get(tensor)

    def rule(build: Builder, tensor: Tensor, new: Mapping[Tensor, Tensor]) -> Tensor | None:
        if tensor.primitive != Map("add"):
            return None
        first, second = (new[operand] for operand in tensor.operands)
        if first.type != second.type or not (isinstance(first.primitive, Take) and type(second.primitive) is Take):
            return None
        before, added = map(places, (first, second))
        if before is None or added is None or (before & added).any():
            return None
        others = first.primitive.others if isinstance(first.primitive, Concatenate) else ()
        concatenate = Concatenate(first.primitive.index, (*others, second.primitive.index))
        join = build.apply(concatenate, *first.operands, *second.operands)
        filled[join] = before | added
        return join

    adds = (x for x in program.tensors if x.primitive == Map("add"))
    has_any = any(all(isinstance(operand.primitive, Take) for operand in x.operands) for x in adds)
    return rewritten(program, rule) if has_any else program
