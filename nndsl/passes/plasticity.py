"""Recognizes the plastic sparse weights that change only at events, in the tensors that `lower/synapses.py` makes."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from nndsl.passes.event_primitives import EventUpdate, Leaf, PairsBySource, UpdateLine
from nndsl.passes.spikes import fewest_gates
from nndsl.tensor.einsum import Einsum
from nndsl.tensor.elementwise import Broadcast, Map
from nndsl.tensor.leaves import Constant
from nndsl.tensor.movement import Delay, Take
from nndsl.tensor.program import Array, Tensor, reachable
from nndsl.tensor.reductions import Final

Users = Mapping[Tensor, list[Tensor]]


@dataclass(frozen=True)
class PlasticSum:
    """`total` is the sum, for each target, of `weights` times the `source` at `index`, which is in ELLPACK form."""

    total: Tensor
    weights: Tensor
    source: Tensor
    index: Array
    inner: frozenset[Tensor]  # what lies between `weights` and `total`


@dataclass(frozen=True)
class PlasticWeight:
    """`summed.weights` is `where(first step, stored, delay)`, and `update` stands for the delay's operand."""

    summed: PlasticSum
    update: EventUpdate
    leaves: list[Tensor]
    gates: list[Tensor]
    replaced: frozenset[Tensor]  # all that follows from the weights and has a value for each pair

    @property
    def delay(self) -> Tensor:
        return self.summed.weights.operands[2]


def as_plastic_sum(total: Tensor) -> PlasticSum | None:
    einsum = total.primitive
    if not (isinstance(einsum, Einsum) and einsum.function == "sum" and (einsum.axes, einsum.output) == ((0, 1), (1,))):
        return None
    inner = []
    factors = total.operands
    exists = None
    if len(factors) == 1 and factors[0].primitive == Map("where"):
        mask, product, _ = factors[0].operands
        if not (isinstance(mask.primitive, Constant) and product.primitive == Map("multiply")):
            return None
        inner = [factors[0], product]
        factors = product.operands
        exists = mask.primitive.table.values != 0
    match factors:
        case (Tensor(Map("where"), (test, _, Tensor(Delay(1)))) as weights, Tensor(Take(index), (source,))):
            is_plain = test.type.size == total.type.positions == 1 and index.values.size == einsum.size((0, 1))
            if is_plain and np.all((index.values >= 0) == (True if exists is None else exists)):
                return PlasticSum(total, weights, source, index.values.reshape(einsum.sizes), frozenset(inner))
    return None


def as_plastic_weight(
    summed: PlasticSum, pairs: PairsBySource, users: Users, spiking: Collection[Tensor], results: Collection[Tensor]
) -> PlasticWeight | None:
    """None unless the update is elementwise and zero between events, and nothing else reads all of the weights."""
    delay = summed.weights.operands[2]
    (new,) = delay.operands
    replaced = reachable([summed.weights], lambda x: (user for user in users[x] if _is_elementwise(user)))
    readers = {user for x in (delay, *replaced - {new}) for user in users[x]} - replaced
    last_readers = {user for user in users[new] if not isinstance(user.primitive, Final)}
    if new not in replaced or readers != {summed.total} or last_readers != {delay} or not replaced.isdisjoint(results):
        return None
    update = _Update(summed, pairs)
    if not update.add_all(new):
        return None
    candidates = [n for n, x in enumerate(update.lines, 1) if isinstance(x, Leaf) and update.operands[x[0]] in spiking]
    if not (gates := fewest_gates(update.lines, update.operands, candidates)):
        return None
    gates.sort(key=lambda gate: update.leaf(gate).through or 0)  # those of the source first: they need no scatter
    primitive = EventUpdate(pairs, tuple(update.lines), tuple(gates), tuple(update.indexes))
    listed = [update.operands[update.leaf(gate).operand] for gate in gates]
    return PlasticWeight(summed, primitive, update.operands[3:], listed, frozenset(replaced))


def _is_elementwise(tensor: Tensor) -> bool:
    return isinstance(tensor.primitive, Map | Broadcast)


@dataclass
class _Update:
    """Collects the lines of an `EventUpdate`: the elementwise tensors that have a value for each pair."""

    summed: PlasticSum
    pairs: PairsBySource
    lines: list[UpdateLine] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.operands = list(self.summed.weights.operands)
        self.indexes = [self.pairs.sources]
        self._numbers: dict[tuple[Tensor, int | None], int] = {}

    def leaf(self, number: int) -> Leaf:
        line = self.lines[number - 1]
        assert isinstance(line, Leaf)
        return line

    def add_all(self, new: Tensor) -> bool:
        def is_inner(x: Tensor) -> bool:
            return _is_elementwise(x) and x.type.size == new.type.size and x.type.time and x is not self.summed.weights

        line_of = {self.summed.weights: 0}
        for x in sorted(reachable([new], lambda x: x.operands if is_inner(x) else ()), key=lambda x: x.number):
            if x in line_of:
                continue
            if not is_inner(x):
                if (number := self._add_leaf(x)) is None:
                    return False
                line_of[x] = number
            elif isinstance(x.primitive, Map):
                line_of[x] = self._add((x.primitive.function, tuple(line_of[operand] for operand in x.operands)))
            else:
                line_of[x] = line_of[x.operands[0]]
        return line_of[new] == len(self.lines) > 0

    def _add_leaf(self, x: Tensor) -> int | None:
        """None if it has a value of its own for each pair and step, which leaves nothing to save."""
        match x.primitive:
            case _ if x.type.size == 1:
                return self._read(x, None)
            case Take(index):
                x, channels = x.operands[0], index.values.ravel()[self.pairs.places]
            case Einsum(sizes, ((1,),), (0, 1)) if sizes == self.pairs.shape:
                x, channels = x.operands[0], self.pairs.targets
            case _ if not x.type.time:
                channels = self.pairs.places
            case _:
                return None
        if channels.min() < 0 or x.type.size == 1:
            return None
        for through, known in enumerate(self.indexes):
            if np.array_equal(channels, known):
                return self._read(x, through)
        self.indexes.append(channels)
        return self._read(x, len(self.indexes) - 1)

    def _read(self, x: Tensor, through: int | None) -> int:
        """A factor that is one number is applied pair by pair, which spares a pass over all the units."""
        if (x, through) in self._numbers:
            return self._numbers[x, through]
        if through is not None and x.primitive == Map("multiply") and min(y.type.size for y in x.operands) == 1:
            factors = tuple(self._read(y, through if y.type.size > 1 else None) for y in x.operands)
            self._numbers[x, through] = self._add(("multiply", factors))
        else:
            self.operands.append(x)
            self._numbers[x, through] = self._add(Leaf(len(self.operands) - 1, through))
        return self._numbers[x, through]

    def _add(self, line: UpdateLine) -> int:
        self.lines.append(line)
        return len(self.lines)
