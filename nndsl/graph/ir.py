"""The graph IR: a network with its sub-networks flattened, its shapes inferred and its weights named."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Literal, NamedTuple

import networkx as nx

from nndsl.errors import Span, ZooError
from nndsl.graph.axes import axis_length
from nndsl.graph.expressions import UNIT, Apply, Axes, Read, ReadKind, Term, walk
from nndsl.graph.rules import RULES
from nndsl.graph.styles import Attention, Distance, Shape, Style, ToSequence


@dataclass(frozen=True)
class Init:
    """A weight initializer. `lower/initializers.py` draws its values."""

    scheme: Literal["xavier", "he", "normal", "uniform", "orthogonal", "constant", "expression"]
    numbers: tuple[float, ...] = ()  # the constant, the deviation of `normal`, or the bounds of `uniform`
    term: Term | None = None  # an expression of a cell's axes or an arrow's, and of draws


@dataclass(frozen=True)
class Cell:
    """A cell, or a synapse, with its arguments filled in."""

    name: str
    ports: tuple[str, ...]
    values: Mapping[str, Term]
    params: Mapping[str, Init]
    fixed: frozenset[str]  # the params that are not trained
    starts: Mapping[str, Term]  # what `name@1` is at the first step
    running: frozenset[str]  # values kept as moving averages, for use outside training
    penalties: tuple[Term, ...]
    axes: Mapping[str, Term]  # the length of each of its own, which may depend on `units`
    axes_of: Mapping[str, Axes]  # each port, value and param, in the order that users see
    repeated: frozenset[str]  # values that have and state no axes: others see one of them for each unit
    spans: Mapping[str, Span] = field(repr=False)  # where each of those names is defined
    activation: str | None  # the first function among its arguments
    arguments: Mapping[str, float]
    edition: int
    port_biases: Mapping[str, Init] = field(default_factory=dict)
    roles: frozenset[str] = frozenset()
    colour: str = "blue"
    mark: str | None = None
    encoding: Literal["numbers", "tokens", "index"] = "numbers"

    @cached_property
    def parts(self) -> tuple[Read | Apply, ...]:
        """Every term of its values and penalties, operands first."""
        return tuple(walk([*self.values.values(), *self.penalties]))

    @cached_property
    def keeps_time(self) -> bool:
        """Whether it reads other steps, or `time`."""
        reads = (part for part in self.parts if isinstance(part, Read))
        return self.uses("attend") or any(read.delay or read == Read("context", "time") for read in reads)

    def public_axes(self, name: str) -> Axes:
        """The axes of a port, a value or a param, as arrows and callers see them."""
        return (UNIT,) if name in self.repeated else self.axes_of[name]

    def axis_lengths(self, units: int | None) -> dict[str, int]:
        lengths = {name: axis_length(name, size, units) for name, size in self.axes.items()}
        return ({UNIT: units} if units else {}) | lengths

    def shape_of(self, name: str, shape: Shape) -> Shape:
        """That of a port or a value, in a layer of this shape. Its axes, flattened, stand in place of the channels."""
        if name == "out" or (axes := self.public_axes(name)) == (UNIT,):
            return shape
        lengths = self.axis_lengths(shape[0])
        return (math.prod(map(lengths.__getitem__, axes)) if lengths.keys() >= {*axes} else None), *shape[1:]

    @property
    def final_function(self) -> str | None:
        """The built-in function that gives `out`, such as "softmax". A softmax for each head is none."""
        final = self.final_term
        if not isinstance(final, Apply) or (final.function == "softmax" and {*final.along} != {*self.axes_of["out"]}):
            return None
        return final.function

    @cached_property
    def final_term(self) -> Term:
        """The term that gives `out`, looking through values that only name another."""
        term = self.values["out"]
        for _ in self.values:
            if isinstance(term, Read) and term.kind == "value" and not term.delay:
                term = self.values[term.name]
        return term

    def uses(self, *functions: str) -> bool:
        return any(isinstance(part, Apply) and part.function in functions for part in self.parts)


@dataclass(frozen=True)
class OutputTarget:
    """`target=layer`, or `target=next(layer, ahead)`."""

    layer: str
    ahead: int
    span: Span = field(repr=False)


@dataclass(frozen=True)
class Trend:
    """Detrending of an input: from each unit, an exponential moving average of its past and an offset are subtracted.

    The average starts at the first value, and gives each new one the weight 2 / (`steps` + 1). 0 steps mean no trend.
    """

    steps: tuple[int, ...]
    offsets: tuple[float, ...]


@dataclass(frozen=True)
class Layer:
    """`name` is dotted inside a sub-network: `body.2.a`. `shape` is None while it waits for the training data."""

    name: str
    cell: Cell = field(repr=False)
    shape: Shape | None
    span: Span = field(repr=False)
    is_input: bool = False
    is_output: bool = False
    per_step: bool = False  # it has a value at each step, not one for each sequence
    backward: bool = False
    bias: Init | Literal[False] | None = None  # None leaves it to the arrows that arrive
    target: OutputTarget | None = None
    loss: Term | None = field(default=None, repr=False)
    block: str | None = None
    tied_to: str | None = None  # the layer whose weights it uses
    trend: Trend | None = field(default=None, repr=False)
    clock: str | None = None  # that of `out`, if it is not the clock with no name
    shortest: int = 1  # the fewest steps that a whole sequence of an input may have
    longest: int | None = None  # the most steps that an input may have
    other_clocks: Mapping[str | Apply, str | None] = field(default_factory=dict, repr=False)
    """The ports and values that run on another clock than `out`, and each `attend` whose keys do."""

    @property
    def own_name(self) -> str:
        """Its name in the network that declares it."""
        return self.name.rpartition(".")[2]

    @property
    def sizes(self) -> tuple[int, ...]:
        """The shape, of a layer whose shape is known in full."""
        sizes = tuple(size for size in self.shape or () if size is not None)
        assert sizes == self.shape, f"the shape of {self.name} is still open"
        return sizes

    def shape_of(self, name: str) -> Shape | None:
        """That of one of its ports or values."""
        return self.shape and self.cell.shape_of(name, self.shape)

    def sizes_of(self, name: str) -> tuple[int, ...]:
        return tuple(size for size in self.cell.shape_of(name, self.sizes) if size)

    def clock_of(self, part: str | Apply) -> str | None:
        return self.other_clocks.get(part, self.clock)

    @property
    def ahead(self) -> int:
        """How many steps into the future its target lies."""
        return self.target.ahead if self.target else 0

    def weight_key(self, name: str) -> str:
        """The key of its "bias", or of a `param` or `running` value."""
        return f"{self.tied_to or self.name}.{name}"


@dataclass(frozen=True)
class Connection:
    """`delay` is a number of steps, or the `index` layer that gives one per step. `weight` is a key of the weights.

    With `teacher_forcing` it carries, in training, its source's target in place of its value, if there is a target.
    """

    key: str
    source: str
    value: str  # which of the source's values it reads
    target: str
    ports: tuple[str, ...]
    style: Style
    span: Span = field(repr=False)
    delay: int | str = 0
    symmetric: bool = False
    implicit: bool = False  # made by its cell's `loop` line
    teacher_forcing: bool = False
    weight: str | None = None
    owns_weight: bool = True
    transposed: bool = False
    fixed: bool = False
    init: Init | None = None
    radius: float | None = None  # the spectral radius that the weight starts with
    within: tuple[float, float] | None = None  # the bounds of its weights
    pair_delays: Term | None = field(default=None, repr=False)  # whole steps for each pair; `delay` is then 1
    synapse: Cell | None = field(default=None, repr=False)  # see `graph/synapses.py`

    @property
    def side_sources(self) -> list[str]:
        """The layers that it reads beside its source: an index of delays, or an attention's query."""
        query = self.style.query if isinstance(self.style, Attention) else None
        return [name for name in (self.delay, query) if isinstance(name, str)]


@dataclass(frozen=True)
class Block:
    """A network used as a layer. Its copies, if `count` is given, are the blocks `name.0`, `name.1` and so on."""

    name: str
    network: str
    parent: str | None
    count: int | None = None


@dataclass(frozen=True)
class WeightPart:
    """The share of a weight that reaches one port."""

    init: Init
    fixed: bool
    channels: int = 1  # the port's: it gets so many shares of the weight's `port_axis`


@dataclass(frozen=True)
class Weight:
    """`shape` is the public one, or None while it waits for the training data. `layer` is where it arrives."""

    key: str
    kind: Literal["connection", "bias", "param", "running"]
    layer: str
    shape: tuple[int, ...] | None
    parts: Mapping[str, WeightPart]
    connection: Connection | None = field(default=None, repr=False)
    radius: float | None = None
    within: tuple[float, float] | None = None
    synapse: Layer | None = field(default=None, repr=False)  # the `synapse_layer` whose `param` it is

    @property
    def count(self) -> int | None:
        if self.shape is None:
            return None
        return self.connection.style.weight_count(self.shape) if self.connection else math.prod(self.shape)

    @property
    def fixed(self) -> bool:
        return all(part.fixed for part in self.parts.values())

    @property
    def port_axis(self) -> int:
        return self.connection.style.port_axis if self.connection else 0

    @property
    def owner(self) -> str:
        """Its `Connection.weight`, which the four projections of an attention share; otherwise its own key."""
        return (self.connection and self.connection.weight) or self.key

    @property
    def is_lateral(self) -> bool:
        """Whether it joins a layer to itself both ways, which makes it symmetric with a zero diagonal."""
        return bool(self.connection and self.connection.symmetric and self.connection.source == self.connection.target)


@dataclass(frozen=True)
class Optimizer:
    name: str
    settings: Mapping[str, float]


@dataclass(frozen=True)
class Schedule:
    """`exponential` and `step` multiply the rate by `factor` after `every` so many epochs."""

    name: str
    factor: float = 1.0
    every: int = 1

    def __str__(self) -> str:
        settings = {"exponential": f"({self.factor:g})", "step": f"({self.every}, {self.factor:g})"}
        return self.name + settings.get(self.name, "")


@dataclass(frozen=True)
class Augmentation:
    """What `augment=` may do to a training image. The defaults leave it as it is."""

    horizontal: bool = False  # flips
    vertical: bool = False
    shift: int = 0  # the most pixels, along each axis
    crop: float = 1.0  # the least share of each side that is kept


Ramp = tuple[float, float]  # a first and a last value
Option = float | str | Optimizer | Schedule | Augmentation | Ramp


@dataclass(frozen=True)
class Settle:
    """A `settle` line. With no `temperature`, every cell follows its equations as they are written."""

    steps: int = 100
    order: str = "random"
    temperature: Ramp | None = None


@dataclass(frozen=True)
class TrainLine:
    """A `train` line. It trains the weights that arrive at the layers `on`, or all if that is None."""

    rule: str
    options: Mapping[str, Option]
    on: frozenset[str] | None = None
    uses: frozenset[str] = frozenset()  # every layer that its options name
    span: Span | None = field(default=None, repr=False)

    def covers(self, layer: str) -> bool:
        return self.on is None or layer in self.on

    def reaches(self, connection: Connection) -> bool:
        return self.covers(connection.target) or (connection.symmetric and self.covers(connection.source))


Layers = Mapping[str, Layer]
Connections = Sequence[Connection]


def codebook_layers(connections: Connections, train_lines: Sequence[TrainLine]) -> list[str]:
    """The targets of `distance` arrows, if a rule learns centres. They are results even with no output after them."""
    learns_centres = any(RULES[line.rule].trains == "centres" for line in train_lines)
    return [c.target for c in connections if learns_centres and isinstance(c.style, Distance)]


@dataclass(frozen=True, eq=False)
class Group:
    """Layers joined by `<->`, which settle together. `levels` sorts them by distance from the `visible` inputs."""

    visible: tuple[str, ...]
    levels: tuple[tuple[str, ...], ...]
    connections: tuple[Connection, ...]

    @cached_property
    def layers(self) -> tuple[str, ...]:
        return tuple(name for level in self.levels for name in level)

    @cached_property
    def hidden(self) -> tuple[str, ...]:
        return self.layers[len(self.visible) :]

    @cached_property
    def is_stack(self) -> bool:
        """Whether every arrow joins one level to the next, as in an RBM or a deep belief network."""
        return bool(self.visible) and all(self.depth(c.source) != self.depth(c.target) for c in self.connections)

    @cached_property
    def machines(self) -> tuple[Group, ...]:
        """What learns as one energy model: each two neighbouring levels of a stack, or any other group as a whole."""
        if not self.is_stack:
            return (self,)
        return tuple(
            Group(lower, (lower, upper), tuple(c for c in self.connections if {c.source, c.target} <= {*lower, *upper}))
            for lower, upper in pairwise(self.levels)
        )

    def depth(self, layer: str) -> int:
        return next(number for number, level in enumerate(self.levels) if layer in level)


class Signal(NamedTuple):
    """A value, a port or one of a port's two parts, in one layer: the unit of scheduling and of cycle checks."""

    layer: str
    kind: ReadKind
    name: str


@dataclass(frozen=True)
class Graph:
    """A checked network. `order` lists every signal after those that it needs within the same step."""

    name: str
    title: str | None
    layers: Mapping[str, Layer]
    connections: tuple[Connection, ...]
    blocks: Mapping[str, Block]
    weights: Mapping[str, Weight]
    train_lines: tuple[TrainLine, ...]
    settle: Settle
    sequential: bool
    order: tuple[Signal, ...] = field(repr=False)

    @cached_property
    def inputs(self) -> tuple[Layer, ...]:
        return tuple(layer for layer in self.layers.values() if layer.is_input)

    @cached_property
    def outputs(self) -> tuple[Layer, ...]:
        """The layers that have a target and a loss: no `backfed` layer that settles is among them."""
        visible = {name for group in self.groups for name in group.visible}
        return tuple(layer for layer in self.layers.values() if layer.is_output and layer.name not in visible)

    @cached_property
    def results(self) -> tuple[Layer, ...]:
        """What a call gives: the outputs or, failing those, the layers that settle and the codebook layers."""
        names = [name for group in self.groups for name in group.visible or group.layers]
        names += codebook_layers(self.connections, self.train_lines)
        return self.outputs or tuple(self.layers[name] for name in dict.fromkeys(names))

    @cached_property
    def clocks(self) -> tuple[str | None, ...]:
        """Its clocks. The first is the *main* one, which a stream goes along: that of the first output with steps."""
        timed = [layer for layer in (*self.outputs, *self.layers.values()) if layer.per_step]
        return tuple(dict.fromkeys(clock for x in timed for clock in (x.clock, *x.other_clocks.values())))

    @cached_property
    def weight_count(self) -> int:
        """Without the weights whose sizes still wait for data."""
        return sum(weight.count or 0 for weight in self.weights.values())

    @cached_property
    def fixed_clocks(self) -> frozenset[str | None]:
        """Those that a `sequence` arrow starts."""
        sequences = (c for c in self.connections if isinstance(c.style, ToSequence))
        return frozenset(self.layers[c.target].clock_of(c.ports[0]) for c in sequences)

    @property
    def has_one_length(self) -> bool:
        """Whether a row's data give the length of its only clock, so that it can be cut there or into pieces."""
        return len(self.clocks) == 1 and not self.fixed_clocks

    @cached_property
    def fixed_steps(self) -> dict[str | None, int]:
        return sequence_steps(self.layers, self.connections)

    @cached_property
    def context(self) -> frozenset[str]:
        """The layers that nothing on the main clock leads to, such as an encoder. A stream knows them beforehand."""
        flow = flow_graph(self.connections)
        flow.add_edges_from((name, c.target) for c in self.connections for name in c.side_sources)
        main = {name for name, layer in self.layers.items() if layer.per_step and layer.clock == self.clocks[0]}
        return frozenset(self.layers.keys() - downstream(flow, main) if main else ())

    @cached_property
    def groups(self) -> tuple[Group, ...]:
        """The symmetric groups, each after those that feed it."""
        symmetric = [c for c in self.connections if c.symmetric]
        if not symmetric:
            return ()
        joined = nx.Graph((c.source, c.target) for c in symmetric)
        position = {name: number for number, name in enumerate(self.layers)}.__getitem__  # a sort key: source order
        dag = nx.condensation(flow_graph(self.connections))
        rank = {node: number for number, nodes in enumerate(nx.topological_generations(dag)) for node in nodes}
        groups = []
        for members in sorted(nx.connected_components(joined), key=lambda each: rank[dag.graph["mapping"][min(each)]]):
            names = sorted(members, key=position)
            visible = [name for name in names if self.layers[name].is_input]
            levels = tuple(tuple(sorted(level, key=position)) for level in nx.bfs_layers(joined, visible or names))
            groups.append(Group(tuple(visible), levels, tuple(c for c in symmetric if c.source in members)))
        return tuple(groups)

    def layer_for(self, name: str) -> Layer | None:
        """The layer of this name, or the only output of the network that is used under it."""
        if (block := self.blocks.get(name)) is None:
            return self.layers.get(name)
        inside = f"{name}.{block.count - 1}" if block.count else name
        ends = [layer for layer in self.layers.values() if layer.block == inside and "output" in layer.cell.roles]
        return ends[0] if len(ends) == 1 else None

    def group_of(self, layer: str) -> Group | None:
        return next((group for group in self.groups if layer in group.layers), None)

    @cached_property
    def indexes(self) -> tuple[tuple[str, bool], ...]:
        """Each `index` layer that gives delays, directly or through `identity`, and whether its reader is backward."""
        found = [(c.delay, self.layers[c.target].backward) for c in self.connections if isinstance(c.delay, str)]
        for name, backward in found:
            arrows = self.arriving(name) if self.layers[name].cell.encoding == "index" else []
            if len(arrows) == 1 and arrows[0].style.name == "identity" and not arrows[0].delay:
                found.append((arrows[0].source, backward))
        return tuple(dict.fromkeys(entry for entry in found if self.layers[entry[0]].per_step))

    @cached_property
    def networkx(self) -> nx.MultiDiGraph:
        """Nodes carry their `layer`, and edges their `connection`, beside a few plain attributes."""
        graph = nx.MultiDiGraph(name=self.name, title=self.title)
        for layer in self.layers.values():
            graph.add_node(layer.name, layer=layer, cell=layer.cell.name, shape=layer.shape)
        for c in self.connections:
            graph.add_edge(c.source, c.target, c.key, connection=c, style=c.style.name, delay=c.delay)
        return graph

    def arriving(self, layer: str) -> list[Connection]:
        return [connection for *_, connection in self.networkx.in_edges(layer, data="connection")]


def sequence_steps(layers: Layers, connections: Connections) -> dict[str | None, int]:
    """The steps of each clock that a `sequence` arrow starts from a known shape. Refuses two that disagree."""
    steps: dict[str | None, int] = {}
    for c in connections:
        if isinstance(c.style, ToSequence) and (shape := layers[c.source].shape) and None not in shape[1:]:
            count = c.style.steps(shape)
            if (other := steps.setdefault(layers[c.target].clock_of(c.ports[0]), count)) != count:
                message = f"this gives {count:,} steps, on a clock to which another `sequence` gives {other:,}"
                raise ZooError(message, c.span, "make the numbers of positions equal")
    return steps


def flow_graph(connections: Connections) -> nx.DiGraph:
    """The layers' graph with an edge for each way that values flow: two for a symmetric arrow."""
    backwards = [(c.target, c.source) for c in connections if c.symmetric]
    return nx.DiGraph([*((c.source, c.target) for c in connections), *backwards])


def downstream(flow: nx.DiGraph, roots: set[str]) -> set[str]:
    """The `roots`, and every layer that `flow` leads to from one of them."""
    return roots.union(*nx.bfs_layers(flow, [root for root in roots if root in flow]))


def settled_layers(graph: Graph) -> set[str]:
    """The layers whose values come from settling: those of every group that is no stack."""
    return {name for group in graph.groups if not group.is_stack for name in group.layers}
