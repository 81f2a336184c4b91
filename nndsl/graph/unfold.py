"""Unfolds a network's statements, and those of the networks inside it, into flat layers and connections."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Literal

from nndsl.errors import Span, ZooError, counted, listing, unknown
from nndsl.graph.arrows import Options, read_arrow
from nndsl.graph.ends import End, as_path, ports_reached, value_read, whole_layer
from nndsl.graph.ir import Block, Connection, Layer, Target
from nndsl.graph.layers import Draft, Instances, read_layer
from nndsl.graph.library import Declared
from nndsl.graph.misplaced import misplaced
from nndsl.graph.scope import Scope
from nndsl.graph.styles.attention import Attention
from nndsl.graph.styles.base import Style
from nndsl.graph.styles.dense import Distance, Full
from nndsl.graph.styles.unitwise import Identity
from nndsl.graph.terms import Read
from nndsl.graph.uses import Use, read_uses
from nndsl.syntax import tree

DEEPEST_NETWORK = 32
MOST_COPIES = 1_000
MOST_LAYERS = 20_000
OPERATIONS_PER_STATEMENT = 10

Role = Literal["input", "output"]


@dataclass
class Unfolded:
    """`targets` holds each `target=`, also of an inner output: that carries no loss, but still takes the shape.

    `plain_backfed` are the standard `backfed` layers that were given no activation.
    """

    layers: dict[str, Layer] = field(default_factory=dict)
    connections: dict[str, Connection] = field(default_factory=dict)
    blocks: dict[str, Block] = field(default_factory=dict)
    targets: dict[str, str] = field(default_factory=dict)
    instances: Instances = field(default_factory=dict)
    plain_backfed: set[str] = field(default_factory=set)

    def finished_layers(self) -> dict[str, Layer]:
        """Only a `backfed` layer that settles is a coin by default; any other passes its data on."""
        settling = {name for c in self.connections.values() if c.symmetric for name in (c.source, c.target)}
        layers = dict(self.layers)
        for layer in map(layers.__getitem__, self.plain_backfed - settling):
            cell = replace(layer.cell, values={"out": Read("port", layer.cell.ports[0])}, activation="linear")
            layers[layer.name] = replace(layer, cell=cell)
        return layers


class Body:
    """One copy of a network. Making it adds all that it holds to `whole`."""

    def __init__(
        self, network: Declared, scope: Scope, whole: Unfolded, block: str | None, inside: tuple[Declared, ...]
    ):
        node = network.node
        assert isinstance(node, tree.Network)
        self.network, self.scope, self.whole, self.block = network, scope, whole, block
        self.prefix, self.inside = f"{block}." if block else "", (*inside, network)
        self.drafts: dict[str, Draft] = {}
        self.stacks: dict[str, list[Body]] = {}
        self.connection_keys: list[str] = []
        self.weight_names: dict[str, None] = {}
        self.tied_names: list[tree.Name] = []
        self.own_loops: set[str] = set()
        scope.effort.spend(OPERATIONS_PER_STATEMENT * len(node.statements), node.name.span)
        chains = [statement for statement in node.statements if isinstance(statement, tree.Chain)]
        if not chains:
            hint = "declare some: `x: input[2] -> y: output[1]`"
            raise ZooError(f"the network `{network.name}` has no layers", node.name.span, hint)
        self._declare([end for chain in chains for end in chain.ends if isinstance(end, tree.Layer)])
        for chain in chains:
            self._join(chain)
        for draft in self.drafts.values():
            self._set_target(draft)
            self._add_loops(draft)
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
        yield from (draft.layer.name for draft in self.drafts.values())
        for copies in self.stacks.values():
            for copy in copies:
                yield from copy._all_layers()

    def _declare(self, declarations: Sequence[tree.Layer]) -> None:
        nodes, kinds = dict[str, tree.Layer](), self.scope.module.kinds
        for node in declarations:
            if nodes.setdefault(node.name.text, node) is not node:
                hint = f"after its declaration, name it alone: `{node.name.text}`"
                raise ZooError(f"the layer `{node.name.text}` is declared twice", node.name.span, hint)
            if node.kind.text not in kinds:
                raise misplaced("cell or network", node.kind, kinds, self.scope.module)
        uses = read_uses(nodes, self.scope)
        for name, node in nodes.items():
            if name in uses:
                self.stacks[name] = self._stack(node, uses[name])
                continue
            if len(self.whole.layers) == MOST_LAYERS:
                raise ZooError(f"a network is limited to {MOST_LAYERS:,} layers", node.span, "stack fewer copies")
            draft = read_layer(
                node, kinds[node.kind.text], self.scope, self.prefix + name, self.block, self.whole.instances
            )
            self.drafts[name], self.whole.layers[draft.layer.name] = draft, draft.layer
            kind = kinds[node.kind.text]
            is_plain = all(given.keyword and given.keyword.text != "activation" for given in node.arguments)
            if kind.name == "backfed" and kind.module.is_prelude and is_plain:
                self.whole.plain_backfed.add(draft.layer.name)
        for name, use in uses.items():
            if use.tied:
                self._share(self.stacks[name], self.stacks[use.tied.text], use.tied.span)

    def _stack(self, node: tree.Layer, use: Use) -> list[Body]:
        name, network = self.prefix + node.name.text, use.network
        hint = "to repeat a network, stack copies of it with `n *`"
        if network in self.inside:
            raise ZooError(f"the network `{network.name}` contains itself", node.kind.span, hint)
        if len(self.inside) > DEEPEST_NETWORK:
            raise ZooError(f"networks are limited to a depth of {DEEPEST_NETWORK}", node.kind.span, hint)
        inner = self.scope.enter(network, use.arguments, node.kind)
        count = self.scope.whole(node.count, most=MOST_COPIES) if node.count else None
        self.whole.blocks[name] = Block(name, network.name, self.block, count)
        copies = []
        for copy in [f"{name}.{number}" for number in range(count)] if count else [name]:
            self.whole.blocks.setdefault(copy, Block(copy, network.name, name))
            copies.append(Body(network, inner, self.whole, copy, self.inside))
        for earlier, later in pairwise(copies):
            outputs, inputs = earlier._sides["output"], later._sides["input"]
            if len(outputs) != len(inputs):
                sides = f"{counted(len(inputs), 'input')} and {counted(len(outputs), 'output')}"
                hint = "each output feeds the next copy's input, in the order of their declarations"
                raise ZooError(f"`{network.name}` has {sides}, so it cannot be stacked", node.span, hint)
            for source, target in zip(outputs, inputs, strict=True):
                ends = whole_layer(earlier.drafts[source]), whole_layer(later.drafts[target])
                self._connect(*ends, Options(node.span), Identity())
        return copies

    def _share(self, copies: list[Body], originals: list[Body], span: Span) -> None:
        """Copies of one network hold the same statements, so their layers and connections pair off in order."""
        if len(copies) != len(originals):
            message = f"cannot tie a stack of {len(copies)} `{copies[0].network.name}` to one of {len(originals)}"
            raise ZooError(message, span, "give both the same number of copies")
        layers, connections = self.whole.layers, self.whole.connections
        for copy, original in zip(copies, originals, strict=True):
            for name, draft in copy.drafts.items():
                owner = layers[original.prefix + name]
                layers[draft.layer.name] = replace(layers[draft.layer.name], tied_to=owner.tied_to or owner.name)
            for name, inner in copy.stacks.items():
                self._share(inner, original.stacks[name], span)
            for key, original_key in zip(copy._weighted_keys(), original._weighted_keys(), strict=True):
                connections[key] = replace(connections[key], weight=connections[original_key].weight, owns_weight=False)

    def _weighted_keys(self) -> list[str]:
        return [key for key in self.connection_keys if self.whole.connections[key].weight]

    def _join(self, chain: tree.Chain) -> None:
        paths = [(end.name,) if isinstance(end, tree.Layer) else end.names for end in chain.ends]
        for position, arrow in enumerate(chain.arrows):
            source = self._end(paths[position], "output", between_arrows=position > 0)
            target = self._end(paths[position + 1], "input", between_arrows=position + 1 < len(chain.arrows))
            options = read_arrow(arrow, self.scope)
            made = self._connect(source, target, options, Identity() if target.enters_network else None)
            if made.source == made.target and made.value == "out" and made.delay:
                self.own_loops.add(made.source)

    def _set_target(self, draft: Draft) -> None:
        if draft.target is None:
            return
        layer, (expression, ahead) = draft.layer, draft.target
        self.whole.targets[layer.name] = name = self._layer_named(expression)
        if name == layer.name and "input" not in layer.cell.roles:
            raise ZooError(f"`{name}` cannot be its own target", expression.span, "name an input, or leave it out")
        if layer.is_output:
            self.whole.layers[layer.name] = replace(layer, target=Target(name, ahead, expression.span))

    def _add_loops(self, draft: Draft) -> None:
        layer = draft.layer
        for loop in draft.instance.loops:
            if loop.port is None and layer.name in self.own_loops:
                continue
            value, port = (tree.Name(layer.span, name) if name else None for name in (loop.value, loop.port))
            source, target = End(draft, value, layer.name), End(draft, port, layer.name)
            self._connect(source, target, replace(loop.options, span=layer.span), Full(), implicit=True)

    def _connect(
        self, source: End, target: End, options: Options, usual: Style | None, implicit: bool = False
    ) -> Connection:
        style = options.style or usual or target.draft.instance.feed
        if options.query and isinstance(style, Attention):
            style = replace(style, query=self._layer_named(options.query))
        if options.concerns_weight and not style.weighted:
            hint = "choose a style that has one, such as `full`"
            raise ZooError(f"`{style.name}` has no weight to fix, start, name, tie or share", options.span, hint)
        if options.symmetric:
            _check_symmetric(source, target, style, options.span)
        value, ports = value_read(source), ports_reached(target, style, options.span)
        self.scope.effort.spend(OPERATIONS_PER_STATEMENT + len(ports), options.span)
        delay = self._layer_named(options.index) if options.index else options.delay
        feeds_back = bool(delay) and value == "out" and "output" in source.cell.roles
        if options.unforced and not feeds_back:
            hint = "only a delayed arrow out of an output carries the target in training"
            raise ZooError("this arrow has no teacher forcing for `unforced` to turn off", options.span, hint)
        has_target = source.draft.layer.is_output and not source.draft.layer.is_input
        key = source.written + (f".{value}" if value != "out" else "") + (f"@{delay}" if delay else "")
        key += ("<->" if options.symmetric else "->") + target.written + (f".{ports[0]}" if target.selector else "")
        weight = self._weight_key(key, options) if style.weighted else None
        if weight != key:
            key += f" ({options.name.text if options.name else f'tied to {weight}' if weight else style})"
        if key in self.whole.connections:
            hint = "remove one" + (", or give one a `name=`" if style.weighted else "")
            raise ZooError(f"the connection `{key}` is written twice", options.span, hint)
        self.connection_keys.append(key)
        self.whole.connections[key] = connection = Connection(
            key,
            source.layer,
            value,
            target.layer,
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
        )
        return connection

    def _weight_key(self, written: str, options: Options) -> str:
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

    def _end(self, path: Sequence[tree.Name], role: Role, between_arrows: bool = False) -> End:
        """`role` is the side by which the path is met: its "input" by an arrow's head, its "output" by a tail.

        Between two arrows, as in `a -> b.x -> c`, a last name that suits only the other arrow is left to that one.
        """
        first, *rest = path
        if draft := self.drafts.get(first.text):
            if len(rest) > 1:
                hint = f"`{first.text}` is a layer, so only one of its values or ports can follow it"
                raise ZooError(f"`{first.text}.{rest[0].text}` has no parts", rest[1].span, hint)
            for_other = draft.layer.cell.values if role == "input" else draft.layer.cell.ports
            selects = bool(rest) and not (between_arrows and rest[0].text in for_other)
            return End(draft, rest[0] if selects else None, draft.layer.name)
        if first.text not in self.stacks:
            layers = [*self.drafts, *self.stacks]
            if first.text in self.scope.module.functions or first.text in self.scope.module.kinds:
                raise misplaced("layer", first, layers, self.scope.module)
            raise unknown("layer", first.text, layers, first.span, f"declare it: `{first.text}: hidden[8]`")
        body = self.stacks[first.text][0 if role == "input" else -1]
        named = body.drafts.get(rest[0].text) if rest else None
        for_other_side = named and named.layer.cell.roles and role not in named.layer.cell.roles
        if not rest or (between_arrows and for_other_side):
            return End(body._only(role, first), None, self.prefix + first.text, enters_network=True)
        inner = body._end(rest, role, between_arrows)
        return replace(inner, enters_network="input" in inner.cell.roles)

    @cached_property
    def _sides(self) -> dict[str, list[str]]:
        """The names of the inputs, and of the outputs."""
        return {
            role: [name for name, draft in self.drafts.items() if role in draft.layer.cell.roles]
            for role in ("input", "output")
        }

    def _only(self, role: Role, at: tree.Name) -> Draft:
        found = self._sides[role]
        if len(found) != 1:
            hint = f"name one, as in `{at.text}.{found[0]}`" if found else f"give it an `{role}` layer"
            amount = f"several {role}s: {listing(found)}" if found else f"no {role}"
            raise ZooError(f"the network `{self.network.name}` has {amount}", at.span, hint)
        return self.drafts[found[0]]

    def _layer_named(self, expression: tree.Expression) -> str:
        end = self._end(as_path(expression), "output")
        if end.selector:
            raise ZooError("expected a whole layer", expression.span, f"leave out `.{end.selector.text}`")
        return end.layer


def _check_symmetric(source: End, target: End, style: Style, span: Span) -> None:
    hint = "write two arrows, one of them delayed"
    if isinstance(style, Attention | Distance):
        raise ZooError(f"`{style.name}` works one way only, so it cannot be symmetric", span, hint)
    if any(end.selector or len(end.cell.ports) != 1 for end in (source, target)):
        raise ZooError("a symmetric arrow joins whole layers that have one port each", span, hint)
