"""A network's graph as calls to a peer's own best operators, so that each workload is written only once."""

from collections.abc import Mapping
from typing import Any

from benchmarks.libraries.named_axes import CellWithAxes
from nndsl.graph.expressions import Apply, Read, Term
from nndsl.graph.ir import Connection, Graph, Layer

OPERATORS = {"+": lambda a, b: a + b, "-": lambda a, b: a - b, "*": lambda a, b: a * b}


def dense_weights(weights: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The weights as arrays, and the pattern of each sparse one: the peers are fastest with dense products."""
    sparse = {key for key, weight in weights.items() if hasattr(weight, "toarray")}
    dense = {key: (weight.toarray() if key in sparse else weight).astype("float32") for key, weight in weights.items()}
    return dense, {key: (dense[key] != 0).astype("float32") for key in sparse}


class TranslatedNetwork:
    """`library` has the operators. The output is given before its softmax, which each caller adds in its own way."""

    def __init__(self, graph: Graph, library: Any, training: bool, form: str = "") -> None:
        self.graph = graph
        self.library = library
        self.training = training
        (self.source,) = graph.inputs
        (self.output,) = graph.outputs
        self.classifies = self.output.cell.final_function == "softmax"
        names = dict.fromkeys(s.layer for s in graph.order if s[1:] == ("value", "out") and s.layer != self.source.name)
        self.with_axes = {
            name: CellWithAxes(layer, library, form, f"{name}@1->{name}" in graph.weights)
            for name, layer in graph.layers.items()
            if layer.cell.axes
        }
        self.steps = [(graph.layers[n], [c for c in graph.arriving(n) if c.source != n]) for n in names]

    def __call__(self, weights: Mapping[str, Any], x: Any, state: Any = None) -> tuple[Any, Any]:
        """The output, and the last state of the last recurrent layer, which begins with `state`."""
        values = {self.source.name: self.library.enter(x, self.source)}
        last = None
        for layer, arrows in self.steps:
            if cell := self.with_axes.get(layer.name):
                fed = self._carried(arrows[0], weights, values[arrows[0].source], weights[f"{layer.name}.bias"])
                values[layer.name] = cell(fed, weights)
                continue
            if layer.cell.keeps_time or f"{layer.name}@1->{layer.name}" in weights:
                values[layer.name], last = self._recurrent(layer, arrows[0], weights, values[arrows[0].source], state)
                continue
            bias = weights.get(f"{layer.name}.bias")
            total = None
            for c in arrows:
                part = self._carried(c, weights, values[c.source], bias if c.weight else None)
                bias = None if c.weight else bias
                total = part if total is None else total + part
            values[layer.name] = self._activated(layer, weights, total)
        return self.library.leave(values[self.output.name], self.output), last

    def _carried(self, c: Connection, weights: Mapping[str, Any], x: Any, bias: Any) -> Any:
        library = self.library
        source = self.graph.layers[c.source]
        match c.style.name:
            case "identity":
                return x
            case "full" if source.cell.encoding == "tokens":
                return library.embed(x, weights[c.key]) + bias
            case "full" | "random":
                return library.linear(library.flatten(x) if len(source.sizes) > 1 else x, weights[c.key], bias)
            case "conv" | "deconv":
                return getattr(library, c.style.name)(
                    x, weights[c.key], bias, c.style.axes(source.shape), c.style.groups
                )
            case "maxpool" | "avgpool":
                return library.pool(x, c.style.axes(source.shape), c.style.name == "maxpool")
        query, key, value = (library.linear(x, weights[f"{c.key}:{part}"], None) for part in ("query", "key", "value"))
        mixed = library.attend(query, key, value, c.style.heads, c.style.causal)
        return library.linear(mixed, weights[f"{c.key}:out"], bias)

    def _activated(self, layer: Layer, weights: Mapping[str, Any], total: Any) -> Any:
        own = [weights.get(f"{layer.name}.{name}") for name in ("scale", "shift", "mean", "variance")]
        if layer.cell.name == "layernorm":
            total = self.library.layernorm(total, *own[:2])
        elif layer.cell.name == "batchnorm":
            total = self.library.batchnorm(total, *own, self.training)
        activation = layer.cell.activation
        return total if activation in (None, "linear", "softmax") else self.library.functions[activation](total)

    def _recurrent(
        self, layer: Layer, c: Connection, weights: Mapping[str, Any], x: Any, state: Any
    ) -> tuple[Any, Any]:
        library = self.library
        name = layer.name
        cell = layer.cell
        feed = weights[c.key]
        loop = weights[f"{name}@1->{name}"]
        bias = weights[f"{name}.bias"]
        remembered = sorted({"out"} | {part.name for part in cell.parts if isinstance(part, Read) and part.delay})
        state = state or tuple(library.zeros(x, layer.sizes[0]) for _ in remembered)
        if cell.name in library.fused_cells:
            return library.fused(
                cell.name, x, state, feed, loop, bias, weights.get(f"{name}.loop_bias"), layer.backward, self.training
            )

        def step(before: tuple, given: tuple) -> tuple[tuple, Any]:
            (fed,) = given
            past = dict(zip(remembered, before, strict=True))
            looped = library.linear(past["out"], loop, None)
            sums = {"feed": fed, "loop": looped, "port": fed + looped}
            parts = {kind: library.split(total, len(cell.ports)) for kind, total in sums.items()}
            known: dict[Term, Any] = {}

            def value(term: Term) -> Any:
                if term not in known:
                    known[term] = evaluated(term)
                return known[term]

            def evaluated(term: Term) -> Any:
                match term:
                    case Apply(function, arguments):
                        return (OPERATORS.get(function) or library.functions[function])(*map(value, arguments))
                    case Read("value", read, delay):
                        return past[read] if delay else value(cell.values[read])
                    case Read("param", read):
                        return weights[f"{name}.{read}"]
                    case Read(kind, port):
                        return parts[kind][cell.ports.index(port)]
                return term

            return tuple(value(cell.values[kept]) for kept in remembered), value(cell.values["out"])

        return library.scan(step, state, (library.linear(x, feed, bias),), layer.backward)
