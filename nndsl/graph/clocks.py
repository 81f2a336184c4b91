"""Time in a network: which layers have a value at each step, and on which clock each of those runs.

Clock inference is unification, as in a synchronous dataflow language. Signals that are computed from one another
share a clock, except across attention, `last`, `average` and `sequence`.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import networkx as nx

from nndsl.errors import Span, ZooError
from nndsl.graph import ir
from nndsl.graph.expressions import RANDOM, Apply, Read, Term, walk
from nndsl.graph.ir import Cell, Connection, Connections, Layer, Layers, Signal
from nndsl.graph.styles import Attention, ToSequence
from nndsl.graph.synapses import signals_read

Node = tuple[str, str | Apply]  # a layer, and one of its ports or values, or the keys of one of its `attend`s
HOW_TO_CROSS = "only attention that is not causal, `last` and `average` lead from one clock to another"


def is_sequential(layers: Layers, connections: Connections) -> bool:
    has_timed_layer = any(layer.cell.keeps_time or layer.ahead or layer.clock for layer in layers.values())
    return has_timed_layer or any(c.delay or c.style.over_time or isinstance(c.style, ToSequence) for c in connections)


def mark_per_step(layers: Layers, connections: Connections) -> dict[str, Layer]:
    """Sets `per_step`. In a sequential network, two kinds of layer lack it.

    They are those that are fed through `last` and `average` alone, and those that lead to a `sequence` arrow.
    """
    flow = ir.flow_graph([c for c in connections if not c.style.ends_time])
    sequences = [c for c in connections if isinstance(c.style, ToSequence)]
    images = ir.downstream(flow.reverse(copy=False), {c.source for c in sequences})
    roots = {c.target for c in connections if c.delay and not c.style.ends_time} | {c.target for c in sequences}
    roots.update(x.name for x in layers.values() if x.cell.keeps_time or x.clock)
    roots.update(x.name for x in layers.values() if (x.is_input or not x.cell.ports) and x.name not in images)
    per_step = ir.downstream(flow, roots)
    for c in sequences:
        if c.source in per_step or c.delay:
            message = f"`sequence` makes steps of positions, but what it reads of `{c.source}` has steps already"
            raise ZooError(message, c.span, "end that time first, with `last` or `average`")
    for c in connections:
        if c.style.over_time and c.source not in per_step:
            message = f"`{c.style.name}` runs over time, but `{c.source}` has one value per sequence"
            raise ZooError(message, c.span, "an earlier `last` or `average` has already ended time")
    for layer in layers.values():
        if layer.target and layer.name not in per_step and layer.target.layer in per_step:
            message = f"`{layer.name}` has one value per sequence, but its target has one per step"
            raise ZooError(message, layer.target.span, "feed it without `last` or `average`, or leave out `target`")
        if layer.target and layer.target.ahead and layer.name not in per_step:
            message = f"`{layer.name}` has one value per sequence, so it has no next step"
            raise ZooError(message, layer.target.span, "feed it without `last` or `average`, or leave out `next`")
    return {name: replace(layer, per_step=name in per_step) for name, layer in layers.items()}


def show_clock(clock: str | None) -> str:
    return f"the clock `{clock}`" if clock else "the clock with no name"


def assign_clocks(layers: Layers, connections: Connections, order: Sequence[Signal]) -> dict[str, Layer]:
    """Sets `clock` and `other_clocks`, in layers that `mark_per_step` has seen. Refuses clocks that meet."""
    seeds: dict[Node, str | None] = {
        (name, "out"): layer.clock
        for name, layer in layers.items()
        if layer.clock or (layer.is_input and layer.per_step)
    }
    for c in connections:
        if isinstance(c.style, ToSequence):
            seeds[c.target, c.ports[0]] = layers[c.target].clock or c.target
    if not any(seeds.values()):
        return dict(layers)
    sets = nx.utils.UnionFind()
    named = dict(seeds)  # by the root of each set
    position = {(signal.layer, signal.name): number for number, signal in enumerate(order)}
    edges = sorted(_same_clock(layers, connections), key=lambda edge: position.get(edge[1], 0))  # type: ignore[arg-type]
    for source, target, span in edges:
        clocks = list(dict.fromkeys(named.pop(root) for root in (sets[source], sets[target]) if root in named))
        if len(clocks) > 1:
            inside = source[0] == target[0] and isinstance(source[1], str)
            place = f"in `{target[0]}`" + f", where `{source[1]}` is read" * inside
            raise ZooError(f"{place}, {' meets '.join(map(show_clock, clocks))}", span, HOW_TO_CROSS)
        sets.union(source, target)
        if clocks:
            named[sets[target]] = clocks[0]
    parts = defaultdict(list)
    for layer_name, part in list(sets):
        parts[layer_name].append(part)
    clocked = {}
    for name, layer in layers.items():
        clock = named.get(sets[name, "out"])
        found = {part: named[root] for part in parts[name] if (root := sets[name, part]) in named}
        clocked[name] = replace(layer, clock=clock, other_clocks={x: own for x, own in found.items() if own != clock})
    _check_crossings(clocked, connections)
    ir.sequence_steps(clocked, connections)
    return clocked


def _same_clock(layers: Layers, connections: Connections) -> Iterator[tuple[Node, Node, Span]]:
    for c in connections:
        query = c.style.query if isinstance(c.style, Attention) else None
        source: Node = (query, "out") if query and layers[query].per_step else (c.source, c.value)
        for port in c.ports:
            if layers[source[0]].per_step and not c.style.ends_time:
                yield source, (c.target, port), c.span
            if isinstance(c.delay, str):
                yield (c.delay, "out"), (c.source, c.value), c.span
        if c.synapse:
            read = [(layer.name, name) for layer, name in signals_read(c, layers) if layer.per_step]
            yield from ((node, (c.target, c.ports[0]), c.span) for node in [*read, (c.target, "out")])
    for name, layer in layers.items():
        if not layer.per_step:
            continue
        cell = layer.cell
        shared = clockless_values(cell)
        readers: list[tuple[str | Apply, Sequence[Term]]] = [(value, [term]) for value, term in cell.values.items()]
        readers += [(x, x.arguments[1:]) for x in cell.parts if isinstance(x, Apply) and x.function == "attend"]
        for reader, terms in [*readers, ("out", cell.penalties)]:
            reads = (read.name for read in _own_reads(terms) if read.name not in shared)
            yield from (((name, read), (name, reader), layer.span) for read in reads)
        if layer.is_input:
            yield (name, cell.ports[0]), (name, "out"), layer.span
        if layer.target and layers[layer.target.layer].per_step:
            yield (layer.target.layer, "out"), (name, "out"), layer.target.span


def _own_reads(terms: Sequence[Term]) -> Iterator[Read]:
    """The signals that the terms read at their own steps: all but the keys and values of `attend`."""
    for part in walk(terms, stop_at="attend"):
        if isinstance(part, Apply):
            yield from _own_reads(part.arguments[:1]) if part.function == "attend" else ()
        elif part.is_signal:
            yield part


def clockless_values(cell: Cell) -> set[str]:
    """Those that follow from `time`, axes and params alone, such as a rotary angle. They serve on any clock."""
    flow = nx.DiGraph()
    clocked = set(cell.ports)
    for name, term in cell.values.items():
        for part in walk([term]):
            if isinstance(part, Read) and part.is_signal:
                flow.add_edge(part.name, name)
            if part.delay if isinstance(part, Read) else part.function in (*RANDOM, "attend", "batch_mean"):
                clocked.add(name)
    return cell.values.keys() - ir.downstream(flow, clocked)


def crosses_clocks(c: Connection, layers: Layers) -> bool:
    """Whether it is attention whose keys run on another clock than its queries."""
    is_attention = isinstance(c.style, Attention)
    return is_attention and layers[c.source].clock_of(c.value) != layers[c.target].clock_of(c.ports[0])


def crossing_attends(layer: Layer) -> Iterator[tuple[str, Apply]]:
    """Each `attend` whose keys run on another clock than the value that it stands in, after that value's name."""
    for name, term in layer.cell.values.items() if layer.other_clocks else ():
        for part in walk([term]):
            if isinstance(part, Apply) and part.function == "attend" and layer.clock_of(part) != layer.clock_of(name):
                yield name, part


def _check_crossings(layers: Layers, connections: Connections) -> None:
    """Steps of two clocks are in no order, so attention between them sees all steps."""
    crossings = [
        (layers[c.source].clock_of(c.value), layers[c.target].clock_of(c.ports[0]), c.span)
        for c in connections
        if isinstance(c.style, Attention) and (c.style.causal or c.style.window) and crosses_clocks(c, layers)
    ]
    for layer in layers.values():
        for name, attend in crossing_attends(layer):
            if any(attend.arguments[3:]):
                crossings.append((layer.clock_of(attend), layer.clock_of(name), attend.span or layer.span))
    for keys, queries, span in crossings:
        message = f"the keys run on {show_clock(keys)} and the queries on {show_clock(queries)}, so no step is earlier"
        raise ZooError(message, span, "write `causal=false`, and give no `window`")


def text_pair(graph: ir.Graph) -> tuple[str, str] | None:
    """The source's input and the target's, if the network reads one sequence of tokens and writes another."""
    inputs = graph.inputs
    if len(inputs) != 2 or not all(x.per_step and x.cell.encoding == "tokens" for x in inputs):
        return None
    source, target = sorted(inputs, key=lambda layer: layer.name not in graph.context)
    foresees = any(x.target and (x.target.layer, x.ahead) == (target.name, 1) for x in graph.outputs)
    is_pair = foresees and source.name in graph.context and all(output.target for output in graph.outputs)
    return (source.name, target.name) if is_pair else None
