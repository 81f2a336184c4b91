"""Unfolds a network's statements, and those of the networks inside it, into flat layers and connections."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

from nndsl.errors import ZooError, listing, unknown
from nndsl.graph.arrows import Options, read_arrow
from nndsl.graph.ir import Block, Connection, Layer, Target
from nndsl.graph.layers import Draft, read_layer, split_arguments
from nndsl.graph.library import Declared
from nndsl.graph.scope import Scope
from nndsl.graph.styles.attention import Attention
from nndsl.graph.styles.base import Style
from nndsl.graph.styles.dense import Full
from nndsl.graph.styles.unitwise import Identity
from nndsl.syntax import tree

DEEPEST_NETWORK = 32
MOST_COPIES = 1_000
MOST_LAYERS = 20_000


@dataclass(frozen=True)
class End:
    """One end of an arrow: a layer, perhaps one of its values or ports, and the name that it was written under."""

    draft: Draft
    selector: tree.Name | None
    written: str
    enters_network: bool = False


@dataclass
class Unfolded:
    """`ties` maps a tied block to the block whose weights it shares, and the place that says so."""

    layers: dict[str, Layer] = field(default_factory=dict)
    connections: dict[str, Connection] = field(default_factory=dict)
    blocks: dict[str, Block] = field(default_factory=dict)
    ties: dict[str, tuple[str, tree.Expression]] = field(default_factory=dict)


class Body:
    """One copy of a network. Making it adds all that it holds to `whole`."""

    def __init__(
        self, network: Declared, scope: Scope, whole: Unfolded, block: str | None, inside: tuple[Declared, ...]
    ):
        assert isinstance(network.node, tree.Network)
        self.network, self.scope, self.whole, self.block = network, scope, whole, block
        self.prefix, self.inside = f"{block}." if block else "", (*inside, network)
        self.members: dict[str, Draft | list[Body]] = {}
        self.weight_names: dict[str, tree.Name] = {}
        self.tied_names: list[tree.Name] = []
        self.own_loops: set[str] = set()
        chains = [statement for statement in network.node.statements if isinstance(statement, tree.Chain)]
        ties = [
            tie for chain in chains for end in chain.ends if isinstance(end, tree.Layer) for tie in self._declare(end)
        ]
        for name, tie in ties:
            self._tie(name, tie)
        for chain in chains:
            self._join(chain)
        for member in self.members.values():
            if isinstance(member, Draft):
                self._finish(member)
        for tied in self.tied_names:
            if tied.text not in self.weight_names:
                error = unknown("weight", tied.text, self.weight_names, tied.span)
                raise ZooError(error.message, tied.span, error.hint or f"name one with `name={tied.text}`")

    def layers_named(self, expression: tree.Expression) -> list[str]:
        """The layer of that name, or all the layers in the network of that name."""
        first, *rest = _path(expression)
        member = self._member(first)
        if rest or isinstance(member, Draft):
            return [self._layer_named(expression)]
        return [name for name in self.whole.layers if name.startswith(f"{self.prefix}{first.text}.")]

    def _declare(self, node: tree.Layer) -> Iterator[tuple[str, tree.Expression]]:
        name, kinds = self.prefix + node.name.text, self.scope.module.kinds
        if node.name.text in self.members:
            hint = f"after its declaration, name it alone: `{node.name.text}`"
            raise ZooError(f"the layer `{node.name.text}` is declared twice", node.name.span, hint)
        if node.kind.text not in kinds:
            raise unknown("cell or network", node.kind.text, kinds, node.kind.span)
        kind = kinds[node.kind.text]
        if isinstance(kind.node, tree.Cell):
            if len(self.whole.layers) == MOST_LAYERS:
                raise ZooError(f"a network is limited to {MOST_LAYERS:,} layers", node.span)
            self.members[node.name.text] = draft = read_layer(node, kind, self.scope, name, self.block)
            self.whole.layers[name] = draft.layer
            return
        inner, general = split_arguments(node, kind, ("tied",), self.scope)
        self.members[node.name.text] = self._copies(node, kind, inner, name)
        yield from ((name, tie) for tie in general.values())

    def _copies(self, node: tree.Layer, network: Declared, inner: Scope, name: str) -> list[Body]:
        if node.shape:
            raise ZooError("a network takes arguments, not a shape", node.shape.span, f"write `{network.name}(...)`")
        if network in self.inside:
            raise ZooError(f"the network `{network.name}` contains itself", node.kind.span)
        if len(self.inside) > DEEPEST_NETWORK:
            raise ZooError(f"networks are limited to a depth of {DEEPEST_NETWORK}", node.kind.span)
        count = self.scope.whole(node.count, most=MOST_COPIES) if node.count else None
        self.whole.blocks[name] = Block(name, network.name, self.block, count)
        names = [f"{name}.{number}" for number in range(count)] if count else [name]
        for copy in names:
            self.whole.blocks.setdefault(copy, Block(copy, network.name, name))
        copies = [Body(network, inner, self.whole, copy, self.inside) for copy in names]
        if not copies[0].members:
            raise ZooError(f"the network `{network.name}` has no layers", node.kind.span)
        for earlier, later in pairwise(copies):
            source, target = earlier._only("output", node.kind), later._only("input", node.kind)
            self._connect(_whole(source), _whole(target), Options(node.span), Identity())
        return copies

    def _tie(self, name: str, expression: tree.Expression) -> None:
        other = _path(expression)[0]
        mine, theirs = self.members[name.removeprefix(self.prefix)], self._member(other)
        assert isinstance(mine, list)
        if isinstance(theirs, Draft) or theirs is mine or theirs[0].network is not mine[0].network:
            raise ZooError(f"`tied` must name another `{mine[0].network.name}`", expression.span)
        if len(mine) != len(theirs):
            raise ZooError(f"cannot tie {len(mine)} copies to {len(theirs)}", expression.span)
        for copy, original in zip(mine, theirs, strict=True):
            self.whole.ties[copy.prefix] = original.prefix, expression

    def _join(self, chain: tree.Chain) -> None:
        paths = [(end.name,) if isinstance(end, tree.Layer) else end.names for end in chain.ends]
        for position, arrow in enumerate(chain.arrows):
            source, target = self._end(paths[position], "output"), self._end(paths[position + 1], "input")
            if position > 0:
                source = _unless_other_side(source, source.draft.layer.cell.values, source.draft.layer.cell.ports)
            if position + 1 < len(chain.arrows):
                target = _unless_other_side(target, target.draft.layer.cell.ports, target.draft.layer.cell.values)
            options = read_arrow(arrow, self.scope)
            made = self._connect(source, target, options, Identity() if target.enters_network else None)
            if made.source == made.target and made.value == "out" and made.delay:
                self.own_loops.add(made.source)

    def _finish(self, draft: Draft) -> None:
        layer = draft.layer
        if draft.target:
            expression, ahead = draft.target
            target = Target(self._layer_named(expression), ahead, expression.span)
            self.whole.layers[layer.name] = replace(layer, target=target if layer.is_output else None)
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
            raise ZooError(f"`{style.name}` has no weight to fix, start, name, tie or share", options.span)
        value, ports = _value(source), _ports(target, style, options)
        delay = self._layer_named(options.index) if options.index else options.delay
        key = source.written + (f".{value}" if value != "out" else "") + (f"@{delay}" if delay else "")
        key += ("<->" if options.symmetric else "->") + target.written + (f".{ports[0]}" if target.selector else "")
        weight = self._weight_key(key, options) if style.weighted else None
        if weight != key:
            key += f" ({options.name.text if options.name else f'tied to {weight}' if weight else style})"
        if key in self.whole.connections:
            hint = "give one of them a `name=`" if style.weighted else "remove one"
            raise ZooError(f"the connection `{key}` is written twice", options.span, hint)
        self.whole.connections[key] = connection = Connection(
            key,
            source.draft.layer.name,
            value,
            target.draft.layer.name,
            ports,
            style,
            options.span,
            delay=delay,
            symmetric=options.symmetric,
            implicit=implicit,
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
        self.weight_names[options.name.text] = options.name
        return self.prefix + options.name.text

    def _member(self, name: tree.Name) -> Draft | list[Body]:
        if name.text not in self.members:
            raise unknown("layer", name.text, self.members, name.span)
        return self.members[name.text]

    def _end(self, path: Sequence[tree.Name], role: str) -> End:
        """`role` is the side by which a bare network is met: its "input" or its "output"."""
        first, *rest = path
        member = self._member(first)
        if isinstance(member, Draft):
            if len(rest) > 1:
                raise ZooError(f"`{first.text}.{rest[0].text}` has no parts", rest[1].span)
            return End(member, rest[0] if rest else None, member.layer.name)
        body = member[0 if role == "input" else -1]
        if not rest:
            return End(body._only(role, first), None, self.prefix + first.text, enters_network=True)
        inner = body._end(rest, role)
        return replace(inner, enters_network="input" in inner.draft.layer.cell.roles)

    def _only(self, role: str, at: tree.Name) -> Draft:
        found = [name for name, m in self.members.items() if isinstance(m, Draft) and role in m.layer.cell.roles]
        if len(found) != 1:
            hint = f"name one, as in `{at.text}.{found[0]}`" if found else f"give it an `{role}` layer"
            amount = f"several {role}s: {listing(found)}" if found else f"no {role}"
            raise ZooError(f"the network `{self.network.name}` has {amount}", at.span, hint)
        only = self.members[found[0]]
        assert isinstance(only, Draft)
        return only

    def _layer_named(self, expression: tree.Expression) -> str:
        end = self._end(_path(expression), "output")
        if end.selector:
            raise ZooError("expected a whole layer", expression.span)
        return end.draft.layer.name


def _whole(draft: Draft) -> End:
    return End(draft, None, draft.layer.name)


def _path(expression: tree.Expression) -> tuple[tree.Name, ...]:
    match expression:
        case tree.Name():
            return (expression,)
        case tree.Member(owner=owner, part=part):
            return owner, part
    raise ZooError("expected the name of a layer", expression.span)


def _unless_other_side(end: End, wanted: Collection[str], other: Collection[str]) -> End:
    """In `a -> b.x -> c`, `x` speaks to the one arrow that it can: the first if a port, the second if a value."""
    meant_for_other = end.selector and end.selector.text not in wanted and end.selector.text in other
    return replace(end, selector=None) if meant_for_other else end


def _value(source: End) -> str:
    cell = source.draft.layer.cell
    if source.selector and source.selector.text not in cell.values:
        raise unknown(f"value of `{cell.name}`,", source.selector.text, cell.values, source.selector.span)
    return source.selector.text if source.selector else "out"


def _ports(target: End, style: Style, options: Options) -> tuple[str, ...]:
    cell = target.draft.layer.cell
    if not cell.ports:
        raise ZooError(f"`{target.written}` cannot be fed: `{cell.name}` has no ports", options.span)
    if target.selector:
        if target.selector.text not in cell.ports:
            raise unknown(f"port of `{cell.name}`,", target.selector.text, cell.ports, target.selector.span)
        return (target.selector.text,)
    if len(cell.ports) > 1 and not style.weighted:
        hint = f"name one of {listing(cell.ports)}, as in `{target.written}.{cell.ports[0]}`"
        raise ZooError(
            f"`{style.name}` has no weights, so it reaches one port, and `{cell.name}` has several", options.span, hint
        )
    return cell.ports
