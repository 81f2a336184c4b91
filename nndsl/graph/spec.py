"""The front end's driver: a spec is its texts, the chosen network and its parameters, and `Spec.graph` compiles it."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

from nndsl.errors import Source, Span, ZooError, suggestion, unknown
from nndsl.graph import clocks, validation
from nndsl.graph.elaboration import Netlist, NetworkInstance
from nndsl.graph.ir import Connection, Graph, Option, Settle, Trend
from nndsl.graph.modules import Bundle, Declaration, Module, link_bundle
from nndsl.graph.options import read_option, read_settle, read_train_line
from nndsl.graph.scope import Binding, FromData, Fuel, Scope
from nndsl.graph.shapes import infer_shapes
from nndsl.graph.styles import Full
from nndsl.graph.synapses import read_synapse
from nndsl.graph.weights import list_weights
from nndsl.memory import collector_paused
from nndsl.syntax import tree
from nndsl.syntax.parser import parse_expression


@dataclass(frozen=True)
class Spec:
    """`params` are expressions, as text. `shapes` and `trends` are those that data has filled in, by layer."""

    bundle: Bundle
    module: Module
    network: str | None = None
    params: Mapping[str, str] = field(default_factory=dict)
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    trends: Mapping[str, Trend] = field(default_factory=dict)

    def __reduce__(self) -> tuple[object, ...]:
        """Pickles as its texts, which a process then parses once, however many copies it gets."""
        return _unpickled, (self.identity,)

    @cached_property
    def identity(self) -> tuple[Any, ...]:
        """A hashable key that is equal for specs of the same texts and settings."""
        imports = tuple(tuple(found.items()) for found in self.bundle.imports)
        shapes = tuple((name, tuple(shape)) for name, shape in self.shapes.items())
        texts = self.bundle.prelude, tuple(self.bundle.sources), imports, self.bundle.edition
        return *texts, self.network, tuple(self.params.items()), shapes, tuple(self.trends.items())

    def with_shapes(self, shapes: Mapping[str, Sequence[int]]) -> Spec:
        return replace(self, shapes={**self.shapes, **shapes})

    @property
    def parameters(self) -> Sequence[str]:
        """The names that `params` may set."""
        return self._network.parameters

    @property
    def network_node(self) -> tree.Network:
        node = self._network.node
        assert isinstance(node, tree.Network)
        return node

    @cached_property
    def scope(self) -> Scope:
        """Where the network's parameters are known."""
        network = self._network
        outer = Scope(self.module, in_cell=self.bundle.edition == 1)
        names = network.parameters
        for name in self.params:
            if name not in names:
                hint = suggestion(str(name), names) or "it has none"
                raise ZooError(f"`{network.name}` has no parameter `{name}`", hint=hint)
        given: dict[str, Binding] = {}
        for name, expression in self._given.items():
            if not outer.is_auto(expression):
                given[name] = outer.evaluate(expression)
            else:
                given[name] = FromData() if name in self._auto_sizes else self.module.functions["softmax"]
        return outer.enter(network, given, network.node.name)

    @cached_property
    def undecided(self) -> list[str]:
        """The parameters that are `auto`: `softmax` until the training targets choose between that and `linear`."""
        outer = Scope(self.module)
        return [
            name
            for name, default, scope in self._defaults()
            if (outer.is_auto(self._given[name]) if name in self._given else scope.is_auto(default))
            and name not in self._auto_sizes
        ]

    def unsized(self) -> Spec:
        """With each `auto(size)` parameter that the caller has not set left to the training data."""
        opened = {name: "auto" for name in self._auto_sizes if name not in self.params}
        return replace(self, params={**self.params, **opened}) if opened else self

    @cached_property
    def _auto_sizes(self) -> list[str]:
        return [name for name, default, scope in self._defaults() if scope.auto_size(default)]

    def _defaults(self) -> Iterator[tuple[str, tree.Expression | None, Scope]]:
        """Each parameter and its default, with a scope that has the names, but not the values, of those before it."""
        earlier: dict[str, Binding] = {}
        for parameter in self._network.node.parameters:
            yield parameter.name.text, parameter.default, Scope(self._network.module, earlier)
            earlier[parameter.name.text] = 0.0

    @cached_property
    def _given(self) -> dict[str, tree.Expression]:
        return {name: parse_expression(Source(f"<parameter {name}>", text)) for name, text in self.params.items()}

    @cached_property
    @collector_paused()
    def graph(self) -> Graph:
        """The whole front end: elaboration, dataflow checks, shape inference, and the list of weights."""
        node = self.network_node
        netlist = Netlist()
        top = NetworkInstance(self._network, replace(self.scope, fuel=Fuel()), netlist)
        trains = (statement for statement in node.statements if isinstance(statement, tree.Train))
        train_lines = tuple(read_train_line(train, self.scope, top.layers_named) for train in trains)
        settles = [statement for statement in node.statements if isinstance(statement, tree.Settle)]
        if len(settles) > 1:
            raise ZooError("a network can say `settle` only once", settles[1].span, "merge the two")
        layers = netlist.finished_layers()
        connections = tuple(netlist.connections.values())
        order = validation.order_signals(layers, connections)
        validation.check_fed(layers, connections)
        validation.check_used(layers, connections, netlist.targets.values(), train_lines)
        layers = infer_shapes(layers, connections, netlist.targets, self.shapes, self.bundle.edition)
        sequential = clocks.is_sequential(layers, connections)
        if sequential:
            layers = clocks.assign_clocks(clocks.mark_per_step(layers, connections), connections, order)
        layers |= {name: replace(layers[name], trend=trend) for name, trend in self.trends.items()}
        return Graph(
            name=node.name.text,
            title=node.title,
            layers=layers,
            connections=connections,
            blocks=netlist.blocks,
            weights=list_weights(layers, connections, train_lines),
            train_lines=train_lines,
            settle=read_settle(settles[0], self.scope) if settles else Settle(),
            sequential=sequential,
            order=order,
        )

    def option(self, name: str, value: object, rule: str | None = None) -> Option:
        """An option of a rule or of `settle`, from a caller's keyword."""
        return self._read_option(name, as_text(name, value), rule)

    @cached_property
    def _read_option(self) -> Callable[[str, str, str | None], Option]:
        """Cached, since parsing would be much of what a short `fit` costs."""
        scope = self.scope
        return lru_cache(64)(
            lambda name, text, rule: read_option(name, parse_expression(Source(f"<{name}>", text)), scope, rule)
        )

    @cached_property
    def _network(self) -> Declaration:
        if self.network is None:
            own = [node for node in self.module.file.declarations if isinstance(node, tree.Network)]
            if not own:
                start = Span(self.module.source, 0, 0)
                raise ZooError("this file declares no network", start, "write `network Name { ... }`")
            return self.module.kinds[own[-1].name.text]
        networks = {name: kind for name, kind in self.module.kinds.items() if isinstance(kind.node, tree.Network)}
        if self.network not in networks:
            raise unknown("network", self.network, networks)
        return networks[self.network]


@lru_cache(64)
def _unpickled(identity: tuple[Any, ...]) -> Spec:
    prelude, sources, imports, edition, network, *by_name = identity
    bundle = Bundle(prelude, list(sources), list(map(dict, imports)), edition)
    params, shapes, trends = map(dict, by_name)
    return Spec(bundle, link_bundle(bundle), network, params, shapes, trends)


def as_text(name: str, value: object) -> str:
    """A Python value as the expression that means it. A string already is one: "relu", "2 * 8"."""
    match value := value.tolist() if hasattr(value, "tolist") else value:
        case str():
            return value
        case bool():
            return str(value).lower()
        case numbers.Real():
            with suppress(OverflowError):
                if math.isfinite(value):
                    return repr(float(value))
        case list() | tuple():
            return f"[{', '.join(as_text(name, item) for item in value)}]"
    raise ZooError(f"`{name}` must be a finite number, a list, true or false, or an expression as text, not {value!r}")


@dataclass(frozen=True)
class StandaloneCells(Spec):
    """Cells and synapses with no network, for the `cell` view, with `params` as arguments. It cannot run.

    A cell gets a layer with no shape, and a synapse an arrow with no ends.
    """

    cells: tuple[Declaration, ...] = ()

    @property
    def parameters(self) -> list[str]:
        return [name for cell in self.cells for name in cell.parameters]

    @cached_property
    @collector_paused()
    def graph(self) -> Graph:
        kinds = [kind for kind in self.cells if isinstance(kind.node, tree.Cell)]
        if extra := self.params.keys() - self.parameters:
            raise unknown("parameter", min(extra), self.parameters, if_none="this cell has none")
        name = self.cells[0].node.name
        netlist = Netlist()
        network = tree.Network(name.span, name, (), None, tuple(map(self._declaration_of, kinds)))
        layers = NetworkInstance(Declaration(network, self.module), Scope(self.module), netlist).layers if kinds else {}
        loops = tuple(netlist.connections.values())
        feeds = [
            Connection(key, "", "out", key, declared.layer.cell.ports, declared.instance.feed, name.span)
            for key, declared in layers.items()
        ]
        calls = (tree.Call(x.node.span, x.node.name, self._arguments_of(x)) for x in self.cells if x not in kinds)
        synapses = (read_synapse(call, Scope(self.module)) for call in calls)
        feeds += (
            Connection(synapse.name, "", "out", "", (), Full(), name.span, synapse=synapse) for synapse in synapses
        )
        order = validation.order_signals(netlist.layers, loops)
        return Graph(name.text, None, netlist.layers, (*loops, *feeds), {}, {}, (), Settle(), False, order)

    def _declaration_of(self, kind: Declaration) -> tree.Chain:
        """A statement that declares one layer of this cell."""
        name = kind.node.name
        return tree.Chain(name.span, (tree.Layer(name.span, name, None, name, None, self._arguments_of(kind)),), ())

    def _arguments_of(self, kind: Declaration) -> tuple[tree.Argument, ...]:
        given = {key: value for key, value in self._given.items() if key in kind.parameters}
        for parameter in kind.node.parameters:
            if not parameter.default and parameter.name.text not in given:
                hint = "give it a default, or set it as a parameter of the picture"
                raise ZooError(f"to be drawn alone, `{kind.name}` needs `{parameter.name.text}`", parameter.span, hint)
        return tuple(tree.Argument(value.span, tree.Name(value.span, key), value) for key, value in given.items())


def cells_and_synapses(module: Module) -> dict[str, Declaration]:
    """All that a text can name. A cell hides a synapse of its name."""
    return {**module.synapses, **{name: x for name, x in module.kinds.items() if isinstance(x.node, tree.Cell)}}


def for_view(spec: Spec, view: str, cell: str | None) -> Spec:
    """In the `cell` view, a text with no network stands for the named cell or synapse, or for all that it declares."""
    module = spec.module
    declarations = module.file.declarations
    if view != "cell" or spec.network or any(isinstance(node, tree.Network) for node in declarations):
        return spec
    if cell and cell not in (known := cells_and_synapses(module)):
        raise unknown("cell", cell, known)
    own = (Declaration(node, module) for node in declarations if isinstance(node, tree.Cell | tree.Synapse))
    cells = (known[cell],) if cell else tuple(own)
    return StandaloneCells(spec.bundle, module, params=spec.params, cells=cells) if cells else spec
