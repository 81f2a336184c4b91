"""Rematerialization of *wide* tensors: those of a cell with axes that are far larger than what enters or leaves it.

A matrix state and the terms of its update are wide. Storing them for each step, as a backward pass would want, costs
more than working them out again. So the backward pass gets copies of its own, which read only the state. Each state
gets a `Restore`, with which a schedule can keep checkpoints in place of all steps (Chen et al., 2016). Where nothing
that reads a state has to run backward, as in plain linear attention, the recurrence simply runs once more, and needs no
checkpoints. A sum of wide terms over steps or rows becomes `Accumulated`.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import reduce

import networkx as nx

from nndsl.passes.primitives import Accumulated, PartialSum, Restore, SumOfPartials
from nndsl.tensor.builder import Builder
from nndsl.tensor.einsum import Einsum
from nndsl.tensor.elementwise import Broadcast, Map
from nndsl.tensor.leaves import Input
from nndsl.tensor.movement import Delay, Take
from nndsl.tensor.program import Primitive, Program, Tensor, ancestors, reachable, users_of
from nndsl.tensor.reductions import AcrossChannels, Sum

WIDER_THAN_PORTS = 4
"""Up to so many times a cell's ports, a tensor is cheap enough to store."""
NARROWER_THAN_STATES = 16
"""So is one that is so many times smaller than the largest state beside it, such as a weighting of a memory's slots."""
WITHIN_ROWS = (Map, Broadcast, Einsum, AcrossChannels, Take, Delay, Accumulated, Restore)


def has_axes(program: Program) -> bool:
    return any(isinstance(tensor.primitive, Einsum) for tensor in program.tensors)


def wide_tensors(program: Program) -> set[Tensor]:
    """Sizes are compared within each region of the program that no GEMM, input or output interrupts."""
    inner = {x for x in program.tensors if x.type.batch and type(x.primitive) in WITHIN_ROWS}
    copies_in = (x for x in inner if isinstance(x.primitive, Take) and isinstance(x.operands[0].primitive, Input))
    inner -= {x for x in copies_in if x.type.size <= x.operands[0].type.size}  # a larger one goes to pairs
    users = users_of(program.tensors)
    regions = nx.utils.UnionFind(inner)
    for tensor in inner:
        regions.union(tensor, *inner.intersection(tensor.operands))
    wide = set()
    for region in regions.to_sets():
        if not any(isinstance(x.primitive, Einsum) for x in region):
            continue
        entering = (
            y for x in region for y in x.operands if y.type.time >= x.type.time and y.type.batch and y not in inner
        )
        leaving = (x for x in region if any(y not in inner and _summed(y) is None for y in users[x]))
        ports = max((x.type.size for x in (*entering, *leaving)), default=1)
        state = max((x.type.size for x in region if isinstance(x.primitive, Delay)), default=0)
        least = max(WIDER_THAN_PORTS * ports, state // NARROWER_THAN_STATES + 1)
        wide |= {x for x in region if x.type.size >= least and _summed(x) is None}
    return wide


def clusters(wide: Collection[Tensor], users: Mapping[Tensor, Sequence[Tensor]]) -> list[tuple[set[Tensor], ...]]:
    """The tensors with time that meet through wide ones, around a state: those of the forward pass, and the others."""
    meetings = nx.Graph((x, user) for x in wide if x.type.time for user in users.get(x, ()) if user.type.time)
    found = sorted(nx.connected_components(meetings), key=lambda each: min(x.number for x in each))
    with_states = (each for each in found if any(isinstance(x.primitive, Delay) for x in each))
    return [tuple({x for x in each if x.is_derivative == side} for side in (False, True)) for each in with_states]


def _run_again(wide: Collection[Tensor], program: Program) -> set[Tensor]:
    """The clusters whose gradients can be taken in the order in which their states are made."""
    users = users_of(program.tensors)
    found = set()
    for forward, readers in clusters(wide, users):
        between = reachable(readers, users.__getitem__) & reachable(readers, lambda x: x.operands)
        if len({x.primitive.steps < 0 for x in forward | between if isinstance(x.primitive, Delay)}) == 1:
            found |= forward
    return found


def _maxima(wide: Collection[Tensor], program: Program) -> set[Tensor]:
    """The maxima of wide tensors, and what follows from them value by value.

    A copy may round otherwise than its original, so `x == max(x)` finds a winner only if both sides are copies.
    """
    users = users_of(program.tensors)

    def onward(x: Tensor) -> list[Tensor]:
        maps = (y for y in users[x] if isinstance(y.primitive, Map | Broadcast) and not y.is_derivative)
        return [y for y in maps if y.primitive != Map("stop_gradient")]

    def is_maximum(x: Tensor) -> bool:
        return isinstance(x.primitive, Einsum | AcrossChannels) and x.primitive.function == "max"

    return reachable((y for x in wide for y in users[x] if is_maximum(y) and not y.is_derivative), onward)


def _summed(tensor: Tensor) -> Sum | None:
    """Its primitive, if it is a sum over all steps that a loop nest could add to."""
    primitive = tensor.primitive.of if isinstance(tensor.primitive, PartialSum) else tensor.primitive
    fits = isinstance(primitive, Sum) and not tensor.type.time and (tensor.type.batch or tensor.type.positions == 1)
    return primitive if fits and isinstance(primitive, Sum) else None


def rematerialize(program: Program, rows_take_turns: bool = True) -> Program:
    """It must be the last pass, since any rewrite would merge the copies with their originals.

    If `rows_take_turns`, as those of a chunk do on the CPU, they can add to one sum. Otherwise each has its own.
    """
    if not (has_axes(program) and (wide := wide_tensors(program))):
        return program
    build = Builder()
    new: dict[Tensor, Tensor] = {}
    rerun = _run_again(wide, program)
    delays = [x for x in program.tensors if isinstance(x.primitive, Delay)]
    states = dict.fromkeys(x.operands[0] for x in delays if x in wide and x not in rerun)
    recomputed = {x for x in wide if not x.is_derivative and (x in rerun or not isinstance(x.primitive, Delay))}
    recomputed |= _maxima(wide, program)
    for_gradients: dict[Tensor, Tensor] = {}
    for_restores: dict[Tensor, Tensor] = {}

    def again(tensor: Tensor, made: dict[Tensor, Tensor], kept: Collection[Tensor]) -> Tensor:
        if tensor not in recomputed or tensor in kept:
            return new[tensor]
        for x in _needed(tensor, recomputed, made, kept):
            operands = () if isinstance(x.primitive, Delay) else x.operands  # a delay gets its own at the end
            made[x] = build.again(x, *(made.get(operand) or new[operand] for operand in operands))
        return made[tensor]

    for tensor in program.tensors:
        build.differentiating = tensor.is_derivative
        if isinstance(tensor.primitive, Delay):
            new[tensor] = build.delay_of_later(tensor.primitive.steps, tensor.type)
            continue
        operands = [
            again(x, for_gradients, states) if tensor.is_derivative and (x in wide or tensor in wide) else new[x]
            for x in tensor.operands
        ]
        if not ((total := _summed(tensor)) and tensor.operands[0] in wide and (total.time or rows_take_turns)):
            new[tensor] = build.again(tensor, *operands)
            continue
        own = Accumulated(total.time, total.batch and rows_take_turns, total.positions and rows_take_turns)
        rest = Sum(False, total.batch > own.batch, total.positions > own.positions)
        steps: list[Primitive] = [own, rest] if rest.batch or rest.positions else [own]
        if own.batch or isinstance(tensor.primitive, PartialSum):
            steps[-1:] = [
                PartialSum(steps[-1]),
                *([] if isinstance(tensor.primitive, PartialSum) else [SumOfPartials()]),
            ]
        new[tensor] = reduce(lambda x, primitive: build.apply(primitive, x), steps, operands[0])
    build.differentiating = True
    for delay in delays:
        new[delay].operands = (new[delay.operands[0]],)
        if delay in for_gradients:
            for_gradients[delay].operands = (again(delay.operands[0], for_gradients, states),)
    trains = any(x.is_derivative for x in wide)
    restores = [
        build.apply(Restore(), again(x, for_restores, ()), new[x]) for x in states if trains and x in recomputed
    ]
    outputs = {name: output._replace(tensor=new[output.tensor]) for name, output in program.outputs.items()}
    result = build.program(outputs, {name: new[value] for name, value in program.updates.items()})
    return replace(result, tensors=tuple(ancestors([*result.tensors, *restores])), prologue=program.prologue)


def _needed(root: Tensor, among: Collection[Tensor], *stops: Collection[Tensor]) -> list[Tensor]:
    """The root and what it is made of `among` these tensors, short of the `stops`, in order."""

    def is_open(x: Tensor) -> bool:
        return x in among and not any(x in stop for stop in stops)

    found = reachable(filter(is_open, [root]), lambda x: filter(is_open, x.operands))
    return sorted(found, key=lambda x: x.number)
