"""What a picture says of a layer, of an arrow and of a count of weights."""

from collections.abc import Iterator, Sequence

from nndsl.draw.outline import Link, without_copy_numbers
from nndsl.draw.text import TIMES
from nndsl.errors import counted
from nndsl.graph.ir import Connection, Graph, Layer, Weight
from nndsl.graph.scope import Truth
from nndsl.graph.styles.attention import Attention
from nndsl.graph.styles.base import Style
from nndsl.graph.styles.dense import Random
from nndsl.graph.styles.spatial import Conv, Interpolate, Pool, Windowed
from nndsl.graph.styles.unitwise import Identity

MINUS = "\N{MINUS SIGN}"
LINEAR_BY_DEFAULT = ("output", "kernel", "pool", "layernorm", "batchnorm")
DOT = " \N{MIDDLE DOT} "


def kind(layer: Layer) -> str:
    cell = layer.cell
    is_implied = cell.activation == "linear" and cell.name in LINEAR_BY_DEFAULT
    activation = f"({cell.activation})" if cell.activation and not is_implied else ""
    return cell.name + activation + ", backward" * layer.backward


def arguments(layer: Layer) -> str:
    """Without the switches that are off, and a norm's guard against dividing by zero."""
    return ", ".join(
        f"{name}={'true' if isinstance(value, Truth) else format(value, 'g')}"
        for name, value in layer.cell.arguments.items()
        if name != "epsilon" and (value or not isinstance(value, Truth))
    )


def shape(layer: Layer) -> str:
    if layer.cell.encoding == "index":
        return "a whole number"
    if not layer.shape:
        return "size from data"
    if len(layer.shape) == 1 and layer.shape[0]:
        return counted(layer.shape[0], "token" if layer.cell.encoding == "tokens" else "unit")
    return TIMES.join(str(size or "?") for size in layer.shape)


def aim(layer: Layer) -> str:
    if not layer.target:
        return ""
    name, ahead = layer.target.layer, layer.target.ahead
    return "target: " + (f"next({name}{f', {ahead}' * (ahead > 1)})" if ahead else name)


def count(weights: Sequence[Weight]) -> str:
    """Nothing, if there are none or the data has yet to decide."""
    counts = [weight.count for weight in weights]
    return counted(sum(filter(None, counts)), "weight") if counts and None not in counts else ""


def totals(graph: Graph) -> str:
    weights = graph.weights.values()
    if any(weight.count is None for weight in weights):
        return f"{counted(len(graph.layers), 'layer')}{DOT}the data decides the number of weights"
    trained, fixed = (sum(w.count or 0 for w in weights if w.fixed == wanted) for wanted in (False, True))
    untrained = f" to train{DOT}{fixed:,} not trained" * bool(fixed)
    return f"{counted(len(graph.layers), 'layer')}{DOT}{counted(trained, 'weight')}{untrained}"


def side_role(link: Link) -> str | None:
    """What a link is for, if it is not the connection itself."""
    connection = link.connection
    if not link.is_say:
        return None
    is_index = without_copy_numbers(str(connection.delay)) == without_copy_numbers(link.source)
    return "gives a delay" if is_index else "query"


def arrow(link: Link, graph: Graph, *, with_style: bool = True, with_delay: bool = True) -> str:
    """Nothing, for an arrow that only passes its values on."""
    c = link.connection
    ports = ", ".join(c.ports) if c.ports != graph.layers[c.target].cell.ports else ""
    ends = f"{c.value} \N{RIGHTWARDS ARROW} {ports}" if ports and c.value != "out" else ""
    ends = ends or (f"to {ports}" if ports else f"from {c.value}" * (c.value != "out"))
    traits = [
        *(style(c.style, graph.layers[c.source]) if with_style and not isinstance(c.style, Identity) else ()),
        _delay(c.delay) * with_delay,
        "fixed" * c.fixed,
        f"radius {c.radius:g}" if c.radius else "",
        _sharing(c, graph),
        _copy(link),
    ]
    return ": ".join(filter(None, [ends, ", ".join(filter(None, traits))]))


def style(style: Style, source: Layer) -> Iterator[str]:
    match style:
        case Pool(size=()):
            yield f"{style.name}, whole image"
        case Windowed():
            dimensions = len(source.shape) - 1 if source.shape else len(style.size)
            yield f"{style.name} {_numbers(style.size * (dimensions // len(style.size)))}"
            if set(style.stride) != {1} if isinstance(style, Conv) else style.stride != style.size:
                yield f"stride {_numbers(style.stride)}"
            if set(style.dilation) != {1}:
                yield f"dilation {_numbers(style.dilation)}"
            if isinstance(style, Conv) and style.groups > 1:
                yield f"{style.groups} groups"
        case Interpolate():
            yield f"interpolate {TIMES}{_numbers(style.scale)}"
            yield from {style.mode} - {"nearest"}
        case Random():
            yield f"random {100 * style.share:g}%" + " of units" * style.by_units
        case Attention():
            yield "causal " * style.causal + "attention"
            yield counted(style.heads, "head")
            if style.window:
                yield f"window {style.window:,}"
        case _:
            yield style.name


def _numbers(numbers: Sequence[float]) -> str:
    return TIMES.join(f"{number:g}" for number in numbers)


def _delay(delay: int | str) -> str:
    if isinstance(delay, str):
        return f"delayed by {own(delay)}"
    return f"delayed {delay:,}" if delay > 1 else "delayed" * delay


def _copy(link: Link) -> str:
    """An arrow that leaves a later copy of a repeat and comes back to the first lies within the folded frame."""
    paths = zip(link.connection.source.split("."), link.target.split("."), strict=False)
    source, target = next(((source, target) for source, target in paths if source != target), ("", ""))
    return f"from copy {int(source) + 1:,}" if source.isdecimal() and target.isdecimal() else ""


def _sharing(connection: Connection, graph: Graph) -> str:
    key = connection.weight
    if not key or graph.layers[connection.target].tied_to:
        return ""
    if connection.owns_weight:
        return f"named {own(key)}" * (">" not in key)
    return f"tied to {own(key)}" + ", transposed" * connection.transposed


def own(name: str) -> str:
    return name.rpartition(".")[2]
