"""The compiler's own forward lowering, told to keep a few operations whole.

The tensor program has fixed sizes, and spells a convolution out as index tables for one size of image. A file keeps
each `?` free, and runtimes are fast only on their standard operators. So what ONNX has an operator for, or what would
bake in a size, stays one `Composite`. Every other style and cell is lowered as for any back end.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import partial

from typing_extensions import override

from nndsl.errors import ZooError
from nndsl.graph.expressions import RANDOM, Apply, Read
from nndsl.graph.ir import Connection, Layer
from nndsl.lower.axes import Sizes, TimeAxis, type_of
from nndsl.lower.equations import LOWERED_COMPARISONS, Equations
from nndsl.lower.forward import Forward, Mode
from nndsl.lower.styles import ArrowInput
from nndsl.lower.variables import WeightLayout
from nndsl.onnx.exporting.builder import Dims
from nndsl.onnx.exporting.spatial import spatial_arrow
from nndsl.tensor.leaves import Input
from nndsl.tensor.program import SCALAR, Primitive, Tensor, Type, matrix
from nndsl.tensor.reductions import Sum

PLACEHOLDER = 2
"""The size of each `?` in the program. It never reaches the file; 1 would pass for an axis that broadcasts."""


@dataclass(frozen=True)
class Composite(Primitive):
    """An operation that only the exporter knows, with its one setting."""

    function: str
    result: Type
    setting: Hashable = None

    def type(self, *operands: Type) -> Type:
        return self.result


class Mean(Sum):
    """Over the valid steps only."""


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
    """Keeps reductions whole, and leaves out the guards that make a decision on NaN give NaN."""

    layer: Layer
    whole: Callable[[Tensor], Tensor]

    @override
    def _apply(self, term: Apply) -> Tensor:
        apply = self.time_axis.build.apply
        match term.function, [self._known(argument) for argument in term.arguments]:
            case symbol, [a, b] if symbol in LOWERED_COMPARISONS:
                return LOWERED_COMPARISONS[symbol](a, b)
            case "where", [test, a, b]:
                return test.where(a, b)
            case "sum" | "mean" | "max" as function, [x]:
                return apply(Composite(function, self.type.sized(channels=1)), self.whole(x))
            case "softmax", [x]:
                return apply(Composite("softmax", self.type), self.whole(x))
            case "batch_mean", [x]:
                return apply(Mean(self.type.time, batch=True, positions=True), self.whole(x))
            case function, _ if function in RANDOM:
                message = f"`{self.layer.name}` draws random numbers outside training, so it cannot be exported"
                hint = "export what comes before it with `read`, or give the layer a cell that does not draw"
                return apply(Composite("refused", self.type, ZooError(message, self.layer.span, hint)))
        return super()._apply(term)


class ExportLowering(Forward):
    """`shapes` are those of the layers, with None for a `?`. `layer_of` has the layer of each whole value."""

    def __init__(self, storage: WeightLayout, ragged: bool) -> None:
        self.shapes: dict[str, Dims] = {name: layer.shape or () for name, layer in storage.graph.layers.items()}
        self.layer_of: dict[Tensor, str] = {}
        sized = {
            name: replace(layer, shape=tuple(size or PLACEHOLDER for size in self.shapes[name]))
            for name, layer in storage.graph.layers.items()
        }
        super().__init__(WeightLayout(replace(storage.graph, layers=sized), storage.pairs), Mode(ragged=ragged))
        self.timeline = _Unmasked(self.build, ragged, streaming=False)

    @override
    def from_caller(self, name: str, layer: Layer, sizes: Sizes | None = None) -> Tensor:
        return self.build.apply(Input(name, type_of(sizes or layer.sizes, layer.per_step)))

    @override
    def equations(self, layer: Layer) -> Equations:
        if layer.name not in self._equations:
            equations = _ExportEquations(**vars(super().equations(layer)))
            equations.layer = layer
            equations.whole = partial(self._materialize, layer)
            self._equations[layer.name] = equations
        return self._equations[layer.name]

    @override
    def constant(self, layer: Layer, read: Read) -> Tensor:
        if self.shapes[layer.name][0] is None and read in (Read("context", "unit"), Read("context", "units")):
            type_ = matrix(1, PLACEHOLDER) if read.name == "unit" else SCALAR
            return self.build.apply(Composite(read.name, type_, layer.name))
        return super().constant(layer, read)

    @override
    def _propagate(self, connection: Connection, source: ArrowInput, target: Sizes) -> list[Tensor]:
        if arrow := spatial_arrow(connection, self.shapes):
            composite = Composite("spatial", type_of(target, source.values.type.time), arrow)
            weights = [[weight.values] for weight in self.storage.matrices(self.build, arrow.connection)]
            return [self.build.apply(composite, source.values, *weight) for weight in weights or [[]]]
        ends = self.shapes[connection.source], self.shapes[connection.target]
        if ends[0] == ends[1] or None not in ends[0] + ends[1]:
            return super()._propagate(connection, source, target)
        # One end states a size that the other leaves free. They are equal at the call, but not in the program.
        parts = super()._propagate(connection, source, source.sizes)
        return [self.build.apply(Composite("same", type_of(target, x.type.time), ends[1][1:]), x) for x in parts]

    @override
    def _materialize(self, layer: Layer, tensor: Tensor) -> Tensor:
        type_ = tensor.type.sized(*self.type(layer)[2:])
        if None in self.shapes[layer.name] and tensor.type != type_:
            # A `Broadcast` might be shared with another layer, whose `?` is another size.
            tensor = self.build.apply(Composite("fill", type_, layer.name), tensor)
            self.layer_of[tensor] = layer.name
        whole = super()._materialize(layer, tensor)
        self.layer_of.setdefault(whole, layer.name)
        return whole
