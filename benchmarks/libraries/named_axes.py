"""A cell with named axes as a peer's scan. An array has a dimension for each axis of the cell, of 1 if it lacks it."""

import math
import operator
from collections.abc import Mapping
from string import ascii_lowercase
from typing import Any

import numpy as np

from benchmarks.libraries.chunked import CHUNKED_FORMS
from nndsl.graph.axes import term_axes
from nndsl.graph.expressions import UNITS, Apply, Read, Term, axis_named
from nndsl.graph.ir import Layer
from nndsl.tensor.program import reachable

OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "^": operator.pow}
OPERATORS |= {"%": operator.mod, "==": operator.eq, "<": operator.lt}


class CellWithAxes:
    """As an expert would, it works out before the scan, for all steps at once, all that needs no state and is small.

    The `form` says how to take a sum of a product: "einsum", or "broadcast" and leave it to the compiler's fusion.
    """

    def __init__(self, layer: Layer, library: Any, form: str, has_loop: bool) -> None:
        self.layer = layer
        self.cell = cell = layer.cell
        self.library = library
        self.form = form
        self.lengths = cell.axis_lengths(layer.sizes[0])
        self.axes = term_axes([*cell.values.values(), *cell.starts.values()], cell.axes_of)
        self.states = sorted(
            {x.name for x in cell.parts if isinstance(x, Read) and x.delay} | ({"out"} if has_loop else set())
        )
        self.has_loop = has_loop
        widest = max(layer.sizes_of(port)[0] for port in cell.ports)
        small = {x for x in cell.parts if self._is_stateless(x) and math.prod(self._shape(self.axes[x])) <= widest}
        late = reachable(
            (Read("value", x) for x in (*self.states, "out")), lambda x: () if x in small else self._needs(x)
        )
        self.early = [x for x in cell.parts if x in small and x in late and self._is_timed(x)]

    def __call__(self, fed: Any, weights: Mapping[str, Any]) -> Any:
        """From the ports' sums, as (batch, time, all ports), to `out`."""
        library = self.library
        name = self.layer.name
        if self.form == "chunked":
            ports = (x.reshape(*x.shape[:2], self.lengths["head"], -1) for x in self._split(fed))
            return CHUNKED_FORMS[self.cell.name](library, *ports).reshape(*fed.shape[:2], -1)
        params = {x: self._placed(library.param(weights[f"{name}.{x}"]), x, 0) for x in self.cell.params}
        constants: dict[Term, Any] = {Read("param", x): value for x, value in params.items()}
        for part in (x for x in self.cell.parts if not self._is_timed(x)):
            self._value(part, constants)
        whole = constants | ({} if self.has_loop else self._ports(fed))

        if not self.states:
            return self._value(Read("value", "out"), whole).reshape(len(fed), -1)

        def step(before: tuple, given: tuple) -> tuple[tuple, Any]:
            known = constants | {Read("value", x, 1): value for x, value in zip(self.states, before, strict=True)}
            if self.has_loop:
                out = known[Read("value", "out", 1)].reshape(len(given[0]), -1)
                known |= self._ports(given[0] + library.linear(out, weights[f"{name}@1->{name}"], None))
            known |= dict(zip(self.early, given, strict=False))
            after = (self._value(Read("value", x), known) for x in self.states)
            return tuple(after), self._value(Read("value", "out"), known)

        def start(state: str) -> Any:
            shape = self._shape(self.cell.axes_of[state])
            first = np.float32(self._value(self.cell.starts.get(state, 0.0), {}))
            return library.zeros(fed, math.prod(shape)).reshape(-1, *shape) + library.arrays.asarray(first)

        given = (fed,) if self.has_loop else tuple(self._value(x, whole) for x in self.early)
        out, _ = library.scan(step, tuple(map(start, self.states)), given, False)
        own = [axis for axis in self.lengths if axis in self.cell.axes_of["out"]]
        out = out.reshape(*out.shape[:2], *(self.lengths[axis] for axis in own))
        order = [2 + own.index(axis) for axis in self.cell.axes_of["out"]]
        return library.arrays.moveaxis(out, order, sorted(order)).reshape(*out.shape[:2], -1)

    def _needs(self, part: Term) -> tuple[Term, ...]:
        is_value = isinstance(part, Read) and part.kind == "value" and not part.delay
        return (self.cell.values[part.name],) if is_value else part.arguments if isinstance(part, Apply) else ()

    def _is_stateless(self, part: Term) -> bool:
        if isinstance(part, Read) and (part.delay or (part.kind == "port" and self.has_loop)):
            return False
        return all(map(self._is_stateless, self._needs(part)))

    def _is_timed(self, part: Term) -> bool:
        return (isinstance(part, Read) and (part.delay or part.kind == "port")) or any(
            map(self._is_timed, self._needs(part))
        )

    def _shape(self, axes: Any) -> list[int]:
        return [length if axis in axes else 1 for axis, length in self.lengths.items()]

    def _placed(self, x: Any, name: str, lead: int) -> Any:
        """From the public order of a port's or a param's axes."""
        axes = self.cell.axes_of[name]
        x = x.reshape(*x.shape[:lead], *(self.lengths[axis] for axis in axes))
        order = [lead + axes.index(axis) for axis in self.lengths if axis in axes]
        return self.library.arrays.moveaxis(x, order, sorted(order)).reshape(*x.shape[:lead], *self._shape(axes))

    def _split(self, sums: Any) -> list[Any]:
        ends = np.cumsum([0, *(self.layer.sizes_of(port)[0] for port in self.cell.ports)]).tolist()
        return self.library.split_at(sums, ends)

    def _ports(self, sums: Any) -> dict[Term, Any]:
        parts = zip(self.cell.ports, self._split(sums), strict=True)
        return {Read("port", port): self._placed(x, port, sums.ndim - 1) for port, x in parts}

    def _value(self, term: Term, known: dict[Term, Any]) -> Any:
        if not isinstance(term, float) and term not in known:
            known[term] = self._evaluated(term, known)
        return term if isinstance(term, float) else known[term]

    def _evaluated(self, term: Read | Apply, known: dict[Term, Any]) -> Any:
        xp = self.library.arrays
        if axis := axis_named(term):
            return np.arange(self.lengths[axis]).reshape(self._shape([axis]))
        if isinstance(term, Read):
            return float(self.layer.sizes[0]) if term == UNITS else self._value(self.cell.values[term.name], known)
        along = tuple(list(self.lengths).index(axis) - len(self.lengths) for axis in term.along)
        first = term.arguments[0]
        if term.function == "sum" and self.form == "einsum" and isinstance(first, Apply) and first.function == "*":
            return self._contracted([(self._value(x, known), self.axes[x]) for x in first.arguments], self.axes[term])
        x, *others = (self._value(argument, known) for argument in term.arguments)
        match term.function:
            case "sum":
                return x.sum(along, keepdims=True)
            case "max":
                return xp.amax(x, along, keepdims=True)
            case "softmax":
                return self.library.functions["softmax"](x, *along)
            case "relu":  # not in place
                return x.clip(0)
            case "index":  # of a value that has this one axis
                return x.reshape(*x.shape[: -len(self.lengths)], -1)[..., xp.asarray(others[0].astype(int))]
            case "^" if others == [2]:
                return x * x
            case function if function in OPERATORS:
                return OPERATORS[function](x, *others)
            case "sqrt" if isinstance(x, float):
                return math.sqrt(x)
        return (self.library.functions.get(term.function) or getattr(xp, term.function))(x, *others)

    def _contracted(self, factors: list[tuple[Any, Any]], output: Any) -> Any:
        def letters(axes: Any) -> str:
            return "..." + "".join(
                letter for letter, axis in zip(ascii_lowercase, self.lengths, strict=False) if axis in axes
            )

        rank = len(self.lengths)
        operands = [
            x.reshape(*x.shape[:-rank], *(n for a, n in self.lengths.items() if a in axes)) for x, axes in factors
        ]
        result = self.library.arrays.einsum(
            f"{','.join(letters(axes) for _, axes in factors)}->{letters(output)}", *operands
        )
        return result.reshape(*result.shape[: result.ndim - len(output)], *self._shape(output))
