"""Takes the gradient through a `relu` before that through the max-pool which follows it, where there is less to do."""

from collections.abc import Mapping

from nndsl.tensor.builder import Builder, number_in
from nndsl.tensor.elementwise import Map
from nndsl.tensor.program import Program, Tensor
from nndsl.tensor.rewriting import rewritten
from nndsl.tensor.stencils import Peak, PeakAt, Route


def gated_at_peaks(program: Program) -> Program:
    """`where(0 < y, route(g, peak_at(y)), 0)` is `route(where(0 < peak(y), g, 0), peak_at(y))`."""

    def rule(build: Builder, tensor: Tensor, new: Mapping[Tensor, Tensor]) -> Tensor | None:
        if not _is_gated_route(tensor):
            return None
        route = tensor.operands[1]
        cotangent, places = (new[operand] for operand in route.operands)
        assert isinstance(places.primitive, PeakAt)
        peaks = build.apply(Peak(places.primitive.index), *places.operands)
        return build.apply(route.primitive, (peaks > 0.0).where(cotangent, 0.0), places)

    return rewritten(program, rule) if any(map(_is_gated_route, program.tensors)) else program


def _is_gated_route(tensor: Tensor) -> bool:
    if tensor.primitive != Map("where"):
        return False
    test, route, otherwise = tensor.operands
    if not (isinstance(route.primitive, Route) and test.primitive == Map("less")):
        return False
    return number_in(test.operands[0]) == number_in(otherwise) == 0 and test.operands[1:] == route.operands[1].operands
