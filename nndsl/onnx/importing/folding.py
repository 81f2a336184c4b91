"""Constant folding. What it makes of a free batch size or length stays `Derived`."""

from dataclasses import replace
from functools import partial

import numpy as np

from nndsl.onnx.importing.derived import OTHER_LENGTH, Derived, reach_of
from nndsl.onnx.importing.elementwise import CONDITIONS, FORMULAS, VARIADIC
from nndsl.onnx.importing.ir import Unsupported
from nndsl.onnx.importing.node import OnnxNode
from nndsl.onnx.importing.tracing import Traced
from nndsl.tensor.program import Array

SELECTING = {"Gather", "Slice", "Split", "Shape"}  # which may leave only the sizes that are fixed
# What two trial sizes can judge. `Min`, say, could give the same at both, and not at a third.
SHAPE_ARITHMETIC = {"Add", "Sub", "Mul", "Div", "ReduceProd", "Cast", "CastLike", "Floor", "Equal", "Where", "Range"}
SHAPE_ARITHMETIC |= {"Concat", "Squeeze", "Unsqueeze", "Reshape", "Flatten", "Transpose", "Identity"}
SHAPE_ARITHMETIC |= {"ConstantOfShape", "Expand", "Tile", "Size", *SELECTING}
# What masks, position tables and first states are made with. A result's shape follows from those of the operands.
ON_GRIDS = {*FORMULAS, *CONDITIONS, *VARIADIC, "Trilu", "CumSum", "MatMul", "Gemm", "GatherElements"}


def folded(node: OnnxNode) -> tuple[list[Array], list[Derived | None]]:
    """The results of a node whose inputs are constants, and for each the way to compute it at other sizes."""
    inputs = [np.asarray(x) for x in node.inputs]
    results = node.evaluate(inputs)
    sources = [source for source in node.derived if source]
    if not sources:
        return results, []
    other_sizes = node.tracer.batch + 1, OTHER_LENGTH

    def compute(number: int, *sizes: int) -> Array:
        given = [source.at(*sizes) if source else x for x, source in zip(inputs, node.derived, strict=True)]
        return replace(node, inputs=list(given), derived=[]).evaluate(given)[number]

    is_arithmetic = node.operator in SHAPE_ARITHMETIC
    if not is_arithmetic and (node.operator not in ON_GRIDS or compute(0, *other_sizes).shape == results[0].shape):
        raise Unsupported("it depends on the batch size or the length")
    plain = (x for x, source in zip(inputs, node.derived, strict=True) if not source)
    reach = max([*(source.reach for source in sources), *map(reach_of, plain)])
    needs_probe = not is_arithmetic or (node.operator != "Shape" and any(source.needs_probe for source in sources))
    derived = [Derived(partial(compute, number), reach, needs_probe) for number in range(len(results))]
    if node.operator in SELECTING and not needs_probe:
        return results, [x if x.differs_from(y, *other_sizes) else None for x, y in zip(derived, results, strict=True)]
    return results, list(derived)


def from_shape(node: OnnxNode) -> Derived | None:
    """For `Shape` or `Size` of a traced tensor. An axis holds some multiple of the batch, or of the steps."""
    tracer = node.tracer
    x = node.inputs[0]
    assert isinstance(x, Traced)
    shape = x.shape
    growth = [[tracer.free_along(ids, axis) for axis in range(x.ndim)] for ids in x.tagged]
    has_rows = [any(rows for rows, _ in axis) for axis in zip(*growth, strict=True)]
    clocks = [[clock for _, clock in axis if clock] for axis in zip(*growth, strict=True)]
    bare = replace(node, inputs=[], derived=[])  # which does not keep the ids alive

    def compute(batch: int, length: int) -> Array:
        sizes = []
        for size, by_rows, own in zip(shape, has_rows, clocks, strict=True):
            for clock in own:
                steps = length - clock.skipped
                size = size + steps - clock.steps if size % clock.steps else size // clock.steps * steps
            sizes.append(max(0, size // tracer.batch * batch if by_rows else size))
        return bare.evaluate([np.broadcast_to(np.float32(0), sizes)])[0]

    derived = Derived(compute)
    at_trial = bare.evaluate([np.broadcast_to(np.float32(0), shape)])[0]
    return derived if derived.differs_from(at_trial, tracer.batch + 1, OTHER_LENGTH) else None
