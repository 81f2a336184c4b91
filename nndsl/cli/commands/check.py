"""`nndsl check`: finds a spec's errors, or lists its layers and weights."""

from argparse import Namespace

from nndsl.cli import resolve
from nndsl.cli.terminal import one_line, show, show_json, show_table
from nndsl.draw import captions
from nndsl.errors import counted, listing
from nndsl.graph.ir import Connection, Graph
from nndsl.graph.learning import rules_of
from nndsl.graph.styles import show_shape
from nndsl.graph.weights import RANDOM_OFFSET

OPEN = "from data"
DRAWN = "by chance"


def execute(options: Namespace) -> None:
    graph = resolve.with_shapes(resolve.open_spec(options.spec, options), options.shape).graph
    if options.json:
        show_json(summary_as_json(graph))
    else:
        show_summary(graph)


def show_summary(graph: Graph) -> None:
    rows = [["layer", "cell", "activation", "shape", "weights", "from"]]
    counts = _weight_counts(graph)
    waiting = {weight.layer for weight in graph.weights.values() if weight.shape is None}
    for name, layer in graph.layers.items():
        count = counts[name]
        sources = ", ".join(_source(graph, connection) for connection in graph.arriving(name))
        shape = show_shape(layer.shape) if layer.shape else OPEN
        traits = ", ".join(["backward"] * layer.backward + [f"clock={layer.clock}"] * bool(layer.clock))
        cell = f"{layer.cell.name} ({traits})" if traits else layer.cell.name
        weights = OPEN if name in waiting else DRAWN if count is None else f"{count:,}"
        rows.append([name, cell, layer.cell.activation or "", shape, weights, sources])
    show(one_line(f"{graph.name}: {graph.title}" if graph.title else graph.name) + "\n")
    show_table(rows, [title == "weights" for title in rows[0]])
    known = graph.weight_count
    fixed = sum(weight.count or 0 for weight in graph.weights.values() if weight.fixed)
    total = f"\ntotal: {counted(len(graph.layers), 'layer')}, {counted(known, 'weight')}"
    total += f" ({fixed:,} not trained)" if fixed else ""
    cause = "the data gives the sizes" if waiting else "the pairs are drawn"
    show(f"{total}, and more once {cause}" if None in counts.values() else total)
    offset = [x.layer for x in graph.weights.values() if any(part.init is RANDOM_OFFSET for part in x.parts.values())]
    if offset:
        show(f"a fixed bias of uniform(-1, 1) joins the `fixed` weights into {listing(offset)}; `bias=false` drops it")


def summary_as_json(graph: Graph) -> dict[str, object]:
    """A size or a count that waits for data or for a draw is null, and so is a delay that each pair draws."""
    counts = _weight_counts(graph)
    layers = [
        {"name": name, "cell": layer.cell.name, "activation": layer.cell.activation, "shape": layer.shape}
        | {"input": layer.is_input, "output": layer.is_output, "backward": layer.backward, "weights": counts[name]}
        | ({"clock": layer.clock} if layer.clock else {})
        for name, layer in graph.layers.items()
    ]
    keys = ("source", "value", "target", "ports", "style", "delay", "implicit", "symmetric", "fixed", "weight")
    connections = [
        {key: getattr(c, key) for key in keys}
        | {"style": str(c.style), "teacher_forcing": _is_forced(graph, c)}
        | ({"delay": None, "pair_delays": captions.lag(c)} if c.pair_delays else {})
        | ({"synapse": c.synapse.name} if c.synapse else {})
        | ({"within": c.within} if c.within else {})
        for c in graph.connections
    ]
    weights = [{"key": w.key, "shape": w.shape, "count": w.count, "fixed": w.fixed} for w in graph.weights.values()]
    return {
        "network": graph.name,
        "title": graph.title,
        "sequential": graph.sequential,
        "layers": layers,
        "connections": connections,
        "weights": weights,
        "total_weights": None if None in counts.values() else sum(filter(None, counts.values())),
    }


def _is_forced(graph: Graph, connection: Connection) -> bool:
    """Teacher forcing needs a target: the output's own `target=`, or one that the caller gives to a supervised rule."""
    is_supervised = any(rule.supervised for rule in rules_of(graph).values())
    return connection.teacher_forcing and (is_supervised or graph.layers[connection.source].target is not None)


def _source(graph: Graph, c: Connection) -> str:
    name = (
        c.source
        + ("" if c.value == "out" else f".{c.value}")
        + ("@pair" if c.pair_delays else f"@{c.delay}" if c.delay else "")
    )
    traits = {"implicit loop": c.implicit, "symmetric": c.symmetric, "fixed": c.fixed}
    traits["tied"] = bool(c.weight) and not c.owns_weight
    traits["teacher forcing"] = _is_forced(graph, c)
    details = [str(c.style), *[captions.delay(c)] * bool(c.pair_delays), *captions.learning(c)]
    return f"{name} ({', '.join([*details, *(trait for trait, holds in traits.items() if holds)])})"


def _weight_counts(graph: Graph) -> dict[str, int | None]:
    """By layer. None for one whose weights wait for data or for a draw."""
    counts: dict[str, int | None] = dict.fromkeys(graph.layers, 0)
    for weight in graph.weights.values():
        count = counts[weight.layer]
        counts[weight.layer] = None if count is None or weight.count is None else count + weight.count
    return counts
