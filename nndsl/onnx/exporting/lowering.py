"""The compiler's own forward lowering, told to keep a few operations whole.

The tensor program has fixed sizes, and spells a convolution out as index tables for one size of image. A file keeps
each `?` free, and runtimes are fast only on their standard operators. So what ONNX has an operator for, or what would
bake in a size, stays one `Composite`. Every other style and cell is lowered as for any back end.
"""

import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial

import networkx as nx
import numpy as np
from typing_extensions import override

from nndsl.errors import ZooError
from nndsl.graph.expressions import RANDOM, Apply, Read
from nndsl.graph.ir import Connection, Layer
from nndsl.lower.axes import Sizes, TimeAxis, type_of
from nndsl.lower.equations import LOWERED_COMPARISONS, Equations
from nndsl.lower.forward import Forward, Mode
from nndsl.lower.programs import needed_for
from nndsl.lower.styles import ArrowInput
from nndsl.lower.variables import WeightLayout
from nndsl.onnx.exporting.builder import Dims, GraphBuilder, NodeInput, OnnxTensor
from nndsl.onnx.exporting.spatial import spatial_arrow
from nndsl.runtime.fetches import Fetches
from nndsl.tensor.builder import scalar_value
from nndsl.tensor.contractions import Grouped, Product, SparseProduct
from nndsl.tensor.leaves import Input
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


class Mean(Sum):
    """Like `Sum`, but divided by the number of its terms, which leaves the padding out."""


class _Unmasked(TimeAxis):
    """Padding may hold anything. The translation masks it only where it could reach a valid step."""

    @override
    def masked(self, tensor: Tensor, ahead: int = 0) -> Tensor:
        return tensor

    @override
    def last(self, tensor: Tensor, backward: bool) -> Tensor:
        return self.build.apply(Composite("last", tensor.type._replace(time=False), backward), tensor)

    @override
    def average(self, tensor: Tensor) -> Tensor:
        return self.build.apply(Mean(time=True, batch=False, positions=False), tensor)


class _ExportEquations(Equations):
    """Keeps reductions whole, and leaves out the guards by which a comparison with NaN gives NaN."""

    layer: Layer
    materialize: Callable[[Tensor], Tensor]

    @override
    def apply(self, term: Apply) -> Tensor:
        apply = self.time_axis.build.apply
        match term.function, [self.lowered(argument) for argument in term.arguments]:
            case symbol, [a, b] if symbol in LOWERED_COMPARISONS:
                return LOWERED_COMPARISONS[symbol](a, b)
            case "^", [base, exponent] if scalar_value(exponent) not in (0.5, 2):  # one `Pow`, not a chain of `Mul`
                return base.map("power", exponent)
            case "where", [test, a, b]:
                return test.where(a, b)
            case "sum" | "mean" | "max" as function, [x]:
                return apply(Composite(function, self.type.sized(channels=1)), self.materialize(x))
            case "softmax", [x]:
                return apply(Composite("softmax", self.type), self.materialize(x))
            case "batch_mean", [x]:
                return apply(Mean(self.type.time, batch=True, positions=True), self.materialize(x))
            case function, _ if function in RANDOM:
                message = f"`{self.layer.name}` draws random numbers outside training, so it cannot be exported"
                hint = "export what comes before it with `read`, or give the layer a cell that does not draw"
                return apply(Composite("refused", self.type, ZooError(message, self.layer.span, hint)))
        return super().apply(term)


class ExportLowering(Forward):
    """`shapes` are those of the layers, with None for a `?`. `layer_of` has the layer of each materialized value."""

    def __init__(self, layout: WeightLayout, ragged: bool) -> None:
        self.shapes: dict[str, Dims] = {name: layer.shape or () for name, layer in layout.graph.layers.items()}
        self.layer_of: dict[Tensor, str] = {}
        sized = {
            name: replace(layer, shape=tuple(size or PLACEHOLDER for size in self.shapes[name]))
            for name, layer in layout.graph.layers.items()
        }
        super().__init__(WeightLayout(replace(layout.graph, layers=sized), layout.patterns), Mode(ragged=ragged))

    @override
    def axis_of(self, clock: str | None) -> TimeAxis:
        return _Unmasked(self.build, self.mode.ragged, streaming=False)

    def program(self, wanted: Fetches) -> Program:
        self.run(needed_for(self.graph, [layer for layer, _ in wanted.values], ()))
        outputs = (Output(self.outward(self.graph.layers[layer], value), ()) for layer, value in wanted.values)
        return self.build.program(dict(zip(wanted.names, outputs, strict=True)))

    @override
    def from_caller(self, name: str, layer: Layer, sizes: Sizes | None = None) -> Tensor:
        return self.build.apply(Input(name, type_of(sizes or layer.sizes, layer.per_step)))

    @override
    def equations(self, layer: Layer, part: str | Apply = "out") -> Equations:
        if (key := (layer.name, layer.clock_of(part))) not in self._equations:
            plain = super().equations(layer, part)
            equations = _ExportEquations(**{x.name: getattr(plain, x.name) for x in fields(plain)})
            equations.layer = layer
            equations.materialize = partial(self.materialize, layer)
            self._equations[key] = equations
        return self._equations[key]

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
        if arrow := spatial_arrow(connection, self.shapes):
            composite = Composite("spatial", type_of(target, source.values.type.time), arrow)
            weights = [[weight.values] for weight in self.layout.matrices(self.build, arrow.connection)]
            return [self.build.apply(composite, source.values, *weight) for weight in weights or [[]]]
        ends = self.shapes[connection.source], self.shapes[connection.target]
        if ends[0] == ends[1] or None not in ends[0] + ends[1]:
            return super().lower_connection(connection, source, target, ports)
        # One end states a size that the other leaves free. They are equal at the call, but not in the program.
        parts = super().lower_connection(connection, source, source.sizes, ports)
        return [self.build.apply(Composite("same", type_of(target, x.type.time), ends[1][1:]), x) for x in parts]

    @override
    def materialize(self, layer: Layer, tensor: Tensor, name: str = "out") -> Tensor:
        type_ = tensor.type.sized(*self.type(layer, name)[2:])
        if None in self.shapes[layer.name] and tensor.type != type_:
            # A `Broadcast` might be shared with another layer, whose `?` is another size.
            tensor = self.build.apply(Composite("fill", type_, layer.name), tensor)
            self.layer_of[tensor] = layer.name
        whole = super().materialize(layer, tensor, name)
        self.layer_of.setdefault(whole, layer.name)
        return whole


@dataclass
class ExportedProgram:
    """The program, with the shapes that its tensors have in the file. Free sizes are computed in the main graph."""

    lowering: ExportLowering
    program: Program
    read_variable: Callable[[str], Array]
    build: GraphBuilder  # of the main graph, even for the body of a `Scan`
    data: Mapping[str, str]  # the ONNX tensor at each input layer
    lengths: str | None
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

    def shape(self, tensor: Tensor) -> Dims:
        """Its channels and spatial sizes: those of its layer, if they fit."""
        shape = self.lowering.shapes[self.owners[tensor]]
        _, _, positions, channels = tensor.type
        if tensor in self.lowering.layer_of or (None not in shape and math.prod(shape[1:]) == positions):  # type: ignore[arg-type]
            return (shape[0] and channels, *shape[1:])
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

    @property
    def all_steps(self) -> str:
        """0, 1, 2 and so on, as (1, time)."""
        return self.build("Unsqueeze", self.build("Range", 0, self.build("Gather", self.extents(2), 1), 1), [0])

    def extents(self, lead: int) -> str:
        """The batch size and, if `lead` is 2, the number of steps."""
        return self.build("Shape", next(iter(self.data.values())), end=lead)

    def sizes(self, tensor: Tensor) -> NodeInput:
        shape = self.shape(tensor)
        return self.layer_sizes(self.owners[tensor]) if None in shape else np.array(shape)

    def layer_sizes(self, name: str) -> str:
        """A layer's shape at the call: that of a row of zeros, sent along the shortest path from an input."""
        build = self.build
        graph = self.lowering.graph
        shapes = self.lowering.shapes
        free = graph.networkx.subgraph(layer for layer, shape in shapes.items() if None in shape)
        _, path = nx.multi_source_dijkstra(free, [layer for layer in self.data if layer in free], name)
        sizes = build("Shape", self.data[path[0]], start=1 + graph.layers[path[0]].per_step)
        for source, target in nx.utils.pairwise(path):
            if arrow := spatial_arrow(next(c for c in graph.arriving(target) if c.source == source), shapes):
                zeros = build("Expand", 0.0, build("Concat", [1], sizes, axis=0))
                sizes = build("Shape", arrow.emit(build, OnnxTensor(zeros, 1, arrow.source[1:])).name, start=1)
        return sizes
