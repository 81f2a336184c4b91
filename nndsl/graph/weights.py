"""Lists a network's weights under their public keys, with their shapes and how they start."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from nndsl.errors import ZooError
from nndsl.graph.ir import Connection, Init, Layer, Part, Weight
from nndsl.graph.shapes import located
from nndsl.graph.styles.attention import Attention
from nndsl.graph.styles.base import show, units
from nndsl.graph.styles.dense import Full, Random
from nndsl.graph.styles.spatial import Conv
from nndsl.graph.styles.unitwise import OneToOne
from nndsl.graph.unfold import Unfolded

RECTIFIERS = ("relu", "leaky_relu", "elu", "gelu", "silu", "softplus")
ZERO = Init("constant", (0.0,))

Layers = Mapping[str, Layer]
Setting = TypeVar("Setting")


def share_tied_blocks(whole: Unfolded) -> None:
    """Points the layers and connections of each tied block at the weights of its original."""
    if not whole.ties:
        return

    def tied_prefix(name: str) -> str | None:
        prefixes = (name[: end + 1] for end, letter in enumerate(name) if letter == ".")
        return next((prefix for prefix in prefixes if prefix in whole.ties), None)

    def original(key: str) -> str:
        """A key that holds an arrow moves only if both its ends are inside the tied block."""
        seen = set()
        while (prefix := tied_prefix(key)) and key.rpartition("->")[2].startswith(prefix):
            other, place = whole.ties[prefix]
            if prefix in seen:
                raise ZooError("these networks are tied to each other", place.span, "one must own the weights")
            seen.add(prefix)
            key = "->".join(other + end.removeprefix(prefix) for end in key.split("->"))
        return key

    for name, layer in whole.layers.items():
        if original(name) != name:
            whole.layers[name] = replace(layer, tied_to=original(name))
    owned = {c.weight for c in whole.connections.values()}
    for key, c in whole.connections.items():
        if c.weight and original(c.weight) != c.weight and original(c.weight) in owned:
            whole.connections[key] = replace(c, weight=original(c.weight), owns_weight=False)


def list_weights(layers: Layers, connections: Sequence[Connection]) -> dict[str, Weight]:
    users: dict[str, list[Connection]] = defaultdict(list)
    arriving: dict[str, list[Connection]] = defaultdict(list)
    for connection in connections:
        arriving[connection.target].append(connection)
        if connection.symmetric and connection.source != connection.target:
            arriving[connection.source].append(replace(connection, ports=layers[connection.source].cell.ports))
        if connection.weight:
            users[connection.weight].append(connection)
    shared = {key: _connection_weight(key, group, layers) for key, group in users.items()}
    by_layer: dict[str, list[Weight]] = defaultdict(list)
    for weight in shared.values():
        by_layer[weight.layer] += _projections(weight, layers)
    weights: dict[str, Weight] = {}
    for layer in sorted(layers.values(), key=lambda layer: layer.tied_to is not None):
        for weight in (*by_layer[layer.name], *_layer_weights(layer, arriving[layer.name], shared)):
            first = weights.setdefault(weight.key, weight)
            if (first.shape, first.kind, list(first.parts)) != (weight.shape, weight.kind, list(weight.parts)):
                message = f"`{layer.name}` shares `{weight.key}`, which is {show(first.shape)}, but needs {show(weight.shape)}"
                raise ZooError(message, layer.span)
    return weights


def _connection_weight(key: str, users: list[Connection], layers: Layers) -> Weight:
    owner = next(connection for connection in users if connection.owns_weight)
    shape = _shape(owner, layers)
    for user in users:
        _check_tie(user, owner, shape, layers)
    init = _agreed("init", [(user, user.init) for user in users]) or _usual_init(owner, layers)
    radius = _agreed("radius", [(user, user.radius) for user in users])
    if radius and shape and (len(shape) != 2 or shape[0] != shape[1]):
        raise ZooError(f"`radius` needs a square matrix, but `{key}` is {show(shape)}", owner.span)
    if init.scheme == "orthogonal" and isinstance(owner.style, Random | OneToOne):
        raise ZooError(f"a `{owner.style.name}` weight cannot start orthogonal", owner.span)
    part = Part(init, any(user.fixed for user in users))
    return Weight(key, "connection", owner.target, shape, dict.fromkeys(owner.ports, part), owner, radius)


def _shape(connection: Connection, layers: Layers) -> tuple[int, ...] | None:
    source, target = layers[connection.source].shape, layers[connection.target].shape
    if source is None or target is None:
        return None
    with located(connection.span):
        return connection.style.weight_shape(source, target, len(connection.ports))


def _check_tie(user: Connection, owner: Connection, shape: tuple[int, ...] | None, layers: Layers) -> None:
    if isinstance(user.style, Random) != isinstance(owner.style, Random) or (
        isinstance(user.style, Random) and user.style != owner.style
    ):
        raise ZooError(f"`{user.style}` cannot share the weight of `{owner.style}`", user.span)
    needed = _shape(user, layers)
    if shape and needed and needed != (offered := transposed_shape(shape, user, owner)):
        flips = len(shape) == 2 and needed == offered[::-1]
        hint = f"{'leave out' if user.transposed else 'add'} `transposed`" if flips else None
        raise ZooError(
            f"this needs a weight of {show(needed)}, but `{user.weight}` gives {show(offered)}", user.span, hint
        )


def swaps_axes(user: Connection, owner: Connection) -> bool:
    """A `deconv` is already the transpose of the `conv` with the same array, so between those nothing is swapped."""
    opposite = isinstance(user.style, Conv) and isinstance(owner.style, Conv) and user.style.name != owner.style.name
    return user.transposed and not opposite and not isinstance(user.style, OneToOne)


def transposed_shape(shape: tuple[int, ...], user: Connection, owner: Connection) -> tuple[int, ...]:
    return (*shape[1::-1], *shape[2:]) if swaps_axes(user, owner) else shape


def _agreed(name: str, settings: list[tuple[Connection, Setting | None]]) -> Setting | None:
    given = [(user, setting) for user, setting in settings if setting is not None]
    for user, setting in given:
        if setting != given[0][1]:
            hint = f"the other is on line {given[0][0].span.line}; keep one"
            raise ZooError(f"`{name}=` is given in two ways for the weight `{user.weight}`", user.span, hint)
    return given[0][1] if given else None


def _usual_init(connection: Connection, layers: Layers) -> Init:
    if isinstance(connection.style, OneToOne):
        return ZERO if connection.source == connection.target and not connection.radius else Init("constant", (1.0,))
    if isinstance(connection.style, Full):
        if layers[connection.source].cell.encoding == "tokens":
            return Init("normal", (0.5,))
        if connection.source == connection.target and not connection.symmetric:
            return Init("orthogonal")
    cell = layers[connection.target].cell
    return Init("he" if cell.activation in RECTIFIERS or cell.final_function in RECTIFIERS else "xavier")


def _projections(weight: Weight, layers: Layers) -> list[Weight]:
    connection = weight.connection
    if not (connection and isinstance(connection.style, Attention)):
        return [weight]
    query, target = layers[connection.style.query or connection.source].shape, layers[connection.target].shape
    shapes: dict[str, tuple[int, ...] | None] = dict.fromkeys(("query", "key", "value", "out"))
    if weight.shape and query and target:
        (outputs, sources), width = weight.shape, units(target)
        shapes.update(query=(width, units(query)), key=(width, sources), value=(width, sources), out=(outputs, width))
    return [replace(weight, key=f"{weight.key}:{name}", shape=shape) for name, shape in shapes.items()]


def _layer_weights(layer: Layer, arriving: list[Connection], shared: Mapping[str, Weight]) -> Iterator[Weight]:
    cell = layer.cell
    weighted = [c for c in arriving if c.style.weighted and c.style.biased]
    parts = {}
    for port in cell.ports:
        reaching = [shared[c.weight] for c in weighted if c.weight and port in c.ports]
        if layer.bias is not False and (reaching or layer.bias):
            fixed = bool(reaching) and all(weight.fixed for weight in reaching)
            usual = Init("uniform", (-1.0, 1.0)) if fixed else ZERO
            parts[port] = Part(layer.bias or cell.port_biases.get(port, usual), fixed)
    with located(layer.span):
        if parts:
            per_channel = all(c.style.shared_across_positions for c in weighted)
            shape = layer.shape and (len(parts) * units(layer.shape[:1] if per_channel else layer.shape),)
            yield Weight(layer.weight_key("bias"), "bias", layer.name, shape, parts)
        if cell.params or cell.running:
            channels = layer.shape and (units(layer.shape[:1]),)
            for name, init in cell.params.items():
                yield Weight(layer.weight_key(name), "param", layer.name, channels, {name: Part(init, False)})
            for name in sorted(cell.running):
                start = Part(Init("constant", (cell.starts.get(name, 0.0),)), True)
                yield Weight(layer.weight_key(name), "running", layer.name, channels, {name: start})
