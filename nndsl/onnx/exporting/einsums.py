"""An `Einsum` as `MatMul`, `Mul` and reductions, which more runtimes run well than ONNX's own `Einsum`."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from nndsl.onnx.exporting.builder import GraphBuilder
from nndsl.tensor.einsum import AxisNumbers, Einsum

REDUCTIONS = {"sum": "ReduceSum", "mean": "ReduceMean", "max": "ReduceMax", "product": "ReduceProd"}


class Factor(NamedTuple):
    """A tensor that has so many axes of `rows`, which broadcast, and then its `axes` in one, row-major."""

    name: str
    rows: int
    axes: AxisNumbers


def einsum(build: GraphBuilder, form: Einsum, factors: Sequence[Factor]) -> str:
    """The result, with the most `rows` that a factor has, and then its axes in one."""

    def reshaped(x: Factor, sizes: Sequence[int]) -> str:
        return build("Reshape", x.name, [0] * x.rows + list(sizes))  # 0 keeps a size as it is

    def unfolded(x: Factor, axes: Sequence[int]) -> str:
        """With each of these axes on its own, of length 1 where it lacks one."""
        return reshaped(x, [form.sizes[axis] if axis in x.axes else 1 for axis in axes])

    def folded(name: str, rows: int, axes: AxisNumbers) -> Factor:
        return Factor(reshaped(Factor(name, rows, axes), [form.size(axes)]), rows, axes)

    def grouped(x: Factor, *groups: AxisNumbers) -> str:
        """With one axis for each group of its axes."""
        order = [x.axes.index(axis) for group in groups for axis in group]
        if order != sorted(order):
            moved = build.transposed(unfolded(x, x.axes), [*range(x.rows), *(x.rows + place for place in order)])
            x = x._replace(name=moved)
        return reshaped(x, [form.size(group) for group in groups])

    def reduced(x: Factor, kept: Collection[int]) -> Factor:
        if not (places := [x.rows + place for place, axis in enumerate(x.axes) if axis not in kept]):
            return x
        total = build(REDUCTIONS[form.function], unfolded(x, x.axes), places)
        return folded(total, x.rows, tuple(axis for axis in x.axes if axis in kept))

    def product(a: Factor, b: Factor) -> Factor:
        shared = tuple(axis for axis in a.axes if axis in b.axes and axis in form.output)
        inner = tuple(axis for axis in a.axes if axis not in form.output)
        left, right = (tuple(axis for axis in x.axes if axis not in shared + inner) for x in (a, b))
        if not (inner and left + right):  # no larger than the result or than a factor
            axes = tuple(sorted({*a.axes, *b.axes}))
            return folded(build("Mul", unfolded(a, axes), unfolded(b, axes)), a.rows, axes)
        stack = [shared] if shared else []
        matrices = build("MatMul", grouped(a, *stack, left, inner), grouped(b, *stack, inner, right))
        found = Factor(matrices, a.rows, shared + left + right)
        return Factor(grouped(found, tuple(sorted(found.axes))), a.rows, tuple(sorted(found.axes)))

    x, *others = sorted(factors, key=lambda each: -each.rows)  # a weight goes to the right, where runtimes pack it
    for other in others:
        x = product(reduced(x, form.output + other.axes), reduced(other, form.output + x.axes))
    x = reduced(x, form.output)
    if x.axes == form.output:
        return x.name
    repeated = build("Expand", unfolded(x, form.output), [form.sizes[axis] for axis in form.output])
    return folded(repeated, x.rows, form.output).name
