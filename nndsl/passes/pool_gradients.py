"""Sinks a max-pool's gradient (unpooling) below the gradients of the `relu` and the bias that came before the pool.

Those then work on the pooled image, which is several times smaller.
"""

from collections.abc import Mapping

from nndsl.tensor.builder import Builder, number_in
from nndsl.tensor.elementwise import Map
from nndsl.tensor.program import Program, Tensor
from nndsl.tensor.reductions import Sum
from nndsl.tensor.rewriting import rewritten
from nndsl.tensor.stencils import Peak, PeakAt, Route


def sink_unpooling(program: Program) -> Program:
    """`where(0 < y, route(g, peak_at(y)), 0)` is `route(where(0 < peak(y), g, 0), peak_at(y))`.

    A route only moves values, so the bias's sum over positions may be taken before it too.
    """

    def rule(build: Builder, tensor: Tensor, new: Mapping[Tensor, Tensor]) -> Tensor | None:
        if isinstance(total := tensor.primitive, Sum) and total.positions:
            routed = new[tensor.operands[0]]
            return build.apply(total, routed.operands[0]) if isinstance(routed.primitive, Route) else None
        if not _is_gated_route(tensor):
            return None
        route = tensor.operands[1]
        cotangent, places = (new[operand] for operand in route.operands)
        assert isinstance(places.primitive, PeakAt)
        peaks = build.apply(Peak(places.primitive.index), *places.operands)
        return build.apply(route.primitive, (peaks > 0.0).where(cotangent, 0.0), places)

    return rewritten(program, rule) if any(isinstance(x.primitive, Route) for x in program.tensors) else program


def _is_gated_route(tensor: Tensor) -> bool:
    if tensor.primitive != Map("where"):
        return False
    test, route, otherwise = tensor.operands
    if not (isinstance(route.primitive, Route) and test.primitive == Map("less")):
        return False
    return number_in(test.operands[0]) == number_in(otherwise) == 0 and test.operands[1:] == route.operands[1].operands
