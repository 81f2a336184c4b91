"""Carries values against an arrow, through the same weight. The gradient gives this for every linear style."""

from collections.abc import Sequence

from nndsl.graph.styles.base import Style
from nndsl.lower.shapes import Sizes, type_of
from nndsl.lower.styles.base import Matrix, Source, carry
from nndsl.lower.timeline import Timeline
from nndsl.tensor.gradient import gradients
from nndsl.tensor.leaves import Input
from nndsl.tensor.program import SCALAR, Tensor


def carry_back(
    style: Style, values: Sequence[Tensor], source: Sizes, target: Sizes, weights: list[Matrix], timeline: Timeline
) -> Tensor:
    """What reaches the arrow's source from `values`, which stand at its target's ports."""
    build = timeline.build
    anything = build.apply(Input("#anything", type_of(source, values[0].type.time)))
    sums = carry(style, Source(anything, source, False, None, timeline), target, weights)
    agreement = build.total(build.sum_to(total * value, SCALAR) for total, value in zip(sums, values, strict=True))
    return gradients(agreement, [anything])[0]
