"""The compiler's own forward lowering, told to keep a few operations whole.

The tensor program has fixed sizes, and spells a convolution out as index tables for one size of image. A file keeps
each `?` free, and runtimes are fast only on their standard operators. So what ONNX has an operator for, or what would
bake in a size, stays one `Composite`. Every other style and cell is lowered as for any back end.
"""

import math
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from typing import cast

import networkx as nx
import numpy as np
from typing_extensions import override

from nndsl.errors import ZooError
from nndsl.graph.expressions import RANDOM, Apply, Read, Term, walk
from nndsl.graph.ir import Cell, Connection, Layer
from nndsl.graph.styles import ToSequence
from nndsl.graph.synapses import synapse_value
from nndsl.lower.axes import PER_EXAMPLE, Sizes, TimeAxis, type_of
from nndsl.lower.equations import LOWERED_COMPARISONS, Equations
from nndsl.lower.forward import Forward, Mode
from nndsl.lower.programs import needed_for
from nndsl.lower.randomness import RandomStream
from nndsl.lower.styles import ArrowInput
from nndsl.lower.variables import WeightLayout
from nndsl.onnx.exporting.builder import END, Dims, GraphBuilder, NodeInput, OnnxTensor
from nndsl.onnx.exporting.clocks import Clock, Clocks
from nndsl.onnx.exporting.spatial import SpatialArrow, spatial_arrow
from nndsl.runtime.fetches import Fetches
from nndsl.tensor.builder import scalar_value
from nndsl.tensor.contractions import Grouped, Product, SparseProduct
from nndsl.tensor.elementwise import Broadcast
from nndsl.tensor.leaves import Input
from nndsl.tensor.movement import Delay, Take
from nndsl.tensor.program import SCALAR, Array, Extents, Output, Primitive, Program, Tensor, Type, matrix, users_of
from nndsl.tensor.reductions import Sum

PLACEHOLDER = 2  # the size of each `?` in the program; it never reaches the file, and 1 would seem to broadcast
ONE_ROW = Extents(1, 1)
SMALL_MATRIX = 2**20  # entries; a sparse matrix up to this size is written in full
ZEROS_PER_WEIGHT = 8  # and so is one with at most this many entries for each weight


@dataclass(frozen=True)
class Composite(Primitive):
    """An operation that is kept whole for the translator, which alone gives it a meaning."""

    function: str
    result: Type
    setting: Hashable = None

    def type(self, *operands: Type) -> Type:
        return self.result


@dataclass(frozen=True)
class Mean(Sum):
    """Like `Sum`, but divided by the number of its terms, which leaves the padding of its `clock` out."""

    clock: Clock


@dataclass(frozen=True)
class Unmasked(TimeAxis):
    """Padding may hold anything. The translation masks it only where it could reach a valid step."""

    clock: Clock = None

    @override
    def masked(self, tensor: Tensor, ahead: int = 0) -> Tensor:
        return tensor

    @property
    @override
    def length(self) -> Tensor:
        return self.build.apply(Composite("length", PER_EXAMPLE, self.clock))

    @override
    def last(self, tensor: Tensor, backward: bool) -> Tensor:
        return self.build.apply(Composite("last", tensor.type._replace(time=False), (backward, self.clock)), tensor)

    @override
    def average(self, tensor: Tensor) -> Tensor:
        return self.build.apply(Mean(time=True, batch=False, positions=False, clock=self.clock), tensor)


def undelayed(tensor: Tensor) -> Tensor:
    """What a `Delay` delays, which tells its layer and its shape. Any other tensor stands for itself."""
    return tensor.operands[0] if isinstance(tensor.primitive, Delay) else tensor


def _uses(term: Term, functions: Collection[str]) -> bool:
    return any(isinstance(part, Apply) and part.function in functions for part in walk([term]))


def _draws(synapse: Cell) -> bool:
    return any(_uses(term, RANDOM) for term in (*synapse.values.values(), *synapse.starts.values()))


class _ExportEquations(Equations):
    """Keeps reductions whole, and leaves out the guards by which a comparison with NaN gives NaN."""

    layer: Layer
    clock: Clock
    owned: Callable[[Tensor], Tensor]

    @override
    def apply(self, term: Apply) -> Tensor:
        if term.function in RANDOM:
            message = f"`{self.layer.name}` draws random numbers outside training, so it cannot be exported"
            hint = "export what comes before it with `read`, or give the layer a cell that does not draw"
            type_ = self.type.sized(channels=self.layout.size(self._axes_of(term)))
            return self.time_axis.build.apply(Composite("refused", type_, ZooError(message, self.layer.span, hint)))
        if (
            term.function == "*"
            and 0 in (scalar_value(self.lowered(x)) for x in term.arguments)
            and _uses(term, RANDOM)
        ):
            return self.time_axis.build.tensor(0.0)  # as in `training * normal()`
        return self.owned(super().apply(term))

    @override
    def elementwise(self, function: str, operands: list[Tensor], channels: int) -> Tensor:
        match function, operands:
            case symbol, [a, b] if symbol in LOWERED_COMPARISONS:
                return LOWERED_COMPARISONS[symbol](a, b)
            case "^", [base, exponent] if scalar_value(exponent) not in (0.5, 2):  # one `Pow`, not a chain of `Mul`
                return base.map("power", exponent)
            case "where", [test, a, b]:
                return test.where(a, b)
            case "batch_mean", [x]:
                return x.builder.apply(Mean(self.type.time, True, True, self.clock), self._whole(x, x.type.channels))
        return super().elementwise(function, operands, channels)

    @override
    def _along_axes(self, term: Apply, x: Tensor, have: Collection[str]) -> Tensor:
        """One that goes along all the channels needs no size, unless it is folded with a constant."""
        is_free = self.layer.shape and self.layer.shape[0] is None
        if not set(have) <= set(term.along) or not (x.type.batch or is_free):
            return super()._along_axes(term, x, have)
        x = self._whole(self.layout.spread(x, have, term.along), self.layout.size(term.along))
        type_ = x.type if term.function == "softmax" else x.type.sized(channels=1)
        return x.builder.apply(Composite(term.function, type_), x)

    def _whole(self, x: Tensor, channels: int) -> Tensor:
        return self.owned(x.builder.broadcast(x, self.type.sized(channels=channels)))


class ExportLowering(Forward):
    """`layers` are the graph's own, with None for a `?`.

    `layer_of` has the layer of each materialized value, and `clock_of` the clock of each `Delay`.
    """

    def __init__(self, layout: WeightLayout) -> None:
        self.layers = layout.graph.layers
        self.shapes: dict[str, Dims] = {name: layer.shape or () for name, layer in self.layers.items()}
        self.layer_of: dict[Tensor, str] = {}
        self.clock_of: dict[Tensor, Clock] = {}
        sized = {
            name: replace(layer, shape=tuple(size or PLACEHOLDER for size in self.shapes[name]))
            for name, layer in self.layers.items()
        }
        super().__init__(WeightLayout(replace(layout.graph, layers=sized), layout.patterns), Mode())

    def program(self, wanted: Fetches) -> Program:
        self.needed = needed_for(self.graph, [layer for layer, _ in wanted.values], ())
        self.run(self.needed)
        outputs = {}
        for name, (owner, part) in zip(wanted.names, wanted.values, strict=True):
            layer = self.graph.layers[owner]
            if name in wanted.key_clocks:
                message = f"`{name}` has the weights of an attention, which cannot be exported"
                raise ZooError(message, hint="read them from a call: `model(x, read=...)`")
            if synapse_value(self.graph, part):
                message = f"`{name}` is a value of a synapse, which cannot be an output of the file"
                raise ZooError(message, hint="export with `stream`, whose state has what the synapse remembers")
            outputs[name] = Output(
                self.outward(layer, part) if part in layer.cell.values else self.port(layer, part), ()
            )
        return self.build.program(outputs)

    def ends(self, connection: Connection, port: int = 0) -> tuple[Dims, Dims]:
        """The shapes of the value that a connection reads, and of one of its ports."""
        c = connection
        return self.layers[c.source].shape_of(c.value) or (), self.layers[c.target].shape_of(c.ports[port]) or ()

    def spatial_arrow(self, connection: Connection, port: int = 0) -> SpatialArrow | None:
        return spatial_arrow(connection, *self.ends(connection, port))

    @override
    def axis_of(self, clock: Clock) -> TimeAxis:
        return Unmasked(self.build, ragged=True, streaming=False, clock=clock)

    @override
    def from_caller(self, name: str, layer: Layer, sizes: Sizes | None = None) -> Tensor:
        return self.build.apply(Input(name, type_of(sizes or layer.sizes, layer.per_step)))

    @override
    def equations(self, layer: Layer, part: str | Apply = "out") -> Equations:
        if (key := (layer.name, layer.clock_of(part))) not in self._equations:
            self._equations[key] = self._for_export(super().equations(layer, part), layer, key[1])
        return self._equations[key]

    def _for_export(self, plain: Equations, layer: Layer, clock: Clock) -> Equations:
        equations = _ExportEquations(**{x.name: getattr(plain, x.name) for x in fields(plain)})
        equations.layer = self.layers[layer.name]
        equations.clock = clock
        equations.owned = partial(self._owned, layer)
        return equations

    @override
    def _start(self, layer: Layer, name: str, term: Term) -> Tensor:
        if self.shapes[layer.name][0] is None and _uses(term, ["index"]):
            message = f"`{layer.name}` has `?` units, so the index in its `start` cannot be exported"
            raise ZooError(message, layer.span, "give the size")
        axes = layer.cell.axes_of[name]
        random = RandomStream(self.time_axis, layer.name, self.type(layer)._replace(time=False))
        read = partial(self.constant, layer)
        plain = Equations(self.time_axis, random.type, read, random, self.axis_layout(layer), None, axes)
        return self._for_export(plain, layer, layer.clock).along(term, axes)

    @override
    def _read(self, layer: Layer, part: str | Apply, read: Read) -> Tensor:
        return self._owned(layer, super()._read(layer, part, read))

    @override
    def delayed(
        self, key: object, type_: Type, steps: int, reader: Layer, time_axis: TimeAxis, later: Callable[[], Tensor]
    ) -> Tensor:
        def operand() -> Tensor:
            x = later()
            self.layer_of.setdefault(x := self._owned(reader, x), reader.name)
            return x

        delay = super().delayed(key, type_, steps, reader, time_axis, operand)
        self.clock_of[delay] = cast(Unmasked, time_axis).clock
        return delay

    @override
    def constant(self, layer: Layer, read: Read) -> Tensor:
        if self.shapes[layer.name][0] is None and read in (Read("context", "unit"), Read("context", "units")):
            type_ = matrix(1, PLACEHOLDER) if read.name == "unit" else SCALAR
            return self.build.apply(Composite(read.name, type_, layer.name))
        return super().constant(layer, read)

    @override
    def lower_connection(
        self, connection: Connection, source: ArrowInput, target: Sizes, ports: list[int]
    ) -> list[Tensor]:
        if connection.synapse and self._is_plastic(connection) and _draws(connection.synapse):
            message = f"`{connection.synapse.name}` draws random numbers, so it cannot be exported"
            raise ZooError(message, connection.span, "give the arrow a synapse that does not draw")
        if isinstance(connection.style, ToSequence):
            setting = connection.style.before, self.layers[connection.target].clock_of(connection.ports[0])
            return [self.build.apply(Composite("sequence", type_of(target, per_step=True), setting), source.values)]
        if arrow := self.spatial_arrow(connection, ports[0]):
            composite = Composite("spatial", type_of(target, source.values.type.time), arrow)
            weights = self.layout.matrices(self.build, arrow.connection)
            chosen = [[weights[port].values] for port in ports] if weights else [[]]
            return [self.build.apply(composite, source.values, *weight) for weight in chosen]
        ends = self.ends(connection, ports[0])
        if ends[0] == ends[1] or None not in ends[0] + ends[1]:
            return super().lower_connection(connection, source, target, ports)
        # One end states a size that the other leaves free. They are equal at the call, but not in the program.
        parts = super().lower_connection(connection, source, source.sizes, ports)
        return [self.build.apply(Composite("same", type_of(target, x.type.time), ends[1][1:]), x) for x in parts]

    @override
    def materialize(self, layer: Layer, tensor: Tensor, name: str = "out") -> Tensor:
        whole = self._owned(layer, super().materialize(layer, tensor, name))
        self.layer_of.setdefault(whole, layer.name)
        return whole

    def _owned(self, layer: Layer, tensor: Tensor) -> Tensor:
        """The same values. A `Broadcast` to a `?` becomes the layer's own, since another's `?` may be another size."""
        if None not in self.shapes[layer.name]:
            return tensor
        match tensor.primitive, tensor.operands:
            case Broadcast(), [x] if x.type[2:] != tensor.type[2:]:
                tensor = self.build.apply(Composite("fill", tensor.type, layer.name), x)
                self.layer_of[tensor] = layer.name
            case Take(), [x]:
                tensor = self.build.apply(tensor.primitive, self._owned(layer, x))
        return tensor


@dataclass
class ExportedProgram:
    """The program, with the shapes that its tensors have in the file. Free sizes are computed in the main graph."""

    lowering: ExportLowering
    program: Program
    read_variable: Callable[[str], Array]
    build: GraphBuilder  # of the main graph, even for the body of a `Scan`
    data: Mapping[str, str]  # the ONNX tensor at each input layer
    given_lengths: Mapping[Clock, str]
    constants: dict[Tensor, Array] = field(default_factory=dict)  # the folded tensors, as matrices

    @cached_property
    def users(self) -> dict[Tensor, list[Tensor]]:
        return users_of(self.program.tensors)

    @cached_property
    def owners(self) -> dict[Tensor, str]:
        """The layer that each tensor was made for: that of the next materialized value."""
        owners = {}
        layer = next(iter(self.data))
        for tensor in reversed(self.program.tensors):
            layer = owners[tensor] = self.lowering.layer_of.get(tensor, layer)
        return owners

    @cached_property
    def clocks(self) -> Clocks:
        build = self.build
        layers = self.lowering.layers
        steps = {
            layers[name].clock: build("Shape", x, start=1, end=2)
            for name, x in self.data.items()
            if layers[name].per_step
        }
        for c in self.lowering.graph.connections:
            if isinstance(c.style, ToSequence) and c.target in self.lowering.needed:
                dims = self.lowering.shapes[c.source][1:]
                sizes = build("Slice", self.layer_sizes(c.source), [1], [END]) if None in dims else np.array(dims)
                count = build("Add", build("ReduceProd", sizes), c.style.before)
                steps.setdefault(layers[c.target].clock_of(c.ports[0]), count)
        for layer in layers.values():
            if layer.name in self.lowering.needed and layer.per_step and layer.clock not in steps:
                raise ZooError(f"no input tells the steps of `{layer.name}`, so it cannot be exported", layer.span)
        name, example = next(iter(self.data.items()))
        return Clocks(build, example, layers[name].per_step, steps, self.given_lengths)

    def shape(self, tensor: Tensor) -> Dims:
        """Its channels and spatial sizes: those of its layer, if they fit."""
        units, *dims = self.lowering.shapes[self.owners[tensor]]
        _, _, positions, channels = tensor.type
        fits = math.prod(size or PLACEHOLDER for size in dims) == positions
        if tensor in self.lowering.layer_of:
            return (channels if units or channels == 1 else None, *(dims if fits else ()))
        if fits and units and None not in dims:
            return (channels, *dims)
        return (channels, positions) if positions > 1 else (channels,)

    def matrix(self, tensor: Tensor) -> Array | None:
        """If the tensor is its first operand times a constant matrix that is worth writing in full, that matrix."""
        if len(tensor.operands) != 2 or (weights := self.constants.get(tensor.operands[1])) is None:
            return None
        rows = tensor.operands[0].type.channels
        match tensor.primitive:
            case Grouped():
                return tensor.primitive.evaluate(ONE_ROW, np.eye(rows)[None, None], weights[None, None])[0, 0]  # type: ignore[no-any-return]
            case SparseProduct(index):
                columns = tensor.type.channels
                if rows * columns <= max(SMALL_MATRIX, ZEROS_PER_WEIGHT * int(np.count_nonzero(index.values >= 0))):
                    dense = np.zeros((rows + 1, columns), np.float32)  # the spare row takes the index -1
                    dense[index.values, np.arange(columns)] = weights
                    return dense[:-1]
        return weights if tensor.primitive == Product() else None

    def sizes(self, tensor: Tensor) -> NodeInput:
        shape = self.shape(tensor)
        if None not in shape:
            return np.array(shape)
        sizes = self.layer_sizes(self.owners[tensor])
        return self._with_channels(sizes, shape[0]) if len(shape) > 1 else self.build("Slice", sizes, [0], [1])

    def _with_channels(self, sizes: str, channels: int | None) -> str:
        return self.build("Concat", [channels], self.build("Slice", sizes, [1], [END]), axis=0) if channels else sizes

    def layer_sizes(self, name: str) -> str:
        """A layer's shape at the call: that of a row of zeros, sent along the shortest path from an input."""
        build = self.build
        graph = self.lowering.graph
        shapes = self.lowering.shapes
        free = graph.networkx.subgraph(layer for layer, shape in shapes.items() if None in shape)
        _, path = nx.multi_source_dijkstra(free, [layer for layer in self.data if layer in free], name)
        sizes = build("Shape", self.data[path[0]], start=1 + graph.layers[path[0]].per_step)
        for source, target in nx.utils.pairwise(path):
            if arrow := self.lowering.spatial_arrow(next(c for c in graph.arriving(target) if c.source == source)):
                sizes = self._with_channels(sizes, arrow.source[0])
                zeros = build("Expand", 0.0, build("Concat", [1], sizes, axis=0))
                sizes = build("Shape", arrow.emit(build, OnnxTensor(zeros, 1, arrow.source[1:])).name, start=1)
        return sizes
