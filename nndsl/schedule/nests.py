"""Loop fusion within a stage that is a `nest`: the fewest loops over named axes that make its tensors, for one row.

A value passes from one operation to the next in a register if both run over the same axes. Only a reduction, or a
value that is broadcast, has to be complete first, and so passes through memory to a later loop. A loop exists for the
sake of such *sinks*, and of the stage's results. All else is worked out where it is needed.

The result names no tensor, so equal stages share a kernel.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from nndsl.passes.primitives import Accumulated, StoreOut
from nndsl.schedule.plan import SLOW_FUNCTIONS, Stage, inputs_of, operation
from nndsl.tensor.builder import scalar_value
from nndsl.tensor.einsum import AxisNumbers, Einsum
from nndsl.tensor.elementwise import Map
from nndsl.tensor.program import Tensor, reachable
from nndsl.tensor.reductions import AcrossChannels
from nndsl.tensor.views import View, view_of

REDUCING = ("sum", "max", "product")
WRITING = ("store", "add_to")
SLOW = 10
"""What a transcendental function costs, where a load or a multiplication costs 1."""
CHEAP = 3
"""A value that costs no more, as a product of two loads does, is worked out again sooner than kept in memory."""


class Instruction(NamedTuple):
    """In SSA form: "number", "load", an elementwise function, or one of `WRITING` and `REDUCING`.

    A buffer has the `axes` of the loop, or for a reduction those that it keeps.
    """

    kind: str
    operands: tuple[int, ...] = ()
    buffer: int = -1
    axes: AxisNumbers = ()
    choice: tuple[int, ...] = ()  # of a load: a buffer with one test, and the buffer to read in place of its own if so


class Loop(NamedTuple):
    sizes: tuple[int, ...]
    body: tuple[Instruction, ...]


class NestCode(NamedTuple):
    """Its buffers are first the stage's operands and results, and then temporaries of the sizes in `scratch`."""

    loops: tuple[Loop, ...]
    scratch: tuple[int, ...]
    unpadded: tuple[int, ...]  # the buffers after which nothing may be written: a caller's array, or a slice


@lru_cache(1024)
def nest_of(stage: Stage) -> tuple[NestCode, list[Tensor]]:
    """The code for one slice, and the tensor behind each of its first buffers."""
    return _LoopFuser(stage).code()


def can_overwrite(stage: Stage, state: Tensor) -> bool:
    """Whether the stage reads the past of a state that it makes no later than it writes the present."""
    code, arguments = nest_of(stage)
    past = {number for number, x in enumerate(arguments) if view_of(x) == View(state, view_of(x).delay) != View(state)}
    accesses = [(n, x) for n, loop in enumerate(code.loops) for x in loop.body]
    when, write = next((n, x) for n, x in accesses if x.buffer == arguments.index(state))
    last = max((n for n, x in accesses if past & {x.buffer, *x.choice}), default=-1)
    return last < when or (last == when and write.kind == "store")


def reused_size(code: NestCode) -> int:
    """The values of one row that should stay in the cache from one loop to another."""
    sizes = {x.buffer: math.prod(loop.sizes[axis] for axis in x.axes) for loop in code.loops for x in loop.body}
    loops = Counter(buffer for loop in code.loops for buffer in {x.buffer for x in loop.body} - {-1})
    return sum(sizes[buffer] for buffer, count in loops.items() if count > 1)


def _domain(tensor: Tensor) -> int:
    """The size of the loop that makes it."""
    if isinstance(einsum := tensor.primitive, Einsum):
        return einsum.size(einsum.axes)
    return tensor.operands[0].type.channels if isinstance(einsum, AcrossChannels) else tensor.type.channels


def _reduction(tensor: Tensor) -> str | None:
    primitive = tensor.primitive
    is_reduction = isinstance(primitive, AcrossChannels) or (isinstance(primitive, Einsum) and primitive.reduces)
    return primitive.function if is_reduction else None  # type: ignore[attr-defined]


class _LoopFuser:
    def __init__(self, stage: Stage) -> None:
        self.stage = stage
        self.own = set(stage.tensors)
        self.shapes: dict[Tensor, tuple[int, ...] | None] = {}  # None where any shape of its size will do
        self.direct: dict[Tensor, list[Tensor]] = {}  # the operands that can reach it in registers
        self.awaited: dict[Tensor, set[Tensor]] = {}  # what must be in memory before its loop starts
        self.levels: dict[Tensor, int] = {}
        self.costs: dict[Tensor, int] = {}
        for tensor in stage.tensors:
            self._analyse(tensor)
        in_memory = set(stage.stored).union(*self.awaited.values())
        self.sinks = [tensor for tensor in stage.tensors if tensor in in_memory]

    def _analyse(self, tensor: Tensor) -> None:
        shape = tensor.primitive.sizes if isinstance(tensor.primitive, Einsum) else None
        direct = self.direct[tensor] = []
        awaited = self.awaited[tensor] = set()
        for x in (x for x in inputs_of(tensor) if x in self.own):
            is_alike = x.type.channels == _domain(tensor) and self.shapes[x] in (None, shape or self.shapes[x])
            if not _reduction(x) and (is_alike or x.type.channels == 1):  # one number is a loop invariant
                shape = shape or self.shapes[x]
                direct.append(x)
                awaited |= self.awaited[x]
            else:
                awaited.add(x)
        self.shapes[tensor] = shape
        self.levels[tensor] = max((self.levels[x] + 1 for x in awaited), default=0)
        function = tensor.primitive.function if isinstance(tensor.primitive, Map) else None
        own_cost = SLOW if function in SLOW_FUNCTIONS else int(len(tensor.operands) > 1 or bool(function))
        self.costs[tensor] = own_cost + sum(self.costs[x] if x in direct else 1 for x in inputs_of(tensor))
        if self._is_choice(tensor):
            self.costs[tensor] = 1

    def _is_choice(self, tensor: Tensor) -> bool:
        """Whether it picks one of two whole arrays, as a state's start does. It selects an address, and loads once."""
        if tensor.primitive != Map("where") or not self.own.isdisjoint(tensor.operands):
            return False
        test, first, second = (x.type.channels for x in tensor.operands)
        return test == 1 < first == second

    def _loops(self) -> list[tuple[tuple[int, ...], list[Tensor]]]:
        """Each sink starts in the earliest loop that it can. A loop then goes, if later ones can take all its sinks."""
        loops: dict[tuple[int, int, tuple[int, ...] | None], list[Tensor]] = defaultdict(list)
        for sink in self.sinks:
            loops[self.levels[sink], _domain(sink), self.shapes[sink]].append(sink)
        level_of = dict(self.levels)
        for key in sorted(loops, key=lambda key: (-key[0], key[2] is not None)):
            level, size, shape = key
            homes = {}
            for sink in loops[key]:
                deadline = min((level_of[x] for x in self.sinks if sink in self.awaited[x]), default=len(self.sinks))
                fitting = (
                    x for x in loops if x != key and x[1] == size and shape in (None, x[2]) and level <= x[0] < deadline
                )
                homes[sink] = min(fitting, key=lambda x: x[0], default=None)
            if all(homes.values()):
                for sink in loops.pop(key):
                    home = homes[sink]
                    assert home
                    loops[home].append(sink)
                    level_of[sink] = home[0]
        return [(key[2] or (key[1],), loops[key]) for key in sorted(loops, key=lambda key: key[0])]

    def _bodies(self) -> Iterator[tuple[tuple[int, ...], list[Tensor]]]:
        """The tensors that each loop works out. It adds to the `sinks` those that a later loop finds in memory."""
        made: set[Tensor] = set()

        def is_computed(x: Tensor) -> bool:
            if x in made and x not in self.sinks and self.costs[x] > CHEAP:
                self.sinks.append(x)
            return not (x in made and x in self.sinks)

        for shape, sinks in self._loops():
            body = reachable(filter(is_computed, sinks), lambda x: filter(is_computed, self.direct[x]))
            made.update(x for x in body if _domain(x) == math.prod(shape))
            if body:
                yield shape, sorted(body, key=lambda x: x.number)

    def code(self) -> tuple[NestCode, list[Tensor]]:
        slices = self.stage.slices
        bodies = list(self._bodies())
        reads = (x for tensor in self.stage.tensors for x in inputs_of(tensor) if x not in self.own)
        arguments = list(dict.fromkeys([*reads, *self.stage.stored]))
        buffers = {tensor: number for number, tensor in enumerate(arguments)}
        last_read = {
            x: n for n, (_, body) in enumerate(bodies) for tensor in body for x in (tensor, *inputs_of(tensor))
        }
        scratch: list[int] = []
        holders: list[Tensor] = []
        written: set[Tensor] = set()
        loops = []
        for number, (shape, body) in enumerate(bodies):
            results = [x for x in body if x in self.sinks and x not in written and _domain(x) == math.prod(shape)]
            for x in (x for x in results if x not in buffers):  # a temporary takes the place of a dead one of its size
                free = (n for n, y in enumerate(holders) if last_read[y] < number and scratch[n] == x.type.channels)
                if (place := next(free, len(holders))) == len(holders):
                    holders.append(x)
                    scratch.append(x.type.channels)
                holders[place] = x
                buffers[x] = len(arguments) + place
            written.update(results)
            loops.append(self._loop((shape[0] // slices, *shape[1:]), body, results, buffers))
        unpadded = tuple(buffers[x] for x in self.stage.stored if slices > 1 or isinstance(x.primitive, StoreOut))
        return NestCode(tuple(loops), tuple(size // slices for size in scratch), unpadded), arguments

    def _loop(
        self, shape: tuple[int, ...], body: list[Tensor], results: list[Tensor], buffers: dict[Tensor, int]
    ) -> Loop:
        """Its stores come last, so a state may take the place of its own past."""
        whole = tuple(range(len(shape)))
        numbers: dict[Instruction, int] = {}
        values: dict[Tensor, int] = {}

        def added(instruction: Instruction) -> int:
            return numbers.setdefault(instruction, len(numbers))

        def read(x: Tensor, axes: AxisNumbers, by: Tensor) -> int:
            if x in values and x in self.direct[by]:
                return values[x]
            kind = "load" if scalar_value(x) is None else "number"
            return added(Instruction(kind, (), buffers[x], axes if x.type.channels > 1 else ()))

        for tensor in body:
            primitive = tensor.primitive
            if self._is_choice(tensor):
                test, first, second = (buffers[x] for x in tensor.operands)
                values[tensor] = added(Instruction("load", (), second, whole, (test, first)))
                continue
            inputs = primitive.inputs if isinstance(primitive, Einsum) else [whole] * len(inputs_of(tensor))
            operands = tuple(read(x, axes, tensor) for x, axes in zip(inputs_of(tensor), inputs, strict=True))
            function = primitive.function if isinstance(primitive, Map) else "multiply" if operands[1:] else None
            values[tensor] = added(Instruction(function, operands)) if function else operands[0]
        for tensor in results:
            primitive = operation(tensor)
            axes = primitive.output if isinstance(primitive, Einsum) else () if _reduction(tensor) else whole
            store = "add_to" if isinstance(primitive, Accumulated) else "store"
            added(Instruction(_reduction(tensor) or store, (values[tensor],), buffers[tensor], axes))
        return _coalesced(Loop(shape, tuple(numbers)))


def _coalesced(loop: Loop) -> Loop:
    """Drops axes of one place, and merges neighbouring axes that every buffer has both of, or neither."""
    sizes: list[int] = []
    places: dict[int, int] = {}
    before = None
    for axis, size in enumerate(loop.sizes):
        if size == 1 and (sizes or axis < len(loop.sizes) - 1):
            continue
        if (users := [axis in x.axes for x in loop.body]) == before:
            sizes[-1] *= size
        else:
            sizes.append(size)
        places[axis] = len(sizes) - 1
        before = users
    body = (x._replace(axes=tuple(sorted({places[axis] for axis in x.axes if axis in places}))) for x in loop.body)
    return Loop(tuple(sizes), tuple(body))
