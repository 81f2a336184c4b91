"""Lists a network's weights under their public keys, with their shapes and initializers, and checks their ties."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from nndsl.errors import ZooError, located
from nndsl.graph.ir import Connection, Connections, Init, Layer, Layers, TrainLine, Weight, WeightPart
from nndsl.graph.pairs import structure
from nndsl.graph.rules import RULES
from nndsl.graph.styles import Attention, Conv, Distance, Full, OneToOne, Random, Style, show_shape, units
from nndsl.graph.synapses import synapse_layer

RECTIFIERS = ("relu", "leaky_relu", "elu", "gelu", "silu", "softplus")
ZERO = Init("constant", (0.0,))
RANDOM_OFFSET = Init("uniform", (-1.0, 1.0))  # the bias behind `fixed` weights: random features need random offsets

Setting = TypeVar("Setting")


def list_weights(layers: Layers, connections: Connections, train_lines: Sequence[TrainLine]) -> dict[str, Weight]:
    """In the order of the layers: the weights that arrive at each, then its bias, `param` and `running` values."""
    users: dict[str, list[Connection]] = defaultdict(list)
    arriving: dict[str, list[Connection]] = defaultdict(list)
    for connection in connections:
        arriving[connection.target].append(connection)
        if connection.symmetric and connection.source != connection.target:
            arriving[connection.source].append(replace(connection, ports=layers[connection.source].cell.ports))
        if connection.weight:
            users[connection.weight].append(connection)
    shared = {key: _connection_weight(key, group, layers, train_lines) for key, group in users.items()}
    by_layer: dict[str, list[Weight]] = defaultdict(list)
    for weight in shared.values():
        by_layer[weight.layer] += _projections(weight, layers)
        if weight.connection and weight.connection.synapse:
            synapse = synapse_layer(weight.connection, layers)
            params = _layer_weights(synapse, [], shared)
            by_layer[weight.layer] += (replace(param, layer=weight.layer, synapse=synapse) for param in params)
    own = {name: list(_layer_weights(layer, arriving[name], shared)) for name, layer in layers.items()}
    weights: list[Weight] = []
    for layer in layers.values():
        weights += by_layer[layer.name]
        if layer.tied_to:
            _check_tied_layer(layer, own[layer.name], own[layer.tied_to])
        else:
            weights += own[layer.name]
    _check_keys(weights, layers)
    return {weight.key: weight for weight in weights}


def _check_keys(weights: list[Weight], layers: Layers) -> None:
    """A synapse's params and values are named after its weight, as a layer's are after the layer."""
    keys = Counter(weight.key for weight in weights)
    for weight in weights:
        if weight.connection and weight.connection.synapse:
            names = [weight.key, *(f"{weight.key}.{name}" for name in weight.connection.synapse.spans)]
            params = {f"{weight.key}.{name}" for name in weight.connection.synapse.params}
            for name in (name for name in names if name in layers or (name in params and keys[name] > 1)):
                message = f"`{name}` names a part of this arrow, and a {'layer' if name in layers else 'weight'} too"
                raise ZooError(message, weight.connection.span, "give the arrow a `name=` that nothing else has")


def _check_tied_layer(layer: Layer, needed: list[Weight], offered: list[Weight]) -> None:
    needs, offers = ({weight.key: weight for weight in weights} for weights in (needed, offered))
    for key in {**needs, **offers}:
        need = needs.get(key)
        offer = offers.get(key)
        if not (need and offer and list(need.parts) == list(offer.parts)):
            message = f"`{layer.name}` is tied to `{layer.tied_to}`, but they do not have the same biases"
            raise ZooError(message, layer.span, "feed both networks by the same kinds of arrow")
        if need.shape and offer.shape and need.shape != offer.shape:
            shapes = f"which is {show_shape(offer.shape)}, but needs {show_shape(need.shape)}"
            raise ZooError(f"`{layer.name}` shares `{key}`, {shapes}", layer.span, "give both networks the same sizes")


def _connection_weight(key: str, users: list[Connection], layers: Layers, train_lines: Sequence[TrainLine]) -> Weight:
    owner = next(connection for connection in users if connection.owns_weight)
    shape = _shape(owner, layers)
    for user in users:
        _check_tie(user, owner, shape, layers)
        _check_init(user, owner)
    _agreed("init", [(x, (replace(x.init, term=None), structure(x.init.term))) for x in users if x.init])
    init = next((user.init for user in users if user.init), None)
    init = init or _accumulator_init(owner, layers, train_lines) or _default_init(owner, layers)
    radius = _agreed("radius", [(user, user.radius) for user in users])
    if radius and not isinstance(owner.style, Full | Random):
        hint = "it rescales the square matrix of a `full` or `random` arrow"
        raise ZooError(f"`radius` does not go with `{owner.style.name}`", owner.span, hint)
    if radius and shape and shape[0] != shape[1]:
        hint = "it suits a loop that reaches one port"
        raise ZooError(f"`radius` needs a square matrix, but `{key}` is {show_shape(shape)}", owner.span, hint)
    if init.scheme == "orthogonal" and isinstance(owner.style, Random | OneToOne):
        hint = "choose another start, such as `init=normal(0.1)`"
        raise ZooError(f"a `{owner.style.name}` weight cannot start orthogonal", owner.span, hint)
    within = _agreed("within", [(user, user.within) for user in users])
    fixed = any(user.fixed for user in users)
    parts = {port: WeightPart(init, fixed, channels_of(layers[owner.target], port)) for port in owner.ports}
    return Weight(key, "connection", owner.target, shape, parts, owner, radius, within)


def _check_init(user: Connection, owner: Connection) -> None:
    if user.init and user.init.term and not isinstance(owner.style, Full | Random):
        message = f"only a `full` or `random` weight can start at an expression of its pairs, not `{owner.style.name}`"
        raise ZooError(message, user.span, "write a number, `normal(sd)` or `uniform(a, b)`")
    if user.init and user.init.term and user.transposed:
        hint = f"move it to the arrow that has `name={user.weight}`"
        raise ZooError("an expression in `init=` cannot stand on a `transposed` arrow", user.span, hint)


def channels_of(layer: Layer, name: str) -> int:
    """Those of a port or a param; 1 while they are not known."""
    return (layer.shape_of(name) or (1,))[0] or 1


def _shape(connection: Connection, layers: Layers) -> tuple[int, ...] | None:
    source = layers[connection.source].shape_of(connection.value)
    target = layers[connection.target]
    if source is None or target.shape is None:
        return None
    with located(connection.span):
        ports = (target.cell.shape_of(port, target.shape) for port in connection.ports)
        blocks = [connection.style.weight_shape(source, port) for port in ports]
    axis = connection.style.port_axis
    return *blocks[0][:axis], sum(block[axis] for block in blocks), *blocks[0][axis + 1 :]


def _check_tie(user: Connection, owner: Connection, shape: tuple[int, ...] | None, layers: Layers) -> None:
    if not _can_share(user.style, owner.style):
        hint = "give both arrows the same style"
        raise ZooError(f"`{user.style}` cannot share the weight of `{owner.style}`", user.span, hint)
    if user.transposed and not user.style.transposable:
        raise ZooError(f"`{user.style.name}` cannot be transposed", user.span, "leave out `transposed`")
    if structure(user.pair_delays) != structure(owner.pair_delays) or (user.pair_delays and user.transposed):
        hint = "write the same `delayed(...)` on both arrows, and no `transposed`; or give each its own weight"
        raise ZooError(f"arrows that share `{user.weight}` share the delay of each of its pairs too", user.span, hint)
    if isinstance(user.style, Attention):
        mine, theirs = (_projection_shapes(connection, layers) for connection in (user, owner))
        if mine and theirs and mine != theirs:
            hint = "give both the same sizes of source, query and target"
            raise ZooError(f"the projections of `{user.weight}` do not fit here", user.span, hint)
    needed = _shape(user, layers)
    offered = (*shape[1::-1], *shape[2:]) if shape and swaps_axes(user, owner) else shape
    if offered and needed and needed != offered:
        flips = len(offered) == 2 and needed == offered[::-1]
        hint = f"{'leave out' if user.transposed else 'add'} `transposed`" if flips else "make the sizes equal"
        message = f"this needs a weight of {show_shape(needed)}, but `{user.weight}` gives {show_shape(offered)}"
        raise ZooError(message, user.span, hint)


def _can_share(user: Style, owner: Style) -> bool:
    if isinstance(user, Attention) and isinstance(owner, Attention):
        return user.query_bias == owner.query_bias
    if isinstance(user, Random):
        return user == owner
    families = (Conv, Full | Distance)
    return type(user) is type(owner) or any(isinstance(user, kind) and isinstance(owner, kind) for kind in families)


def swaps_axes(user: Connection, owner: Connection) -> bool:
    """Whether a tied arrow reads its weight with the first two axes swapped. `deconv` already transposes `conv`."""
    opposite = isinstance(user.style, Conv) and isinstance(owner.style, Conv) and user.style.name != owner.style.name
    return user.transposed and not opposite and not isinstance(user.style, OneToOne)


def _agreed(name: str, settings: list[tuple[Connection, Setting | None]]) -> Setting | None:
    """The one value that the arrows which share a weight give for a setting, if any gives one."""
    given = [(user, setting) for user, setting in settings if setting is not None]
    for user, setting in given:
        if setting != given[0][1]:
            hint = f"the other is on line {given[0][0].span.line}; keep one"
            raise ZooError(f"`{name}=` is given in two ways for the weight `{user.weight}`", user.span, hint)
    return given[0][1] if given else None


def _accumulator_init(c: Connection, layers: Layers, train_lines: Sequence[TrainLine]) -> Init | None:
    """The initializer of a weight that a rule accumulates data into: the rule's `empty_weight`."""
    rules = [RULES[line.rule] for line in train_lines if line.reaches(c) and not c.fixed]
    for kind, is_of_kind in (("outputs", layers[c.target].is_output), ("symmetric", c.symmetric)):
        for rule in rules:
            if is_of_kind and rule.trains == kind and rule.empty_weight is not None:
                return Init("constant", (rule.empty_weight,))
    return None


def _default_init(connection: Connection, layers: Layers) -> Init:
    if isinstance(connection.style, OneToOne):
        return ZERO if connection.source == connection.target else Init("constant", (1.0,))
    if isinstance(connection.style, Full):
        if layers[connection.source].cell.encoding == "tokens":
            return Init("normal", (0.5,))
        if connection.source == connection.target and not connection.symmetric:
            return Init("orthogonal")
    cell = layers[connection.target].cell
    return Init("he" if cell.activation in RECTIFIERS or cell.final_function in RECTIFIERS else "xavier")


def _projections(weight: Weight, layers: Layers) -> list[Weight]:
    """Splits an attention's weight into its projections. Any other weight stays whole."""
    if not (weight.connection and isinstance(weight.connection.style, Attention)):
        return [weight]
    shapes = _projection_shapes(weight.connection, layers)
    names = weight.connection.style.weight_names
    first = next(iter(weight.parts.values()))
    parts = {name: {name: replace(first, init=ZERO) if name == "query_bias" else first} for name in names}
    parts["out"] = dict(weight.parts)
    return [replace(weight, key=f"{weight.key}:{n}", shape=shapes.get(n), parts=parts[n]) for n in names]


def _projection_shapes(connection: Connection, layers: Layers) -> dict[str, tuple[int, ...]]:
    """Empty while a shape waits for the training data."""
    assert isinstance(connection.style, Attention)
    source = layers[connection.source].shape_of(connection.value)
    query = layers[connection.style.query].shape if connection.style.query else source
    target, *others = (layers[connection.target].shape_of(port) for port in connection.ports)
    if not (query and source and target):
        return {}
    if any(other != target for other in others):
        hint = f"name one of them, as in `{connection.target}.{connection.ports[0]}`"
        raise ZooError("`attention` cannot reach ports of different sizes", connection.span, hint)
    with located(connection.span):
        width = units(target)
        keys = width, units(source)
        shapes = (width, units(query)), keys, keys, (len(connection.ports) * width, width)
    biases = [(width,)] * connection.style.query_bias
    return dict(zip(connection.style.weight_names, (*biases, *shapes), strict=True))


def _layer_weights(layer: Layer, arriving: list[Connection], shared: Mapping[str, Weight]) -> Iterator[Weight]:
    cell = layer.cell
    weighted = [c for c in arriving if c.style.weighted and c.style.biased]
    parts = {}
    for port in cell.ports:
        reaching = [shared[c.weight] for c in weighted if c.weight and port in c.ports]
        if layer.bias is not False and (reaching or layer.bias):
            fixed = bool(reaching) and all(weight.fixed for weight in reaching)
            default = RANDOM_OFFSET if fixed else ZERO
            parts[port] = WeightPart(layer.bias or cell.port_biases.get(port, default), fixed, channels_of(layer, port))
    with located(layer.span):
        if parts:
            per_channel = all(c.style.shared_across_positions for c in weighted)
            ports = [shape[:1] if per_channel else shape for shape in map(layer.shape_of, parts) if shape]
            size = (sum(map(units, ports)),) if ports else None
            yield Weight(layer.weight_key("bias"), "bias", layer.name, size, parts)
        for name, init in cell.params.items():
            part = WeightPart(init, name in cell.fixed, channels_of(layer, name))
            yield Weight(layer.weight_key(name), "param", layer.name, _by_axes(layer, name), {name: part})
        for name in sorted(cell.running):
            start = cell.starts.get(name, 0.0)
            assert isinstance(start, float)
            part = WeightPart(Init("constant", (start,)), True, channels_of(layer, name))
            yield Weight(layer.weight_key(name), "running", layer.name, _by_axes(layer, name), {name: part})


def _by_axes(layer: Layer, name: str) -> tuple[int, ...] | None:
    """The shape of a `param` or `running` value: the lengths of its axes. One number is `(1,)`."""
    if layer.shape is None:
        return None
    lengths = layer.cell.axis_lengths(layer.shape[0])
    return tuple(units((lengths.get(axis),)) for axis in layer.cell.public_axes(name)) or (1,)
