"""Infers the shapes that a spec leaves out, and checks those that it gives."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from nndsl.errors import Span, ZooError
from nndsl.graph.ir import Connection, Layer
from nndsl.graph.styles.base import Shape, show, units


@contextmanager
def located(span: Span) -> Iterator[None]:
    """Gives a place to an error that has none."""
    try:
        yield
    except ZooError as error:
        raise ZooError(error.message, error.span or span, error.hint) from None


def infer_shapes(
    layers: Mapping[str, Layer], connections: Sequence[Connection], from_data: Mapping[str, Sequence[int]]
) -> dict[str, Layer]:
    """`from_data` gives the shapes of inputs and outputs that have none, or that have a `?`."""
    declared = {name: tuple(from_data[name]) if name in from_data else layer.shape for name, layer in layers.items()}
    givers: dict[str, list[Connection]] = defaultdict(list)
    waiting: dict[str, list[str]] = defaultdict(list)
    for connection in connections:
        if connection.style.gives_shape and connection.source != connection.target:
            givers[connection.target].append(connection)
            waiting[connection.source].append(connection.target)
    for name, layer in layers.items():
        if layer.target and declared[name] is None:
            waiting[layer.target.layer].append(name)
    shapes: dict[str, Shape | None] = {}

    def attempt(name: str, insist: bool) -> None:
        """Settles a layer, if a neighbour lets it, and then all that waited for it."""
        queue = [name]
        for current in queue:
            layer, shape = layers[current], declared[current]
            if current in shapes:
                continue
            if (
                shape is None
                and layer.target
                and not givers[current]
                and layer.target.layer not in shapes
                and not insist
            ):
                continue
            if shape is None and layer.target:
                shape = shapes.get(layer.target.layer)
            ready = [giver for giver in givers[current] if giver.source in shapes]
            if ready or not givers[current] or (insist and current == name):
                shapes[current] = _settle(layer, shape, ready, shapes)
                queue += waiting[current]

    for name in layers:
        attempt(name, insist=False)
    for name in sorted(layers, key=lambda name: declared[name] is None):  # only cycles are left
        attempt(name, insist=True)
    shaped = {name: replace(layer, shape=shapes[name]) for name, layer in layers.items()}
    for connection in connections:
        _check_connection(connection, shaped[connection.source], shaped[connection.target])
    for layer in shaped.values():
        _check_layer(layer, shaped)
    return shaped


def _settle(
    layer: Layer, declared: Shape | None, ready: list[Connection], shapes: Mapping[str, Shape | None]
) -> Shape | None:
    for connection in ready:
        source = shapes[connection.source]
        if source is None:
            return None
        with located(connection.span):
            given = connection.style.target_shape(source, declared)
        if given:
            if declared and not _agree(declared, given if len(declared) > 1 else given[:1]):
                raise _mismatch(connection, given, replace(layer, shape=declared))
            return given
    if declared is None and not (layer.is_input or layer.is_output):
        hint = f"write `{layer.cell.name}[16]`" + (", which after a convolution counts channels" if ready else "")
        raise ZooError(f"`{layer.name}` needs a size", layer.span, hint)
    return declared


def _agree(first: Shape, second: Shape) -> bool:
    return len(first) == len(second) and all(a == b or None in (a, b) for a, b in zip(first, second, strict=True))


def _mismatch(connection: Connection, given: Shape, target: Layer) -> ZooError:
    hint = "make the sizes equal, or put a layer between them and leave it by a plain `->`"
    return ZooError(
        f"`{connection.style}` from `{connection.source}` gives {show(given)}, but `{target.name}` is {show(target.shape)}",
        connection.span,
        hint,
    )


def _check_connection(connection: Connection, source: Layer, target: Layer) -> None:
    if source.shape is None or target.shape is None:
        return
    if connection.implicit and len(target.shape) > 1 and not connection.style.gives_shape:
        hint = f"add `{target.name} -[conv(3, padding=same), delayed]-> {target.name}`"
        raise ZooError(f"`{target.name}` is {show(target.shape)}, so it must write its own loop", target.span, hint)
    with located(connection.span):
        given = connection.style.target_shape(source.shape, target.shape)
    if given and not _agree(given, target.shape):
        raise _mismatch(connection, given, target)


def _check_layer(layer: Layer, layers: Mapping[str, Layer]) -> None:
    if layer.shape is None:
        return
    if layer.shape[0] == 1 and layer.cell.final_function == "softmax":
        hint = "for two classes, use `[2](softmax)` or `[1](sigmoid)`"
        raise ZooError("a softmax over one unit is always 1", layer.span, hint)
    if layer.cell.encoding == "tokens" and (len(layer.shape) > 1 or None in layer.shape):
        raise ZooError("`tokens` takes one size: the number of different tokens", layer.span)
    if layer.target and (wanted := layers[layer.target.layer].shape):
        same_units = None not in (*wanted, *layer.shape) and units(wanted) == units(layer.shape)
        if not (_agree(wanted, layer.shape) or (same_units and len(wanted) != len(layer.shape))):
            message = f"`{layer.name}` is {show(layer.shape)}, but its target `{layer.target.layer}` is {show(wanted)}"
            raise ZooError(message, layer.target.span)
