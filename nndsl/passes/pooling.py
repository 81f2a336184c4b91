"""Two passes that shrink the work around a pool: one for its convolution, and one for its gradient."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from nndsl.passes.layout import divide_up, line_cost
from nndsl.passes.primitives import PoolOfChannels
from nndsl.passes.split_k import cost_of_a_row
from nndsl.tensor.builder import Builder, scalar_value
from nndsl.tensor.contractions import Product
from nndsl.tensor.elementwise import Map
from nndsl.tensor.movement import Unfold, Window
from nndsl.tensor.program import Array, Program, Tensor, reachable, users_of
from nndsl.tensor.reductions import Sum
from nndsl.tensor.rewriting import rewritten
from nndsl.tensor.stencils import ArgMaxStencil, LinearStencil, MaxStencil, MaxUnpool

POOLS = MaxStencil | ArgMaxStencil | LinearStencil


class ConvPool(NamedTuple):
    """A convolution, the equations from there to its pool, the wider window, and where that has each weight."""

    product: Tensor
    equations: list[Tensor]
    window: Window
    entries: Array


def fuse_conv_pool(program: Program, lanes: int) -> Program:
    """Fuses a narrow convolution with its pool: one GEMM row makes all positions of a pooling window, as more channels.

    A convolution with fewer channels than lanes wastes most of each vector. Side by side, the positions fill the lanes,
    and since their windows overlap, each load serves several. The pool then combines parts of one row.
    """
    users = users_of(program.tensors)
    wide: dict[Tensor, Tensor] = {}
    for output in program.outputs.values():
        users[output.tensor].append(output.tensor)
    found = {x: match for x in program.tensors if (match := _match(x, users, lanes))}

    def rule(build: Builder, tensor: Tensor, new: Mapping[Tensor, Tensor]) -> Tensor | None:
        if tensor not in found or not isinstance(pool := tensor.primitive, POOLS):
            return None
        product, equations, window, entries = found[tensor]
        repeated = np.tile(np.arange(tensor.type.channels), (1, pool.index.values.shape[1]))

        def widened(x: Tensor) -> Tensor:
            return wide.get(x) or (build.take(new[x], repeated) if x.type.channels > 1 else new[x])

        if product not in wide:
            windows, weights = product.operands
            wider = build.apply(Unfold(window), new[windows.operands[0]])
            wide[product] = build.apply(Product(), wider, build.take(new[weights], entries))
            for x in equations:
                wide[x] = build.apply(x.primitive, *map(widened, x.operands))
        return build.apply(PoolOfChannels(pool), wide[tensor.operands[0]])

    return rewritten(program, rule) if found else program


def _match(pool: Tensor, users: Mapping[Tensor, list[Tensor]], lanes: int) -> ConvPool | None:
    """Only if nothing else reads the convolution's positions. An output counts as its own user."""
    if not isinstance(pool.primitive, POOLS) or pool.type.channels >= lanes:
        return None

    def images(tensor: Tensor) -> list[Tensor]:
        return [x for x in tensor.operands if x.type.positions > 1 and isinstance(tensor.primitive, Map)]

    index = pool.primitive.index
    members = reachable(pool.operands, images)
    product, *equations = sorted(members, key=lambda x: x.number)
    readers = (user for x in members for user in users[x] if user is x or user not in members)
    is_private = all(isinstance(x.primitive, POOLS) and x.primitive.index is index for x in readers)
    is_alike = all(isinstance(x.primitive, Map) and x.type == product.type for x in equations)
    wider = _wider(product, index.values, lanes) if is_private and is_alike else None
    return ConvPool(product, equations, *wider) if wider else None


def _wider(product: Tensor, index: Array, lanes: int) -> tuple[Window, Array] | None:
    """The window that covers those of a pool's positions, and where its matrix has each weight; if that is faster."""
    if type(product.primitive) is not Product or not isinstance(unfold := product.operands[0].primitive, Unfold):
        return None
    windows, weights = product.operands
    origins = unfold.window.origins[index]
    shifts = origins - origins[:, :1]
    if index.min() < 0 or shifts.min() < 0 or (shifts != shifts[0]).any():
        return None
    covered = np.add.outer(shifts[0], unfold.window.taps)
    taps = np.unique(covered)
    sources = windows.operands[0].type.channels
    channels = product.type.channels
    cost = len(index) * len(taps) * sources * line_cost(divide_up(len(covered) * channels, lanes))
    if cost >= product.type.positions * cost_of_a_row(windows, channels, lanes):
        return None
    entries = np.full((len(taps), sources, len(covered), channels), -1)
    for part, own in enumerate(covered):
        entries[np.searchsorted(taps, own), :, part] = np.arange(weights.type.size).reshape(-1, sources, channels)
    return Window(origins[:, 0], taps, unfold.window.positions), entries.reshape(len(taps) * sources, -1)


def sink_unpooling(program: Program) -> Program:
    """Sinks a max-pool's gradient below those of the `relu` and the bias before it, which then take the smaller image.

    `where(0 < y, route(g, peak_at(y)), 0)` is `route(where(0 < peak(y), g, 0), peak_at(y))`. A route only moves values,
    so the bias's sum over positions may be taken before it too.
    """

    def rule(build: Builder, tensor: Tensor, new: Mapping[Tensor, Tensor]) -> Tensor | None:
        if isinstance(total := tensor.primitive, Sum) and total.positions:
            routed = new[tensor.operands[0]]
            return build.apply(total, routed.operands[0]) if isinstance(routed.primitive, MaxUnpool) else None
        if not _is_gated_route(tensor):
            return None
        route = tensor.operands[1]
        cotangent, places = (new[operand] for operand in route.operands)
        assert isinstance(places.primitive, ArgMaxStencil)
        peaks = build.apply(MaxStencil(places.primitive.index), *places.operands)
        return build.apply(route.primitive, (peaks > 0.0).where(cotangent, 0.0), places)

    return rewritten(program, rule) if any(isinstance(x.primitive, MaxUnpool) for x in program.tensors) else program


def _is_gated_route(tensor: Tensor) -> bool:
    if tensor.primitive != Map("where"):
        return False
    test, route, otherwise = tensor.operands
    if not (isinstance(route.primitive, MaxUnpool) and test.primitive == Map("less")):
        return False
    return (
        scalar_value(test.operands[0]) == scalar_value(otherwise) == 0
        and test.operands[1:] == route.operands[1].operands
    )
