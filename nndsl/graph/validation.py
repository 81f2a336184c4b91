"""Dataflow checks on the whole graph: dead layers, cycles, time, streaming and symmetric groups.

`Spec.graph` runs those that any network must pass. The others run only when it is compiled: drawing needs none.
"""

from collections.abc import Iterable, Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import NamedTuple

import networkx as nx

from nndsl.errors import Span, ZooError
from nndsl.graph import ir
from nndsl.graph.activations import is_unbounded
from nndsl.graph.clocks import is_sequential
from nndsl.graph.expressions import Apply, Read, ReadKind, walk
from nndsl.graph.ir import Cell, Connection, Connections, Graph, Layer, Layers, Ramp, Signal, TrainLine
from nndsl.graph.styles import Full, Random, ToSequence
from nndsl.graph.synapses import TEACHER, signals_read

INNER_OUTPUT_HINT = "an inner output is no output of the whole: add an arrow from it in the network that uses this one"
MOST_LAYERS_SHOWN = 10


class Dependency(NamedTuple):
    """An edge of the dataflow graph: `target` is computed from `source`."""

    source: Signal
    target: Signal
    span: Span
    delayed: bool = False  # from its past
    needs_all: bool = False  # from all its steps, or all its examples
    over_time: bool = False  # from its earlier steps too, in the direction in which the target runs
    is_plastic: bool = False  # through a weight that a synapse changes


def check_fed(layers: Layers, connections: Connections) -> None:
    """Refuses a layer that no arrow reaches, and an arrow into an input."""
    fed: set[str] = set()
    for c in connections:
        if c.symmetric:
            fed.update((c.source, c.target))
        elif layers[c.target].is_input and not layers[c.target].is_output:
            hint = "its values come from the data; `backfed` is an input that arrows may reach"
            raise ZooError(f"`{c.target}` is an input, so no arrow can feed it", c.span, hint)
        elif not c.implicit:  # a population may drive itself, but a cell's own loop is no sign of that
            fed.add(c.target)
        if isinstance(c.delay, str) and layers[c.delay].cell.encoding != "index":
            hint = f"declare it as `{layers[c.delay].own_name}: index`, or give a number of steps"
            raise ZooError(f"`{c.delay}` is no `index` input, so it cannot give a delay", c.span, hint)
    for layer in layers.values():
        if layer.cell.ports and not layer.is_input and layer.name not in fed:
            hint = f"add an arrow: `... -> {layer.own_name}`"
            if "input" in layer.cell.roles:
                hint = "add an arrow to it from the network that uses this one"
            raise ZooError(f"nothing feeds `{layer.name}`", layer.span, hint)


def check_used(
    layers: Layers, connections: Connections, targets: Iterable[str], train_lines: Sequence[TrainLine]
) -> None:
    """Refuses a dead layer, and a network with no result."""
    results = {layer.name for layer in layers.values() if layer.is_output}
    results.update(name for line in train_lines for name in line.uses)
    results.update(name for c in connections if c.symmetric for name in (c.source, c.target))
    results.update(ir.codebook_layers(connections, train_lines))
    used = {*results, *targets, *(c.source for c in connections if c.source != c.target)}
    used.update(name for c in connections for name in c.side_sources)
    for layer in layers.values():
        if layer.name not in used:
            hint = f"add an arrow, `{layer.own_name} -> ...`, or make it an `output`"
            if "output" in layer.cell.roles:
                hint = INNER_OUTPUT_HINT
            raise ZooError(f"nothing uses `{layer.name}`", layer.span, hint)
    if not results:
        *_, last = layers.values()
        raise ZooError("the network has no output", last.span, "add one: `... -> y: output`")


def order_signals(layers: Layers, connections: Connections) -> tuple[Signal, ...]:
    """A topological order of the signals within one step. Refuses the cycles that cannot run."""
    edges = list(_cell_dependencies(layers))
    edges += (edge for c in connections if not c.symmetric for edge in _connection_dependencies(c))
    if is_sequential(layers, connections):
        edges += (edge for c in connections if c.synapse for edge in _synapse_dependencies(c, layers))
    same_step: dict[Signal, list[Signal]] = {
        Signal(layer.name, "value", name): [] for layer in layers.values() for name in layer.cell.values
    }
    for edge in edges:
        same_step.setdefault(edge.source, [])
        sources = same_step.setdefault(edge.target, [])
        if not edge.delayed:
            sources.append(edge.source)
    try:
        order = tuple(TopologicalSorter(same_step).static_order())
    except CycleError as error:
        raise _undelayed_cycle(error.args[1], edges) from None
    _check_recurrences(edges, layers)
    return order


def _cell_dependencies(layers: Layers) -> Iterator[Dependency]:
    cells = {id(layer.cell): layer.cell for layer in layers.values()}
    reads = {identity: list(_reads(cell)) for identity, cell in cells.items()}
    for name, layer in layers.items():
        for port in layer.cell.ports:
            yield Dependency(Signal(name, "feed", port), Signal(name, "port", port), layer.span)
            yield Dependency(Signal(name, "loop", port), Signal(name, "port", port), layer.span)
        for value, read, needs_all, over_time in reads[id(layer.cell)]:
            source = Signal(name, read.kind, read.name)
            yield Dependency(source, Signal(name, "value", value), layer.span, read.delay > 0, needs_all, over_time)


def _reads(cell: Cell) -> Iterator[tuple[str, Read, bool, bool]]:
    """Each value, a signal that it reads, and whether it reads all of that, or its earlier steps."""
    for value, term in cell.values.items():
        parts = list(walk([term]))
        calls = [part for part in parts if isinstance(part, Apply)]
        attends = [call for call in calls if call.function == "attend"]
        whole = [call for call in calls if call.function == "batch_mean"]
        needs_all = set(walk([*whole, *(x for call in attends if not call.arguments[3] for x in call.arguments[1:])]))
        over_time = set(walk(x for call in attends for x in call.arguments[1:]))
        for part in parts:
            if isinstance(part, Read) and part.is_signal:
                yield value, part, part in needs_all, part in over_time


def _connection_dependencies(c: Connection) -> Iterator[Dependency]:
    kind: ReadKind = "loop" if c.source == c.target else "feed"
    for port in c.ports:
        target = Signal(c.target, kind, port)
        source = Signal(c.source, "value", c.value)
        yield Dependency(source, target, c.span, bool(c.delay), c.style.needs_whole_sequence, c.style.over_time)
        for name in c.side_sources:
            yield Dependency(Signal(name, "value", "out"), target, c.span)


def _synapse_dependencies(c: Connection, layers: Layers) -> Iterator[Dependency]:
    """All that a synapse reads reaches the port a step later, through the weight: a cycle, if that is `post`."""
    port = Signal(c.target, "loop" if c.source == c.target else "feed", c.ports[0])
    for layer, name in signals_read(c, layers):
        read = Signal(layer.name, "port" if name in layer.cell.ports else "value", name)
        yield Dependency(read, port, c.span, delayed=True, is_plastic=True)
    if c.synapse and TEACHER in c.synapse.ports and (target := layers[c.target].target):
        read = Signal(target.layer, "value", "out")
        yield Dependency(read, port, c.span, delayed=True, needs_all=target.ahead > 0, is_plastic=True)


def _undelayed_cycle(cycle: list[Signal], edges: list[Dependency]) -> ZooError:
    """Points at the cycle's arrow that is written last, which is the likeliest to be meant as the way back."""
    links = set(pairwise(cycle))
    arrows = [n for n in edges if (n.source, n.target) in links and n.target.kind in ("feed", "loop") and not n.delayed]
    closing = max(arrows, key=lambda arrow: arrow.span.start)
    start = cycle.index(closing.target)
    signals = [*cycle[start:], *cycle[:start]]
    names = list(dict.fromkeys(signal.layer for signal in signals))
    if len(names) == 1 and closing.source.name != "out":
        names = list(dict.fromkeys(f"{signal.layer}.{signal.name}" for signal in signals))
    shown = names if len(names) <= MOST_LAYERS_SHOWN else [*names[: MOST_LAYERS_SHOWN - 1], "...", names[-1]]
    message = f"this cycle has no delay: {' -> '.join([*shown, names[0]])}"
    return ZooError(message, closing.span, "make one of its arrows `-[delayed]->`")


def _check_recurrences(edges: list[Dependency], layers: Layers) -> None:
    """A recurrence runs step by step, one way: nothing in it may need all steps, or run the other way."""
    at_risk = any(edge.needs_all for edge in edges) or any(layer.backward for layer in layers.values())
    if not (at_risk and any(edge.delayed for edge in edges)):
        return
    cycle_of = nx.condensation(nx.DiGraph((edge.source, edge.target) for edge in edges)).graph["mapping"]
    first_delayed: dict[int, Layer] = {}
    for edge in edges:
        if cycle_of[edge.source] != cycle_of[edge.target]:
            continue
        if edge.needs_all:
            for arrow in (x for x in edges if x.is_plastic):
                if cycle_of[arrow.source] == cycle_of[arrow.target] == cycle_of[edge.target]:
                    message = f"this synapse makes a cycle through `{edge.target.layer}`, which needs all steps or rows"
                    raise ZooError(message, arrow.span, "let the arrow reach a layer of its own, before that one")
            message = "this needs the whole sequence or batch, so it cannot be part of a recurrent cycle"
            hint = "move `last`, `average`, `batch_mean` or an attention that is not causal before or after the cycle"
            raise ZooError(message, edge.span, hint)
        layer = layers[edge.target.layer]
        first = first_delayed.setdefault(cycle_of[edge.target], layer) if edge.delayed or edge.over_time else layer
        if first.backward != layer.backward:
            backward, forward = (layer, first) if layer.backward else (first, layer)
            message = f"`{backward.name}` runs backward and `{forward.name}` forward, in one cycle"
            raise ZooError(message, backward.span, "give all the layers of a cycle the same `backward=`")


def check_causal(graph: Graph) -> None:
    """Refuses a network that cannot stream, since a step depends on later ones. Its `context` is known in full."""
    hint = "run it on whole sequences: `model(x)`"

    def looks_ahead(name: str, span: Span) -> ZooError:
        return ZooError(
            f"`{name}` looks ahead to the whole sequence, so this network cannot go step by step", span, hint
        )

    for layer in (layer for layer in graph.layers.values() if layer.name not in graph.context):
        if layer.backward:
            raise ZooError(f"`{layer.name}` runs backward, so this network cannot go step by step", layer.span, hint)
        for part in (part for part in layer.cell.parts if isinstance(part, Apply) and part.function == "attend"):
            if not part.arguments[3] and layer.clock_of(part) == graph.clocks[0]:
                raise looks_ahead(layer.name, part.span or layer.span)
    for c in (c for c in graph.connections if c.target not in graph.context and graph.layers[c.target].per_step):
        sources = {c.source, *c.side_sources} - graph.context
        is_timed = all(graph.layers[name].per_step for name in sources)
        on_main_clock = graph.layers[c.target].clock_of(c.ports[0]) == graph.clocks[0]
        if (
            isinstance(c.style, ToSequence)
            or not is_timed
            or (c.source in sources and (c.style.needs_whole_sequence or not on_main_clock))
        ):
            if not on_main_clock:
                message = f"this arrow into `{c.target}` runs on a clock that is given whole, and not step by step"
                raise ZooError(message, c.span, f"move it to a layer of its own, or {hint}")
            raise looks_ahead(c.target, c.span)


def check_groups(graph: Graph) -> None:
    """Refuses the symmetric groups that have no way to settle."""
    if not graph.groups:
        return
    if graph.sequential:
        message = "a symmetric group cannot settle in a network with time"
        raise ZooError(message, graph.groups[0].connections[0].span, "for a recurrence, write a delayed arrow each way")
    check_temperature(graph, (name for group in graph.groups for name in group.layers), graph.settle.temperature)
    clamped = ir.settled_layers(graph) | {name for group in graph.groups for name in group.visible}
    cycle_of = nx.condensation(ir.flow_graph(graph.connections)).graph["mapping"]
    for c in graph.connections:
        _check_lateral_tie(graph, c)
        if c.symmetric:
            _check_symmetric_arrow(graph, c)
        elif graph.group_of(c.target) and c.synapse:
            message = f"`{c.target}` settles, so an arrow into it cannot have a synapse"
            raise ZooError(message, c.span, "let the arrow reach a layer of its own, before that one")
        elif graph.group_of(c.target) and cycle_of[c.source] == cycle_of[c.target]:
            message = f"this one-way arrow leads from the symmetric group of `{c.target}` back into it"
            raise ZooError(message, c.span, "make it symmetric: `<->`")
        elif c.value != "out" and c.source in clamped:
            raise ZooError(f"`{c.source}` settles, so only its `out` can be read", c.span, f"leave out `.{c.value}`")


def check_temperature(graph: Graph, layers: Iterable[str], temperature: Ramp | None) -> None:
    if temperature is None or all(temperature):
        return
    for layer in (graph.layers[name] for name in layers):
        if is_unbounded(layer.cell):
            message = f"a temperature divides each sum, and at 0 the units of `{layer.name}` would be infinite"
            raise ZooError(message, layer.span, "keep the temperature above 0")


def _check_lateral_tie(graph: Graph, c: Connection) -> None:
    weight = graph.weights.get(c.weight or "")
    if weight and weight.is_lateral and not weight.fixed and not (c.symmetric and c.source == c.target):
        message = f"`{weight.key}` joins a layer to itself, and learning through this arrow would spoil its symmetry"
        raise ZooError(message, c.span, "give this arrow a weight of its own, or make it `fixed`")


def _check_symmetric_arrow(graph: Graph, c: Connection) -> None:
    for layer in (graph.layers[c.source], graph.layers[c.target]):
        if layer.cell.uses("batch_mean") or (layer.is_input and not layer.is_output):
            hint = "make it `backfed`" if layer.is_input else "choose a cell with no `batch_mean`"
            raise ZooError(f"`{layer.name}` is `{layer.cell.name}`, which cannot settle", c.span, hint)
        if layer.cell.axes or layer.cell.uses("index") or not layer.cell.axes_of[layer.cell.ports[0]]:
            hint = "choose a cell with no `axes` and no index"
            raise ZooError(f"`{layer.name}` is `{layer.cell.name}`, which cannot settle", c.span, hint)
    if c.source != c.target:
        return
    if not (isinstance(c.style, Full) or (isinstance(c.style, Random) and not c.style.by_units)):
        message = f"`{c.style}` cannot join a layer to itself with the same weight both ways"
        raise ZooError(message, c.span, "use `full` or `random(density)`")
    if c.weight and not graph.weights[c.weight].is_lateral:
        message = f"`{c.weight}` need not be symmetric, so it cannot join a layer to itself"
        raise ZooError(message, c.span, "put the `name=` on this arrow, and tie the other to it")
