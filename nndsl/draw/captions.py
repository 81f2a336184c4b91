"""The wording of pictures: what they say of a layer, an arrow, a count of weights and the whole network."""

from collections.abc import Iterable, Iterator, Sequence

from nndsl.draw.cell.formulas import ELLIPSIS, formula
from nndsl.draw.outline import LayerLink, Outline
from nndsl.draw.text import TIMES
from nndsl.errors import counted
from nndsl.graph.expressions import Apply
from nndsl.graph.ir import Block, Connection, Graph, Layer, Weight
from nndsl.graph.scope import Truth
from nndsl.graph.styles import Attention, Conv, Identity, Interpolate, Pool, Random, Style, Windowed

DOT = " \N{MIDDLE DOT} "
LINEAR_BY_DEFAULT = ("output", "kernel", "pool", "layernorm", "batchnorm")
MOST_DESCRIBED = 24  # layers in a description
LONGEST_FORMULA = 60  # letters of one that stands on an arrow


def joined(separator: str, *phrases: str) -> str:
    return separator.join(filter(None, phrases))


def abridged(texts: Iterable[str], most: int = 8) -> list[str]:
    distinct = list(dict.fromkeys(texts))
    return distinct if len(distinct) <= most else [*distinct[: most - 1], f"and {len(distinct) - most + 1:,} more"]


def own_name(dotted: str) -> str:
    return dotted.rpartition(".")[2]


def without_copy_numbers(name: str) -> str:
    return ".".join(part for part in name.split(".") if not part.isdecimal())


def description(outline: Outline, names: Sequence[str], lead: str) -> str:
    """A network in words, for those who cannot see its picture."""
    described = []
    for name in names[:MOST_DESCRIBED]:
        layer = outline.layers[name]
        repeats = "".join(f", {TIMES} {block.count}" for block in outline.holders[name] if block.count)
        described.append(f"{without_copy_numbers(name)} ({layer.cell.name}, {dimensions(layer)}{repeats})")
    more = " and more" if len(names) > MOST_DESCRIBED else ""
    plastic = abridged(f"{x.source} to {x.target} by {x.stroke.synapse}" for x in outline.links if x.stroke.synapse)
    more += f". Plastic arrows: {', '.join(plastic)}" if plastic else ""
    count = counted(len(outline.graph.layers), "layer")
    return f"The network {outline.graph.name} has {count}. {lead}: {', '.join(described)}{more}."


def omission(layers: int, arcs: int) -> str:
    missing = [f"{kind} left out: {count:,}." for kind, count in (("Layers", layers), ("Arcs", arcs)) if count]
    return " ".join(["Too large to draw whole.", *missing]) if missing else ""


def kind(layer: Layer) -> str:
    cell = layer.cell
    is_implied = cell.activation == "linear" and cell.name in LINEAR_BY_DEFAULT
    return f"{cell.name}({cell.activation})" if cell.activation and not is_implied else cell.name


def arguments(layer: Layer) -> str:
    """The cell's arguments, other than switches that are off and a norm's `epsilon`."""
    return ", ".join(
        f"{name}={'true' if isinstance(value, Truth) else format(value, 'g')}"
        for name, value in layer.cell.arguments.items()
        if name != "epsilon" and (value or not isinstance(value, Truth))
    )


def dimensions(layer: Layer) -> str:
    return TIMES.join(str(size or "?") for size in layer.shape) if layer.shape else "from data"


def shape(layer: Layer) -> str:
    if layer.cell.encoding == "index":
        return "a whole number"
    if layer.shape and len(layer.shape) == 1 and layer.shape[0]:
        return counted(layer.shape[0], "token" if layer.cell.encoding == "tokens" else "unit")
    return dimensions(layer) if layer.shape else "size from data"


def target(layer: Layer) -> str:
    if not layer.target:
        return ""
    steps = f", {layer.ahead}" if layer.ahead > 1 else ""
    return f"target: next({layer.target.layer}{steps})" if layer.ahead else f"target: {layer.target.layer}"


def clock(layer: Layer, graph: Graph) -> str:
    """Names the clock of a layer with steps, in a network that has several."""
    return clock_name(layer.clock) if layer.per_step and len(graph.clocks) > 1 else ""


def clock_name(name: str | None) -> str:
    return f"clock={without_copy_numbers(name)}" if name else "default clock"


def other_clocks(layer: Layer) -> Iterator[str]:
    """Names the ports that run on another clock than their layer."""
    for other in dict.fromkeys(layer.other_clocks.values()):
        if ports := [port for port in layer.cell.ports if layer.clock_of(port) == other]:
            yield f"{', '.join(abridged(ports))}: {clock_name(other)}"


def attends(layer: Layer) -> Iterator[Apply]:
    return (part for part in layer.cell.parts if isinstance(part, Apply) and part.function == "attend")


def seen_steps(attend: Apply) -> str:
    causal, window = attend.arguments[3:]
    steps = "earlier steps" if causal else "nearby steps" if window else "all steps"
    return f"{steps}, window {window:,.0f}" if window else steps


def attending(layer: Layer) -> list[str]:
    """What each `attend` of its cell sees."""
    return abridged(f"attends to {seen_steps(attend)}" for attend in attends(layer))


def tying(block: Block, member: Layer) -> str:
    """Names the inner network whose weights this one shares, if any. `member` is any layer in it."""
    inner_path = member.name.removeprefix(block.name)
    return f"tied to {own_name(member.tied_to.removesuffix(inner_path))}" if member.tied_to else ""


def weight_count(weights: Sequence[Weight]) -> str:
    """Such as "12 weights". Empty if there are none, or if their number waits for data."""
    counts = [weight.count for weight in weights]
    return counted(sum(filter(None, counts)), "weight") if counts and None not in counts else ""


def totals(graph: Graph) -> str:
    weights = graph.weights.values()
    layers = counted(len(graph.layers), "layer")
    if any(weight.count is None for weight in weights):
        cause = "the data" if any(weight.shape is None for weight in weights) else "chance"
        return f"{layers}{DOT}{cause} decides the number of weights"
    trained = counted(sum(weight.count or 0 for weight in weights if not weight.fixed), "weight")
    fixed = sum(weight.count or 0 for weight in weights if weight.fixed)
    return f"{layers}{DOT}{trained}" + (f" to train{DOT}{fixed:,} not trained" if fixed else "")


def side_role(link: LayerLink) -> str:
    """What a side input is for."""
    is_index = without_copy_numbers(str(link.connection.delay)) == without_copy_numbers(link.source)
    return "gives a delay" if is_index else "query"


def arrow(link: LayerLink, graph: Graph, *, with_style: bool = True, with_delay: bool = True) -> str:
    """The label of an arrow. It is empty for one that only passes its values on."""
    c = link.connection
    ends = "" if c.value == "out" else f"from {c.value}"
    if c.ports != graph.layers[c.target].cell.ports:
        ends = (f"{c.value} \N{RIGHTWARDS ARROW} " if ends else "to ") + ", ".join(c.ports)
    traits = [
        *(style(c.style, graph.layers[c.source]) if with_style and not isinstance(c.style, Identity) else ()),
        _chance(c.style) if with_delay else "",  # between steps there is no room for it
        delay(c) if with_delay else "",
        *learning(c),
        "fixed" if c.fixed else "",
        f"radius {c.radius:g}" if c.radius else "",
        _sharing(c, graph),
        _source_copy(link),
    ]
    return joined(": ", ends, joined(", ", *traits))


def style(style: Style, source: Layer) -> Iterator[str]:
    """A style's name, and then each setting that is not the default."""
    match style:
        case Pool(size=()):
            yield f"{style.name}, whole image"
        case Windowed():
            axes = len(source.shape) - 1 if source.shape else len(style.size)
            yield f"{style.name} {_numbers(style.size * (axes // len(style.size)))}"
            if set(style.stride) != {1} if isinstance(style, Conv) else style.stride != style.size:
                yield f"stride {_numbers(style.stride)}"
            if set(style.dilation) != {1}:
                yield f"dilation {_numbers(style.dilation)}"
            if isinstance(style, Conv) and style.groups > 1:
                yield f"{style.groups} groups"
        case Interpolate():
            yield f"interpolate {TIMES}{_numbers(style.scale)}"
            yield from {style.mode} - {"nearest"}
        case Random() if style.chance:
            yield "random by pair"
        case Random():
            yield f"random {100 * style.share:g}%" + (" of units" if style.by_units else "")
        case Attention():
            yield "causal attention" if style.causal else "attention"
            yield counted(style.heads, "head")
            if style.window:
                yield f"window {style.window:,}"
        case _:
            yield str(style)


def _numbers(numbers: Sequence[float]) -> str:
    return TIMES.join(f"{each:g}" for each in numbers)


def lag(c: Connection) -> int | str:
    """How many steps back an arrow reads. If that varies, it is the layer that gives it, a range, or a formula."""
    if not isinstance(c.pair_delays, Apply):
        return own_name(c.delay) if isinstance(c.delay, str) else c.delay
    written = c.pair_delays.written or c.pair_delays
    if written.function == "uniform":
        return " to ".join(formula(end).text for end in written.arguments)
    return _clipped(formula(written).text)


def delay(c: Connection) -> str:
    steps = lag(c)
    if isinstance(steps, str):
        return f"each pair delayed {steps}" if c.pair_delays else f"delayed by {steps}"
    return f"delayed {steps:,}" if steps > 1 else "delayed" if steps else ""


def learning(c: Connection) -> Iterator[str]:
    """Its synapse, and the bounds of its weights."""
    if c.synapse:
        yield f"plastic by {c.synapse.name}"
    if c.within:
        yield f"within {c.within[0]:g} to {c.within[1]:g}"


def _chance(style: Style) -> str:
    return f"chance {_clipped(formula(style.chance).text)}" if isinstance(style, Random) and style.chance else ""


def _clipped(text: str) -> str:
    return text if len(text) <= LONGEST_FORMULA else text[: LONGEST_FORMULA - 1] + ELLIPSIS


def _source_copy(link: LayerLink) -> str:
    """Names the copy of a repeat that an arrow comes back from, since folding draws all copies as one."""
    paths = zip(link.connection.source.split("."), link.target.split("."), strict=False)
    source, target = next(((source, target) for source, target in paths if source != target), ("", ""))
    return f"from copy {int(source) + 1:,}" if source.isdecimal() and target.isdecimal() else ""


def _sharing(connection: Connection, graph: Graph) -> str:
    key = connection.weight
    if not key or graph.layers[connection.target].tied_to:
        return ""
    if connection.owns_weight:
        return "" if ">" in key else f"named {own_name(key)}"  # the default key is `source->target`
    return f"tied to {own_name(key)}" + (", transposed" if connection.transposed else "")
