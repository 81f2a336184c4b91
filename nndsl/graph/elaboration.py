"""Elaboration, as in a hardware language: instantiates a network and its sub-networks into one flat netlist."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from nndsl.errors import Span, ZooError, counted, listing, suggestion, unknown
from nndsl.graph import declarations
from nndsl.graph.arrows import ArrowOptions, read_arrow
from nndsl.graph.declarations import CellCache, DeclaredLayer, Instantiation, read_layer
from nndsl.graph.expressions import Read
from nndsl.graph.ir import Block, Connection, Layer, OutputTarget
from nndsl.graph.modules import Declaration
from nndsl.graph.scope import Scope
from nndsl.graph.styles import Attention, Full, Identity, Random, Style
from nndsl.graph.synapses import check_ends, read_synapse
from nndsl.syntax import tree

DEEPEST_NETWORK = 32
MOST_COPIES = 1_000
MOST_LAYERS = 20_000
OPERATIONS_PER_STATEMENT = 10  # the fuel that a statement or a connection costs


class Endpoint(NamedTuple):
    """One end of an arrow: a layer, perhaps one of its values or ports, and the name that it was written under."""

    layer: Layer
    selector: tree.Name | None
    written: str
    feed: Style = Identity()  # the style of a plain `->` into it


@dataclass
class Netlist:
    """The layers and connections elaborated so far, by their full dotted names."""

    layers: dict[str, Layer] = field(default_factory=dict)
    connections: dict[str, Connection] = field(default_factory=dict)
    blocks: dict[str, Block] = field(default_factory=dict)
    targets: dict[str, str] = field(default_factory=dict)  # each `target=`; an inner output's only gives a shape
    cells: CellCache = field(default_factory=dict)
    plain_backfed: set[str] = field(default_factory=set)  # the standard `backfed` layers given no activation

    def finished_layers(self) -> dict[str, Layer]:
        """A plain `backfed` is a random binary unit only if it settles; otherwise it passes its data on."""
        settling = {name for c in self.connections.values() if c.symmetric for name in (c.source, c.target)}
        layers = dict(self.layers)
        for layer in (self.layers[name] for name in self.plain_backfed - settling):
            cell = replace(layer.cell, values={"out": Read("port", layer.cell.ports[0])}, activation="linear")
            layers[layer.name] = replace(layer, cell=cell)
        return layers


@dataclass(eq=False)
class NetworkInstance:
    """One copy of a network. Making it adds its layers, then its arrows, then its cells' loops to the `netlist`."""

    network: Declaration
    scope: Scope
    netlist: Netlist
    block: str | None = None  # its full name, unless it is the top one
    ancestors: tuple[Declaration, ...] = ()  # the networks that it lies in

    def __post_init__(self) -> None:
        node = self.network.node
        assert isinstance(node, tree.Network)
        self.prefix = f"{self.block}." if self.block else ""
        self.layers: dict[str, DeclaredLayer] = {}
        self.stacks: dict[str, list[NetworkInstance]] = {}  # the copies of each sub-network
        self.weighted_keys: list[str] = []  # of its connections that have a weight
        self.weight_names: dict[str, None] = {}  # an ordered set
        self.tied_names: list[tree.Name] = []
        self.own_loops: set[str] = set()  # the layers whose written self-loop replaces their cell's short one
        self.scope.fuel.spend(OPERATIONS_PER_STATEMENT * len(node.statements), node.name.span)
        chains = [statement for statement in node.statements if isinstance(statement, tree.Chain)]
        if not chains:
            hint = "declare some: `x: input[2] -> y: output[1]`"
            raise ZooError(f"the network `{node.name.text}` has no layers", node.name.span, hint)
        self._declare([end for chain in chains for end in chain.ends if isinstance(end, tree.Layer)])
        for chain in chains:
            self._connect_chain(chain)
        for declared in self.layers.values():
            self._set_target(declared)
            self._add_loops(declared)
        for tied in self.tied_names:
            if tied.text not in self.weight_names:
                raise unknown("weight", tied.text, self.weight_names, tied.span, f"name one with `name={tied.text}`")

    def layers_named(self, expression: tree.Expression) -> list[str]:
        """The layer of that name, or all the layers in the network of that name: in each copy, if it has several."""
        first, *rest = as_path(expression)
        if first.text not in self.stacks:
            return [self._layer_named(expression)]
        copies = self.stacks[first.text]
        return [name for copy in copies for name in (copy.layers_named(rest[0]) if rest else copy._all_layers())]

    def _all_layers(self) -> Iterator[str]:
        yield from (declared.layer.name for declared in self.layers.values())
        for copies in self.stacks.values():
            for copy in copies:
                yield from copy._all_layers()

    def _declare(self, written: Sequence[tree.Layer]) -> None:
        nodes: dict[str, tree.Layer] = {}
        kinds = self.scope.module.kinds
        for node in written:
            if nodes.setdefault(node.name.text, node) is not node:
                hint = f"after its declaration, name it alone: `{node.name.text}`"
                raise ZooError(f"the layer `{node.name.text}` is declared twice", node.name.span, hint)
            if node.kind.text not in kinds:
                raise self.scope.unresolved("cell or network", node.kind, kinds)
        uses = declarations.read_instantiations(nodes, self.scope)
        for name, node in nodes.items():
            if name in uses:
                self.stacks[name] = self._instantiate(node, uses[name])
                continue
            if len(self.netlist.layers) == MOST_LAYERS:
                raise ZooError(f"a network is limited to {MOST_LAYERS:,} layers", node.span, "stack fewer copies")
            kind = kinds[node.kind.text]
            self.layers[name] = read_layer(node, kind, self.scope, self.prefix + name, self.block, self.netlist.cells)
            self.netlist.layers[self.prefix + name] = self.layers[name].layer
            is_plain = all(given.keyword and given.keyword.text != "activation" for given in node.arguments)
            if kind.name == "backfed" and kind.module.is_prelude and is_plain:
                self.netlist.plain_backfed.add(self.prefix + name)
        for name, use in uses.items():
            if use.tied:
                self._tie_copies(self.stacks[name], self.stacks[use.tied.text], use.tied.span)

    def _instantiate(self, node: tree.Layer, use: Instantiation) -> list[NetworkInstance]:
        """The copies of a sub-network, each one's outputs joined to the next one's inputs.

        Inputs that are left over get the same source in every copy, as a decoder's blocks all get the encoder's.
        """
        name = self.prefix + node.name.text
        network = use.network
        ancestors = (*self.ancestors, self.network)
        hint = "to repeat a network, stack copies of it with `n *`"
        if network in ancestors:
            raise ZooError(f"the network `{network.name}` contains itself", node.kind.span, hint)
        if len(ancestors) > DEEPEST_NETWORK:
            raise ZooError(f"networks are limited to a depth of {DEEPEST_NETWORK}", node.kind.span, hint)
        inner = self.scope.enter(network, use.arguments, node.kind)
        count = self.scope.whole(node.count, most=MOST_COPIES) if node.count else None
        self.netlist.blocks[name] = Block(name, network.name, self.block, count)
        copies = []
        for copy in [f"{name}.{number}" for number in range(count)] if count else [name]:
            self.netlist.blocks.setdefault(copy, Block(copy, network.name, name))
            copies.append(NetworkInstance(network, inner, self.netlist, copy, ancestors))
        for earlier, later in pairwise(copies):
            outputs = earlier._boundary["output"]
            inputs = later._boundary["input"]
            if len(outputs) > len(inputs) or (inputs and not outputs):
                sides = f"{counted(len(inputs), 'input')} and {counted(len(outputs), 'output')}"
                hint = "each output feeds the next copy's input, in the order of their declarations"
                raise ZooError(f"`{network.name}` has {sides}, so it cannot be stacked", node.span, hint)
            for source, target in zip([*outputs, *earlier._boundary["input"][len(outputs) :]], inputs, strict=True):
                tail, head = (Endpoint(layer, None, layer.name) for layer in (source, target))
                self._connect(tail, head, ArrowOptions(node.span))
        return copies

    def _tie_copies(self, copies: list[NetworkInstance], originals: list[NetworkInstance], span: Span) -> None:
        """Shares weights. Copies of a network hold the same statements, so their connections pair off in order."""
        if len(copies) != len(originals):
            message = f"cannot tie a stack of {len(copies)} `{copies[0].network.name}` to one of {len(originals)}"
            raise ZooError(message, span, "give both the same number of copies")
        layers = self.netlist.layers
        connections = self.netlist.connections
        for copy, original in zip(copies, originals, strict=True):
            for name, declared in copy.layers.items():
                owner = layers[original.prefix + name]
                layers[declared.layer.name] = replace(layers[declared.layer.name], tied_to=owner.tied_to or owner.name)
            for name, inner in copy.stacks.items():
                self._tie_copies(inner, original.stacks[name], span)
            for key, original_key in zip(copy.weighted_keys, original.weighted_keys, strict=True):
                if synapse := connections[key].synapse:
                    message = f"`{synapse.name}` changes a weight of `{copy.network.name}`, so that cannot be tied"
                    raise ZooError(message, span, "leave out `tied=`")
                connections[key] = replace(connections[key], weight=connections[original_key].weight, owns_weight=False)

    def _connect_chain(self, chain: tree.Chain) -> None:
        paths = [(end.name,) if isinstance(end, tree.Layer) else end.names for end in chain.ends]
        for position, arrow in enumerate(chain.arrows):
            source = self._endpoint(paths[position], "output", between_arrows=position > 0)
            target = self._endpoint(paths[position + 1], "input", between_arrows=position + 1 < len(chain.arrows))
            options = read_arrow(arrow, self.scope)
            made = self._connect(source, target, options)
            if made.source == made.target and made.value == "out" and made.delay:
                self.own_loops.add(made.source)

    def _set_target(self, declared: DeclaredLayer) -> None:
        if declared.target is None:
            return
        layer = declared.layer
        expression, ahead = declared.target
        name = self._layer_named(expression)
        self.netlist.targets[layer.name] = name
        if name == layer.name and "input" not in layer.cell.roles:
            raise ZooError(f"`{name}` cannot be its own target", expression.span, "name an input, or leave it out")
        if layer.is_output:
            self.netlist.layers[layer.name] = replace(layer, target=OutputTarget(name, ahead, expression.span))

    def _add_loops(self, declared: DeclaredLayer) -> None:
        layer = declared.layer
        for loop in declared.instance.loops:
            if loop.port is None and layer.name in self.own_loops:
                continue
            value, port = (tree.Name(layer.span, name) if name else None for name in (loop.value, loop.port))
            source, target = (Endpoint(layer, selector, layer.name, Full()) for selector in (value, port))
            self._connect(source, target, replace(loop.options, span=layer.span), implicit=True)

    def _connect(self, source: Endpoint, target: Endpoint, options: ArrowOptions, implicit: bool = False) -> Connection:
        """Adds a connection. Its key, such as `h@1->h`, is public: it also names a weight that has no `name=`."""
        style = options.style or target.feed
        if options.query and isinstance(style, Attention):
            style = replace(style, query=self._layer_named(options.query))
        if options.concerns_weight and not style.weighted:
            hint = "choose a style that has one, such as `full`"
            raise ZooError(f"`{style.name}` has no weight to fix, start, name, tie or share", options.span, hint)
        if options.symmetric:
            _check_symmetric(source, target, style, options.span)
        value = _selected(source, source.selector, "value", source.layer.cell.values) if source.selector else "out"
        ports = _target_ports(target, style, options.span)
        self.scope.fuel.spend(OPERATIONS_PER_STATEMENT + len(ports), options.span)
        delay = self._layer_named(options.index) if options.index else options.delay
        feeds_back = bool(delay) and value == "out" and "output" in source.layer.cell.roles
        if options.unforced and not feeds_back:
            hint = "only a delayed arrow out of an output carries the target in training"
            raise ZooError("this arrow has no teacher forcing for `unforced` to turn off", options.span, hint)
        has_target = source.layer.is_output and not source.layer.is_input
        if options.pair_delays and not isinstance(style, Random):
            hint = "write `random(1)` for all pairs"
            raise ZooError(f"only a `random` arrow has a delay for each pair, not `{style.name}`", options.span, hint)
        lag = "pair" if options.pair_delays else delay
        key = source.written + (f".{value}" if value != "out" else "") + (f"@{lag}" if lag else "")
        key += ("<->" if options.symmetric else "->") + target.written + (f".{ports[0]}" if target.selector else "")
        weight = self._weight_key(key, options) if style.weighted else None
        if weight != key:
            key += f" ({options.name.text if options.name else f'tied to {weight}' if weight else style})"
        if key in self.netlist.connections:
            hint = "remove one" + (", or give one a `name=`" if style.weighted else "")
            raise ZooError(f"the connection `{key}` is written twice", options.span, hint)
        if weight:
            self.weighted_keys.append(key)
        self.netlist.connections[key] = Connection(
            key,
            source.layer.name,
            value,
            target.layer.name,
            ports,
            style,
            options.span,
            delay=delay,
            symmetric=options.symmetric,
            implicit=implicit,
            teacher_forcing=feeds_back and has_target and not implicit and not options.unforced,
            weight=weight,
            owns_weight=not options.tied,
            transposed=options.transposed,
            fixed=options.fixed,
            init=options.init,
            radius=options.radius,
            within=options.within,
            pair_delays=options.pair_delays,
            synapse=read_synapse(*options.synapse) if options.synapse else None,
        )
        if options.synapse:
            check_ends(self.netlist.connections[key], source.layer, target.layer)
        return self.netlist.connections[key]

    def _weight_key(self, written: str, options: ArrowOptions) -> str:
        if options.tied:
            self.tied_names.append(options.tied)
            return self.prefix + options.tied.text
        if options.name is None:
            return written
        if options.name.text in self.weight_names:
            hint = f"to use it again, write `tied({options.name.text})`"
            raise ZooError(f"the weight `{options.name.text}` is named twice", options.name.span, hint)
        self.weight_names[options.name.text] = None
        return self.prefix + options.name.text

    def _endpoint(self, path: Sequence[tree.Name], role: str, between_arrows: bool = False) -> Endpoint:
        """Resolves a dotted path. `role` is "input" at an arrow's head, and "output" at its tail.

        Between two arrows, as in `a -> b.x -> c`, a last name that suits only the other arrow is left to that one.
        """
        first, *rest = path
        if declared := self.layers.get(first.text):
            if len(rest) > 1:
                hint = f"`{first.text}` is a layer, so only one of its values or ports can follow it"
                raise ZooError(f"`{first.text}.{rest[0].text}` has no parts", rest[1].span, hint)
            for_other = declared.layer.cell.values if role == "input" else declared.layer.cell.ports
            selects = bool(rest) and not (between_arrows and rest[0].text in for_other)
            return Endpoint(declared.layer, rest[0] if selects else None, declared.layer.name, declared.instance.feed)
        if first.text not in self.stacks:
            layers = [*self.layers, *self.stacks]
            if first.text in self.scope.module.functions or first.text in self.scope.module.kinds:
                raise self.scope.unresolved("layer", first, layers)
            raise unknown("layer", first.text, layers, first.span, f"declare it: `{first.text}: hidden[8]`")
        instance = self.stacks[first.text][0 if role == "input" else -1]
        named = instance.layers.get(rest[0].text) if rest else None
        for_other_side = named and named.layer.cell.roles and role not in named.layer.cell.roles
        if not rest or (between_arrows and for_other_side):
            return Endpoint(instance._only_layer(role, first), None, self.prefix + first.text)
        inner = instance._endpoint(rest, role, between_arrows)
        return inner._replace(feed=Identity()) if "input" in inner.layer.cell.roles else inner

    @cached_property
    def _boundary(self) -> dict[str, list[Layer]]:
        """Its inputs and its outputs, by role."""
        layers = [declared.layer for declared in self.layers.values()]
        return {role: [layer for layer in layers if role in layer.cell.roles] for role in ("input", "output")}

    def _only_layer(self, role: str, at: tree.Name) -> Layer:
        if len(self._boundary[role]) != 1:
            found = [layer.own_name for layer in self._boundary[role]]
            hint = f"name one, as in `{at.text}.{found[0]}`" if found else f"give it an `{role}` layer"
            amount = f"several {role}s: {listing(found)}" if found else f"no {role}"
            raise ZooError(f"the network `{self.network.name}` has {amount}", at.span, hint)
        return self._boundary[role][0]

    def _layer_named(self, expression: tree.Expression) -> str:
        end = self._endpoint(as_path(expression), "output")
        if end.selector:
            raise ZooError("expected a whole layer", expression.span, f"leave out `.{end.selector.text}`")
        return end.layer.name


def as_path(expression: tree.Expression) -> tuple[tree.Name, ...]:
    match expression:
        case tree.Name():
            return (expression,)
        case tree.Member(owner=owner, part=part):
            return owner, part
    raise ZooError("expected the name of a layer", expression.span, "such as `x`, or `block.x` inside a network")


def _target_ports(target: Endpoint, style: Style, span: Span) -> tuple[str, ...]:
    cell = target.layer.cell
    if not cell.ports:
        hint = "arrows can only leave it"
        raise ZooError(f"`{target.written}` cannot be fed: `{cell.name}` has no ports", span, hint)
    if target.selector:
        return (_selected(target, target.selector, "port", cell.ports),)
    if len(cell.ports) > 1 and not style.weighted:
        message = f"`{style.name}` has no weights, so it reaches one port, and `{cell.name}` has several"
        raise ZooError(message, span, f"name one of {listing(cell.ports)}, as in `{target.written}.{cell.ports[0]}`")
    return cell.ports


def _selected(end: Endpoint, selector: tree.Name, kind: str, choices: Collection[str]) -> str:
    if selector.text not in choices:
        message = f"`{end.layer.cell.name}` has no {kind} `{selector.text}`"
        raise ZooError(message, selector.span, suggestion(selector.text, choices))
    return selector.text


def _check_symmetric(source: Endpoint, target: Endpoint, style: Style, span: Span) -> None:
    hint = "write two arrows, one of them delayed"
    if not style.linear:
        raise ZooError(f"`{style.name}` works one way only, so it cannot be symmetric", span, hint)
    if any(end.selector or len(end.layer.cell.ports) != 1 for end in (source, target)):
        raise ZooError("a symmetric arrow joins whole layers that have one port each", span, hint)
