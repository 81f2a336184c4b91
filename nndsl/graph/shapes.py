"""Shape inference, over the strongly connected components in topological order, and then shape checking."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import networkx as nx

from nndsl.errors import ZooError, located
from nndsl.graph.axes import LARGEST_SIZE, show_axes, term_axes
from nndsl.graph.expressions import UNIT, Apply
from nndsl.graph.ir import Connection, Connections, Layer, Layers, downstream
from nndsl.graph.modules import EDITION
from nndsl.graph.styles import HIGHEST_RANK, Interpolate, Shape, Unitwise, Windowed, show_shape, units


def infer_shapes(
    layers: Layers,
    connections: Connections,
    targets: Mapping[str, str],
    from_data: Mapping[str, Sequence[int]],
    edition: int = EDITION,
) -> dict[str, Layer]:
    """`targets` maps outputs to the layers that they copy. `from_data` fills in what inputs and outputs leave open."""
    declared = {
        name: _with_data(layer, tuple(from_data[name])) if name in from_data else layer
        for name, layer in layers.items()
    }
    dependencies = nx.DiGraph()
    dependencies.add_nodes_from(layers)
    shaping: dict[str, list[Connection]] = {name: [] for name in layers}
    for connection in connections:
        if connection.style.gives_shape and connection.source != connection.target:
            shaping[connection.target].append(connection)
            dependencies.add_edge(connection.source, connection.target)
    copies = {name: target for name, target in targets.items() if declared[name].shape is None and name != target}
    dependencies.add_edges_from((target, name) for name, target in copies.items())
    spatial = set(layers) if edition == 1 else _spatial_layers(connections)
    solver = _ShapeSolver(declared, shaping, copies, dependencies, spatial)
    position = {name: number for number, name in enumerate(layers)}
    dag = nx.condensation(dependencies)
    for node in nx.topological_sort(dag):
        solver.solve(sorted(dag.nodes[node]["members"], key=position.__getitem__))
    shaped = {name: replace(layer, shape=solver.shapes[name]) for name, layer in layers.items()}
    for layer in shaped.values():
        _check_axes(layer)
    for connection in connections:
        _check_connection(connection, shaped[connection.source], shaped[connection.target])
    for layer in shaped.values():
        _check_layer(layer, shaped)
    return shaped


def _spatial_layers(connections: Connections) -> set[str]:
    """The layers at a convolution, a pool or an interpolation, and those that pass their shape on to one."""
    upstream = nx.DiGraph((c.target, c.source) for c in connections if isinstance(c.style, Unitwise))
    spatial = [c for c in connections if isinstance(c.style, Windowed | Interpolate)]
    return downstream(upstream, {name for c in spatial for name in (c.source, c.target)})


@dataclass(frozen=True)
class _ShapeSolver:
    """A layer takes its shape from the `shaping` connections that reach it, or from the target that it `copies`.

    After `[4, 1, 1]`, a declared `[4]` fits both as a flat shape and as the channels alone. It is flat, except in the
    `spatial` layers, so that a convolutional network still works where its maps have shrunk to one position.
    """

    layers: Layers
    shaping: Mapping[str, list[Connection]]
    copies: Mapping[str, str]
    dependencies: nx.DiGraph
    spatial: set[str]
    shapes: dict[str, Shape | None] = field(default_factory=dict)  # None waits for the training data

    def solve(self, component: list[str]) -> None:
        """Solves one layer or one cycle. Shapes from outside go first; then declared ones, the highest rank first."""
        members = set(component)
        self._propagate(component, members)
        sources = (source for name in component for source in self.dependencies.predecessors(name))
        waits = any(self.shapes.get(source, ()) is None for source in sources)  # for the training data
        if not waits:
            for layer in sorted((self.layers[name] for name in component), key=lambda layer: -len(layer.shape or ())):
                if layer.name not in self.shapes and layer.shape:
                    if None in layer.shape and not layer.is_input:
                        hint = "a `?` starts at an input, and passes through convolutions, pools and `identity`"
                        raise ZooError(f"nothing says what the `?` of `{layer.name}` is", layer.span, hint)
                    self.shapes[layer.name] = layer.shape
                    self._propagate(list(self.dependencies.successors(layer.name)), members)
        unsolved = [self.layers[name] for name in component if name not in self.shapes]
        waits = waits or any(layer.is_input or layer.is_output for layer in unsolved)
        for layer in unsolved:
            shaping = self.shaping[layer.name]
            convolved = bool(shaping) and all(connection.style.shared_across_positions for connection in shaping)
            has_size = layer.shape or layer.is_input or layer.is_output or layer.name in self.copies
            if not waits or (convolved and not has_size):
                hint = f"write `{layer.cell.name}[16]`" + (", for 16 channels" if convolved else "")
                raise ZooError(f"`{layer.name}` needs a size", layer.span, hint)
            self.shapes[layer.name] = None

    def _propagate(self, names: list[str], members: set[str]) -> None:
        """A worklist: infers what it can of `names`, and then of what depends on those, among the `members`."""
        queue = list(names)
        for name in queue:
            if name in members and name not in self.shapes and (shape := self._inferred(name)):
                self.shapes[name] = shape
                queue += self.dependencies.successors(name)

    def _inferred(self, name: str) -> Shape | None:
        layer = self.layers[name]
        copied = self.shapes.get(self.copies[name]) if name in self.copies else None
        declared = layer.shape or copied
        for connection in self.shaping[name]:
            if source := self.shapes.get(connection.source):
                source = _shape_in(self.layers[connection.source], connection.value, source)
                if declared and layer.cell.public_axes(connection.ports[0]) != (UNIT,):
                    with located(connection.span):  # the port has channels of its own, and gives only the positions
                        given = connection.style.target_shape(source, _shape_in(layer, connection.ports[0], declared))
                    return _unify(connection, (declared[0], *(given or declared)[1:]), layer)
                if name in self.spatial and isinstance(connection.style, Unitwise) and declared == source[:1]:
                    return _unify(connection, source, layer)
                with located(connection.span):
                    given = connection.style.target_shape(source, declared)
                if given and _shape_in(layer, connection.ports[0], given) == given:
                    return _unify(connection, given, layer)
        return None if self.shaping[name] else copied


def _shape_in(layer: Layer, name: str, shape: Shape) -> Shape:
    with located(layer.span):
        return layer.cell.shape_of(name, shape)


def _with_data(layer: Layer, found: tuple[int, ...]) -> Layer:
    if layer.shape and None not in layer.shape and not layer.is_input:
        return layer
    hint = "compare the data's shape, less batch and time, with the layer's"
    if layer.shape and not _agree(layer.shape, found):
        message = f"`{layer.name}` is {show_shape(layer.shape)}, but its data is {show_shape(found)}"
        raise ZooError(message, layer.span, hint)
    if not 1 <= len(found) <= HIGHEST_RANK or min(found) < 1:
        rule = f"a shape has 1 to {HIGHEST_RANK} sizes, all above 0"
        raise ZooError(f"the data for `{layer.name}` is {show_shape(found)}, but {rule}", layer.span, hint)
    return replace(layer, shape=found)


def _unify(connection: Connection, given: Shape, target: Layer) -> Shape:
    """Merges the shape that an arrow gives with its target's, which may be the channels alone, or hold a `?`."""
    if any(size and size > LARGEST_SIZE for size in given):
        message = f"`{connection.style}` gives {show_shape(given)}, which is too large"
        raise ZooError(message, connection.span, f"the limit for a size is {LARGEST_SIZE:,}")
    declared = target.shape or (None,)
    if len(declared) == 1:
        declared += (None,) * (len(given) - 1)
    if not _agree(declared, given):
        raise _mismatch(connection, given, target)
    return tuple(size or other for size, other in zip(given, declared, strict=True))


def _agree(first: Shape, second: Shape) -> bool:
    return len(first) == len(second) and all(a == b or None in (a, b) for a, b in zip(first, second, strict=True))


def _mismatch(connection: Connection, given: Shape, target: Layer, port: str = "out") -> ZooError:
    arrow = f"`{connection.style}` from `{connection.source}`"
    hint = "make the sizes equal" + ("" if connection.style.weighted else ", or put a layer of the right size between")
    wanted = f"`{target.name}` is {show_shape(target.shape)}"
    if target.shape_of(port) != target.shape:
        axes = show_axes(target.cell.axes_of[port])
        wanted = f"`{target.name}.{port}`, with the axes {axes}, is {show_shape(target.shape_of(port))}"
    return ZooError(f"{arrow} gives {show_shape(given)}, but {wanted}", connection.span, hint)


def _check_axes(layer: Layer) -> None:
    """Refuses axes that do not fit the layer's units, and a value too large to index."""
    cell = layer.cell
    if layer.shape is None or not (cell.axes or cell.uses("index", "attend") or not cell.axes_of["out"]):
        return
    with located(layer.span):
        if layer.shape[0] is None:
            raise ZooError(f"`{cell.name}` goes by axes, so its number of units cannot be `?`", hint="give the size")
        if len(layer.shape) > 1 and cell.uses("attend"):
            raise ZooError(f"`attend` needs a flat layer, not {show_shape(layer.shape)}", hint="use `-[sequence]->`")
        lengths = cell.axis_lengths(layer.shape[0])

    def described(axes: Collection[str]) -> str:
        return show_axes(f"{axis}={lengths[axis]:,}" for axis in lengths if axis in axes)

    if (count := math.prod(lengths[axis] for axis in cell.axes_of["out"])) != lengths[UNIT]:
        has = f"its `out` has {count:,} values, by the axes {described(cell.axes_of['out'])}"
        hint = "make them equal, or take an axis away from `out`, as `sum` does"
        raise ZooError(f"`{layer.name}` has {lengths[UNIT]:,} units, but {has}", layer.span, hint)
    sized = [(name, axes) for name, axes in cell.axes_of.items()]
    for name, term in cell.values.items():
        sized += [
            (name, tuple(axes)) for part, axes in term_axes([term], cell.axes_of).items() if isinstance(part, Apply)
        ]
    for name, axes in sized:
        if (count := math.prod(lengths[axis] for axis in axes)) > LARGEST_SIZE:
            message = f"in `{layer.name}`, `{name}` needs {count:,} values, by the axes {described(axes)}"
            raise ZooError(message, cell.spans[name], f"the limit is {LARGEST_SIZE:,}: shorten an axis")


def _check_connection(connection: Connection, source: Layer, target: Layer) -> None:
    if source.shape is None or target.shape is None:
        return
    if connection.implicit and len(target.shape) > 1 and not connection.style.gives_shape:
        arrow = "-[conv(3, padding=same), delayed]->"
        replaceable = connection.value == "out" and connection.ports == target.cell.ports
        own_loop = f"{target.own_name} {arrow} {target.own_name}"
        hint = f"add `{own_loop}`" if replaceable else f"declare a cell whose loops are `{arrow}`"
        message = f"`{target.name}` is {show_shape(target.shape)}, so it must write its own loop"
        raise ZooError(message, target.span, hint)
    for port in connection.ports:
        wanted = target.cell.shape_of(port, target.shape)
        with located(connection.span):
            given = connection.style.target_shape(source.cell.shape_of(connection.value, source.shape), wanted)
        if given and not _agree(given, wanted):
            raise _mismatch(connection, given, target, port)


def _check_layer(layer: Layer, layers: Layers) -> None:
    if layer.shape is None:
        return
    if layer.shape[0] == 1 and layer.cell.final_function == "softmax":
        hint = "for two classes, use `[2](softmax)` or `[1](sigmoid)`"
        raise ZooError("a softmax over one unit is always 1", layer.span, hint)
    if layer.cell.encoding == "tokens" and (len(layer.shape) > 1 or None in layer.shape):
        raise ZooError("`tokens` takes one size: the number of different tokens", layer.span, "such as `tokens[65]`")
    if layer.cell.encoding == "index" and layer.shape != (1,):
        raise ZooError("an `index` is one whole number a step", layer.span, "leave out the shape")
    if layer.target and (wanted := layers[layer.target.layer].shape):
        same_units = None not in (*wanted, *layer.shape) and units(wanted) == units(layer.shape)
        if not (_agree(wanted, layer.shape) or (same_units and len(wanted) != len(layer.shape))):
            theirs = f"its target `{layer.target.layer}` is {show_shape(wanted)}"
            message = f"`{layer.name}` is {show_shape(layer.shape)}, but {theirs}"
            raise ZooError(message, layer.target.span, "make them equal: an output with no shape takes its target's")
