"""Finds the cycles that are ONNX's `RNN`, `LSTM` or `GRU`.

A pattern finds the sum at each gate. Its terms inside the cycle must be products with the previous output, which give
the operator's R, or peepholes, which give P. Its terms outside the cycle give X, W and B.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import TensorProto

from nndsl.onnx.exporting.builder import OnnxTensor
from nndsl.onnx.exporting.patterns import Pattern, matches
from nndsl.onnx.exporting.translator import Translator
from nndsl.tensor.contractions import Lookup
from nndsl.tensor.elementwise import Map
from nndsl.tensor.leaves import Input
from nndsl.tensor.movement import Delay
from nndsl.tensor.program import Array, Tensor
from nndsl.tensor.scans import Scan

LSTM_OUTPUT: Pattern = ("multiply", ("sigmoid", "o"), ("tanh", "c"))
LSTM_MEMORY: Pattern = (
    "add",
    ("multiply", ("sigmoid", "f"), ("delay", "c")),
    ("multiply", ("sigmoid", "i"), ("tanh", "g")),
)
_KEPT: Pattern = ("multiply", ("sigmoid", "z"), ("delay", "h"))
GRU_OUTPUT: Pattern = ("add", ("multiply", ("subtract", 1.0, ("sigmoid", "z")), ("tanh", "n")), _KEPT)
GRU_RESET: Pattern = ("multiply", ("sigmoid", "r"), "reset")

Lagged = tuple[Tensor, int]  # a tensor, so many steps ago


@dataclass(frozen=True)
class CellMatch:
    """A match of one of ONNX's recurrent operators."""

    operator: str
    gates: Sequence[Tensor]  # the sum at each gate, in ONNX's order
    looped: Sequence[Lagged]  # what each gate's loop multiplies by R
    attributes: Mapping[str, Any] = field(default_factory=dict)
    peepholes: Sequence[Lagged] = ()  # what each of the first gates may read unit by unit
    reset: Tensor | None = None  # the last gate's loop, in a GRU that resets after the product
    memory: Tensor | None = None  # an LSTM's second state


def standard_operator(translator: Translator, scan: Scan, results: Sequence[Tensor]) -> bool:
    """Emits the cycle as one operator, if there is one. The `results` must need only its output."""
    outputs = {_lagged(x)[0] for x in results}
    out = _lagged(results[0])[0]
    steps = {abs(x.primitive.steps) for x in scan.tensors if isinstance(x.primitive, Delay)}
    if len(outputs) > 1 or steps != {1} or translator.source.shape(out) != (out.type.channels,):
        return False
    cycle = _Cycle(translator, scan, out)
    found = next(filter(None, map(cycle.emit, cycle.candidates())), None)
    if found:
        translator.translated[out] = found
        for delay in (x for x in results if x is not out):
            translator.translate(delay)
    return found is not None


def _lagged(tensor: Tensor) -> Lagged:
    return (tensor.operands[0], 1) if isinstance(tensor.primitive, Delay) else (tensor, 0)


class _Cycle:
    """A cycle of the program, whose output is `out`."""

    def __init__(self, translator: Translator, scan: Scan, out: Tensor) -> None:
        self.translator = translator
        self.source = translator.source
        self.members = set(scan.tensors)
        self.direction = "reverse" if scan.backward else "forward"
        delays = self.source.lowering.clock_of
        self.clock = next((delays[x] for x in scan.tensors if x in delays), None)
        self.out = out
        self.size = out.type.channels

    def candidates(self) -> Iterator[CellMatch]:
        previous = self.out, 1
        for function in ("tanh", "relu", "sigmoid"):
            for bound in matches((function, "x"), self.out, {}):
                yield CellMatch("RNN", [bound["x"]], [previous], {"activations": [function.title()]})
        for shown in matches(LSTM_OUTPUT, self.out, {}):
            for bound in matches(LSTM_MEMORY, memory := shown["c"], shown):
                peepholes = [(memory, 1), (memory, 0), (memory, 1)]
                gates = [bound[gate] for gate in "iofg"]
                yield CellMatch("LSTM", gates, [previous] * 4, peepholes=peepholes, memory=memory)
        for updated in matches(GRU_OUTPUT, self.out, {"h": self.out}):
            looped = self._terms(updated["n"], inside=True)
            for term in looped if len(looped) == 1 else ():
                for bound in matches(GRU_RESET, term, updated):
                    gates = [bound[gate] for gate in "zrn"]
                    yield CellMatch("GRU", gates, [previous] * 3, {"linear_before_reset": 1}, reset=bound["reset"])
            for gated in (term.operands[0] for term in looped[:1]):
                for bound in matches(("multiply", ("sigmoid", "r"), ("delay", "h")), gated, updated):
                    yield CellMatch("GRU", [bound[gate] for gate in "zrn"], [previous, previous, (gated, 0)])

    def emit(self, form: CellMatch) -> OnnxTensor | None:
        """None if the cycle has a term that the operator has no place for."""
        build = self.translator.build
        loops = self._loop_weights(form)
        loop_terms = self._terms(form.reset, inside=False) if form.reset else []
        if loops is None or any(term not in self.source.constants for term in loop_terms):
            return None
        sources = self._sources(form.gates)
        if not sources:
            return None
        recurrence, peepholes = loops
        biases = np.zeros((2, len(form.gates), self.size))
        biases[0] = [self._bias(self._terms(gate, inside=False)) for gate in form.gates]
        biases[1, -1] = self._bias(loop_terms)
        weights = np.concatenate(list(sources.values()), 2).reshape(1, len(recurrence), -1)
        clocks = self.source.clocks
        lengths = clocks.lengths(self.clock) if clocks.is_padded(self.clock) else None
        optional: list[Any] = [build("Cast", lengths, to=TensorProto.INT32) if lengths else ""]
        pasts = [self.translator.state.past(state, self.clock) for state in (self.out, form.memory) if state]
        optional += [build("Unsqueeze", past.latest(1), [0]) if past else "" for past in pasts]
        optional += [peepholes.reshape(1, -1)] if peepholes.any() else []
        x = build("Concat", *sources, axis=-1) if len(sources) > 1 else next(iter(sources))
        x = build.transposed(x, [1, 0, 2])
        inputs = [weights, recurrence[None], biases.reshape(1, -1), *optional]
        attributes = {"hidden_size": self.size, "direction": self.direction, **form.attributes}
        steps = build.local(form.operator)
        finals = [(past, build.local("final")) for past in pasts if past]
        build.add(form.operator, build.names(x, *inputs), [steps, *(final for _, final in finals)], **attributes)
        for past, final in finals:
            past.ends_with(build("Squeeze", final, [0]), 1)
        return OnnxTensor(build.transposed(build("Squeeze", steps, [1]), [1, 0, 2]), 2)

    def _terms(self, total: Tensor, inside: bool) -> list[Tensor]:
        """Those of a sum's terms that are in the cycle, or else the others. A shared sum outside stays one term."""
        if total.primitive == Map("add") and (total in self.members or len(self.source.users[total]) == 1):
            return [term for operand in total.operands for term in self._terms(operand, inside)]
        return [total] if (total in self.members) == inside else []

    def _bias(self, terms: Sequence[Tensor]) -> Array:
        constants = self.source.constants
        return sum((constants[term][0] for term in terms if term in constants), np.zeros(self.size))

    def _loop_weights(self, form: CellMatch) -> tuple[Array, Array] | None:
        """The operator's R and P."""
        recurrence = np.zeros((len(form.gates), self.size, self.size))
        peepholes = np.zeros((len(form.peepholes), self.size))
        for number, gate in enumerate([*form.gates[:-1], form.reset or form.gates[-1]]):
            for term in self._terms(gate, inside=True):
                matrix = self.source.matrix(term)
                if matrix is not None and _lagged(term.operands[0]) == form.looped[number]:
                    recurrence[number] += matrix.T
                    continue
                for bound in matches(("multiply", "x", "weight"), term, {}):
                    if _lagged(bound["x"]) in form.peepholes[number:][:1] and bound["weight"] in self.source.constants:
                        peepholes[number] += self._bias([bound["weight"]])
                        break
                else:
                    return None
        return recurrence.reshape(-1, self.size), peepholes

    def _sources(self, gates: Sequence[Tensor]) -> dict[str, Array]:
        """The parts of X, each with its part of W. A term that is no product passes through an identity matrix."""
        translator = self.translator
        build = translator.build
        sources: dict[str, Array] = {}

        def connect(x: OnnxTensor, matrix: Array, gate: int) -> None:
            name = x.name
            if x.lead < 2:
                shape = build("Concat", translator.clocks.extents(2), [1], axis=0)
                name = build("Expand", build("Unsqueeze", name, [-2]), shape)
            sources.setdefault(name, np.zeros((len(gates), self.size, len(matrix))))[gate] += matrix.T

        for number, gate in enumerate(gates):
            for term in self._terms(gate, inside=False):
                if term in self.source.constants:
                    continue
                is_embedding = term.primitive == Lookup() and isinstance(term.operands[0].primitive, Input)
                table = self.source.constants[term.operands[1]] if is_embedding else None
                if (matrix := self.source.matrix(term)) is not None:
                    connect(*translator.flat_operand(term.operands[0], matrix), number)
                elif table is not None and len(table) <= len(gates) * self.size:  # one-hot rows are the narrower X
                    one_hot = build("Gather", np.eye(len(table)), translator.integers(term.operands[0]))
                    connect(OnnxTensor(one_hot, translator.lead(term)), table, number)
                else:
                    identity = np.eye(self.size) if term.type.channels > 1 else np.ones((1, self.size))
                    connect(translator.value(term, ()), identity, number)
        return sources
