"""Fuses a narrow convolution with its pool: one GEMM row makes all positions of a pooling window, as extra channels.

A convolution with fewer channels than lanes wastes most of each vector. Side by side, the positions fill the lanes,
and since their windows overlap, each load serves several. The pool then combines parts of one row.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from nndsl.passes.layout import divide_up, line_cost
from nndsl.passes.primitives import PoolOfChannels
from nndsl.passes.split_k import cost_of_a_row
from nndsl.tensor.builder import Builder
from nndsl.tensor.contractions import Product
from nndsl.tensor.elementwise import Map
from nndsl.tensor.movement import Unfold, Window
from nndsl.tensor.program import Array, Program, Tensor, reachable, users_of
from nndsl.tensor.rewriting import rewritten
from nndsl.tensor.stencils import Blend, Peak, PeakAt

POOLS = Peak | PeakAt | Blend


class Match(NamedTuple):
    """A convolution, the equations from there to its pool, the wider window, and where that has each weight."""

    product: Tensor
    equations: list[Tensor]
    window: Window
    entries: Array


def fuse_conv_pool(program: Program, lanes: int) -> Program:
    users, wide = users_of(program.tensors), dict[Tensor, Tensor]()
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


def _match(pool: Tensor, users: Mapping[Tensor, list[Tensor]], lanes: int) -> Match | None:
    """Only if nothing else reads the convolution's positions. An output counts as its own user."""
    if not isinstance(pool.primitive, POOLS) or pool.type.channels >= lanes:
        return None

    def images(tensor: Tensor) -> list[Tensor]:
        return [x for x in tensor.operands if x.type.positions > 1 and isinstance(tensor.primitive, Map)]

    index, members = pool.primitive.index, reachable(pool.operands, images)
    product, *equations = sorted(members, key=lambda x: x.number)
    readers = (user for x in members for user in users[x] if user is x or user not in members)
    is_private = all(isinstance(x.primitive, POOLS) and x.primitive.index is index for x in readers)
    is_alike = all(isinstance(x.primitive, Map) and x.type == product.type for x in equations)
    wider = _wider(product, index.values, lanes) if is_private and is_alike else None
    return Match(product, equations, *wider) if wider else None


def _wider(product: Tensor, index: Array, lanes: int) -> tuple[Window, Array] | None:
    """The window that covers those of a pool's positions, and where its matrix has each weight; if that is faster."""
    if type(product.primitive) is not Product or not isinstance(unfold := product.operands[0].primitive, Unfold):
        return None
    (windows, weights), origins = product.operands, unfold.window.origins[index]
    shifts = origins - origins[:, :1]
    if index.min() < 0 or shifts.min() < 0 or (shifts != shifts[0]).any():
        return None
    covered = np.add.outer(shifts[0], unfold.window.taps)
    taps, sources, channels = np.unique(covered), windows.operands[0].type.channels, product.type.channels
    cost = len(index) * len(taps) * sources * line_cost(divide_up(len(covered) * channels, lanes))
    if cost >= product.type.positions * cost_of_a_row(windows, channels, lanes):
        return None
    entries = np.full((len(taps), sources, len(covered), channels), -1)
    for part, own in enumerate(covered):
        entries[np.searchsorted(taps, own), :, part] = np.arange(weights.type.size).reshape(-1, sources, channels)
    return Window(origins[:, 0], taps, unfold.window.positions), entries.reshape(len(taps) * sources, -1)
