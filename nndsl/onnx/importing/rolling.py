"""Loop rerolling: a Python loop over time, which tracing has unrolled, becomes a cycle of layers again.

The iterations are traced as they stand, each into layers that are right at its one step, and that read earlier
iterations through `EARLIER` layers. The last iteration is then copied, with each such read turned to the copy's own
past. That is a guess, so a bisimulation proves that every iteration computes what the cycle does at its step.
"""

import hashlib
import itertools
from collections import Counter
from collections.abc import Collection, Hashable, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import onnx
from scipy import sparse

from nndsl.onnx.importing.ir import VARIABLE, DraftArrow, DraftLayer, DraftPort, Unsupported
from nndsl.onnx.importing.node import OnnxNode
from nndsl.onnx.importing.tracing import EARLIER, TAG_BITS, ZERO, Traced, Tracer
from nndsl.tensor.program import Array

START = "start"  # the cell of the zeros that a state begins with
FEWEST_ITERATIONS = 3  # the first differs from the rest, so with fewer nothing shows what repeats
READING_WEIGHTS = ("Gemm", "MatMul", "Transpose", "Identity")
TAKING_STATES = {"Gemm": 1, "MatMul": 1, "Add": 2, "Sub": 2, "Mul": 2, "Concat": None}  # among so many first inputs
Claim = tuple[DraftLayer, int, DraftLayer, int]  # an unrolled layer at a step equals a rolled one at a step


def may_be_unrolled(graph: onnx.GraphProto, constants: Mapping[str, Array]) -> bool:
    """Whether it uses one matrix again and again, perhaps under several names."""
    read = (constants.get(name) for node in graph.node if node.op_type in READING_WEIGHTS for name in node.input)
    uses = Counter((x.shape, x[0].tobytes()) for x in read if x is not None and x.ndim == 2 and x.size)
    return max(uses.values(), default=0) >= FEWEST_ITERATIONS - 1


class Roller:
    def __init__(self, tracer: Tracer) -> None:
        self.tracer = tracer
        (self.clock,) = tracer.clocks
        self._copies: dict[tuple[DraftLayer, int], DraftLayer] = {}
        self._rolled: set[DraftLayer] = set()
        self._signature = cache(self._signature_of)
        self._local = cache(_local_signature)
        self._is_unrolled = cache(self._reads_earlier)

    def trace_starts(self, node: OnnxNode) -> None:
        """Keeps a state of zeros from being folded, so that the first iteration looks like the others."""
        tracer = self.tracer
        for position, x in enumerate(node.inputs[: TAKING_STATES.get(node.operator, 0)]):
            if isinstance(x, np.ndarray) and x.dtype.kind == "f" and x.shape[:-1] == (tracer.batch,) and not x.any():
                layer = tracer.add(DraftLayer(x.shape[1:], cell=START))
                node.inputs[position] = Traced(tracer.all_tags(None) | tracer.units(layer) << TAG_BITS, x.dtype, layer)
                node.derived[position] = None

    def stacked(self, x: Traced) -> Traced:
        """Rolls a tensor that has one iteration's result at each step. Any other stays as it is."""
        steps = self.tracer.steps_and_rows(x.ids)[0]
        axis = next((n for n in range(x.ndim) if np.diff(steps, axis=n).any()), None)
        in_order = axis is not None and x.shape[axis] == self.clock.steps
        if axis is None or not in_order or (np.moveaxis(steps, axis, -1) != range(1, self.clock.steps + 1)).any():
            return x
        units = self._roll(np.moveaxis(x.ids >> TAG_BITS, axis, 0))
        return Traced(np.expand_dims(units, axis) << TAG_BITS | self.tracer.tags(x.ids), x.dtype)

    def final(self, x: Traced) -> Traced:
        """Rolls a result of the last iteration, which is then one value for the sequence. Any other stays as it is."""
        tracer = self.tracer
        if (tracer.steps_and_rows(x.ids)[0] != self.clock.steps).any():
            return x
        ids = self._roll(x.ids[None] >> TAG_BITS) << TAG_BITS | tracer.tags(x.ids)
        return Traced(tracer.without_time(ids, lambda layer: tracer.at_end(layer, first=False)), x.dtype)

    def has_rolled(self, layers: Collection[DraftLayer]) -> bool:
        """Whether these layers, which the outputs need, hold a loop, and nothing of its first iteration."""
        return bool(self._rolled) and all(layer.cell != START for layer in layers)

    def _roll(self, units: Array) -> Array:
        """For the units at each of the last so many steps, those of the cycle."""
        tracer = self.tracer
        latest = {self._signature(layer): layer for layer in tracer.layers if layer not in self._rolled}
        rolled = units[-1].copy()
        if ((units == ZERO) != (rolled == ZERO)).any():
            raise Unsupported("its iterations differ")
        for last, mask in list(tracer.owners(units[-1])):
            copy = self._copy(last, 0, latest)
            rolled[mask] += copy.offset - last.offset
            for step, own in enumerate(units[:, mask], self.clock.steps - len(units) + 1):
                layer = tracer.first_owner(own)
                if not layer or not np.array_equal(own - layer.offset, units[-1][mask] - last.offset):
                    raise Unsupported("its iterations differ")
                self._prove((layer, step, copy, step))
        return np.asarray(rolled)

    def _copy(self, layer: DraftLayer, back: int, latest: Mapping[Hashable, DraftLayer]) -> DraftLayer:
        """The layer in the cycle. If it is of an iteration so many steps `back`, its delay moves to its arrows."""
        if not (self._is_unrolled(layer) and layer.clock):
            return layer
        if (layer, back) in self._copies:
            return self._copies[layer, back]
        copy = self._copies[layer, back] = replace(layer, ports={}, params=dict(layer.params))
        self._rolled.add(self.tracer.add(copy))
        for name, port in layer.ports.items():
            copy.ports[name] = DraftPort([self._arrow(arrow, back, latest) for arrow in port.arrows], port.bias)
        return copy

    def _arrow(self, arrow: DraftArrow, back: int, latest: Mapping[Hashable, DraftLayer]) -> DraftArrow:
        source, delay = _through_earlier(arrow.source)
        back += delay
        if back >= FEWEST_ITERATIONS:
            raise Unsupported("its iterations differ")
        twin = latest.get(self._signature(source), source) if back else source
        if back and twin is source and self._is_unrolled(source):  # no state, but work on one, as `h @ W` is
            return replace(arrow, source=self._copy(source, back, latest))
        return replace(arrow, source=self._copy(twin, 0, latest), delay=arrow.delay + back * bool(source.clock))

    def _prove(self, claim: Claim) -> None:
        waiting = [claim]
        proved = set()
        while waiting:
            if (claim := waiting.pop()) in proved:
                continue
            proved.add(claim)
            old, old_step, new, step = claim
            old, delay = _through_earlier(old)
            old_step -= delay
            if old.cell == START and step < 1:
                continue
            if old is new and not self._is_unrolled(old) and (old_step == step or not old.clock):
                continue
            is_local = not old.loops and all(x.style not in ("last", "average") for x in old.arrows)
            if step < 1 or not (old.ports and is_local) or self._local(old) != self._local(new):
                raise Unsupported("its iterations differ")
            for a, b in zip(old.arrows, new.arrows, strict=True):
                waiting.append((a.source, old_step - a.delay, b.source, step - b.delay))

    def _reads_earlier(self, layer: DraftLayer) -> bool:
        if layer in self._rolled:
            return False
        return layer.purpose == EARLIER or layer.cell == START or any(self._is_unrolled(x.source) for x in layer.arrows)

    def _signature_of(self, layer: DraftLayer) -> Hashable:
        """A Merkle hash of what it computes within its iteration."""
        if layer.purpose == EARLIER or not layer.ports or layer in self._rolled:
            return layer.purpose == EARLIER or layer
        self._is_unrolled(layer)  # in the order of the layers, so that the recursion stays shallow
        return hash((self._local(layer), *(self._signature(arrow.source) for arrow in layer.arrows)))


def _through_earlier(layer: DraftLayer) -> tuple[DraftLayer, int]:
    arrow = next(layer.arrows) if layer.purpose == EARLIER else DraftArrow(layer)
    return arrow.source, arrow.delay


def _local_signature(layer: DraftLayer) -> Hashable:
    """All that it computes from its sources, whatever its variables are called."""
    numbers = dict(zip((*layer.ports, *layer.params), itertools.count()))
    formula = VARIABLE.sub(lambda found: f"v{numbers[found[0]]}", layer.formula)
    ports = (
        (_digest(x.bias), *((a.style, a.value, _digest(a.weight)) for a in x.arrows)) for x in layer.ports.values()
    )
    cell = layer.cell, layer.definition, *layer.arguments
    return layer.shape, formula, cell, tuple(ports), tuple(map(_digest, layer.params.values()))


def _digest(values: Any) -> Hashable:
    if sparse.issparse(values):
        return values.shape, *map(_digest, (values.data, values.indices, values.indptr))
    return None if values is None else (values.shape, hashlib.sha256(values.tobytes()).digest())
