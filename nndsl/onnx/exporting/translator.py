"""Translates the primitives of a tensor program into ONNX nodes.

The program keeps positions before channels. The file has ONNX's order, (batch, time, channels, *dims), and no
transposes between the two: weights and index tables are rearranged instead. What depends only on weights is folded.
"""

import math
from collections.abc import Sequence
from typing import cast

import numpy as np
from onnx import TensorProto, helper

from nndsl.errors import ZooError
from nndsl.onnx.exporting.builder import END, FLOAT, INT64, Dims, GraphBuilder, NodeInput, OnnxTensor
from nndsl.onnx.exporting.clocks import Clock
from nndsl.onnx.exporting.einsums import REDUCTIONS, Factor, einsum
from nndsl.onnx.exporting.lowering import ONE_ROW, Composite, ExportedProgram, Mean
from nndsl.onnx.exporting.patterns import ATTRIBUTES, CHANNEL_WEIGHTS, FUSIONS, Bindings, matches
from nndsl.onnx.exporting.spatial import SpatialArrow, by_rows
from nndsl.onnx.exporting.state import CarriedState, Past
from nndsl.tensor.bands import UNLIMITED, AttentionForward, Band, Recall
from nndsl.tensor.builder import scalar_value
from nndsl.tensor.contractions import Distances, Lookup, SparseProduct
from nndsl.tensor.einsum import Einsum
from nndsl.tensor.elementwise import Broadcast, Map
from nndsl.tensor.leaves import Input, Iota, Variable
from nndsl.tensor.movement import Delay, Fold, Stack, Take, Transpose, Unfold, picked, readers
from nndsl.tensor.program import Array, Tensor
from nndsl.tensor.reductions import AcrossChannels, Sum
from nndsl.tensor.stencils import DepthwiseProduct, LinearStencil, MaxStencil

ELEMENTWISE = {"subtract": "Sub", "multiply": "Mul", "divide": "Div", "power": "Pow", "stop_gradient": "Identity"}
ELEMENTWISE |= {"add": "Add", "maximum": "Max", "minimum": "Min", "softplus": "Softplus", "sigmoid": "Sigmoid"}
ELEMENTWISE |= {x: x.title() for x in ("exp", "log", "sqrt", "tanh", "sin", "cos", "erf", "floor", "abs", "relu")}
PREDICATES = {"less": "Less", "equal": "Equal", "spike": "Greater"}
TAKES_BIAS = ("Gemm", "Conv", "ConvTranspose")


def _same_at_each_position(index: Array, x: Tensor) -> Array | None:
    """The channels that a `Take` picks, if each of several positions picks the same ones of its own."""
    if not len(index) == x.type.positions > 1 or index[0].max() >= x.type.channels:
        return None
    starts = np.arange(len(index))[:, None] * x.type.channels
    return index[0] if np.array_equal(index, np.where(index[0] < 0, -1, starts + index[0])) else None


class Translator:
    """Translates tensors for all steps at once, each after its operands. `ScanBody` does so for one step."""

    timed_lead = 2  # the number of leading axes of a tensor that has time

    def __init__(self, build: GraphBuilder, source: ExportedProgram, state: CarriedState) -> None:
        self.build = build
        self.source = source
        self.state = state
        self.clocks = source.clocks
        self.constants = source.constants
        self.translated: dict[Tensor, OnnxTensor] = {}

    def translate(self, tensor: Tensor) -> None:
        """Folds the tensor to a constant, or else emits its nodes."""
        self.build.scope = self.source.owners[tensor]
        primitive = tensor.primitive
        is_dynamic = tensor.type.batch or isinstance(primitive, Composite)
        if isinstance(primitive, Variable):
            self.constants[tensor] = self.source.read_variable(primitive.name)
        elif not is_dynamic and all(x in self.constants for x in tensor.operands):
            operands = (self.constants[x][None, None] for x in tensor.operands)
            self.constants[tensor] = primitive.evaluate(ONE_ROW, *operands)[0, 0]
        else:
            self.translated[tensor] = self._fused(tensor) or self._primitive(tensor)

    def _primitive(self, tensor: Tensor) -> OnnxTensor:
        build = self.build
        lead = self.lead(tensor)
        match tensor.primitive, tensor.operands:
            case Input(name), _:
                return self._input(name, lead)
            case Composite("length", _, str() | None as clock), _:
                return OnnxTensor(build.widened(build("Cast", self.clocks.lengths(clock), to=FLOAT), 1), lead)
            case Composite("elapsed"), _:
                return OnnxTensor(build("Cast", self.state.elapsed(), to=FLOAT), lead)
            case Iota("time"), _:
                steps = build("Expand", build("Cast", self.now, to=FLOAT), self.clocks.extents(lead))
                return OnnxTensor(build.widened(steps, 1), lead)
            case Composite("unit" | "units" as name, _, str(layer)), _:
                units = build("Cast", build("Gather", self.source.layer_sizes(layer), 0), to=FLOAT)
                return OnnxTensor(build("Range", 0.0, units, 1.0) if name == "unit" else build.widened(units, 1), 0)
            case Map(function), operands if function in (*ELEMENTWISE, *PREDICATES, "where", "unordered"):
                return self._elementwise(tensor, function, operands)
            case Broadcast() | Composite("fill"), [x]:
                return self._broadcast(tensor, x)
            case Composite("same", _, tuple(dims)), [x]:
                return self.value(x)._replace(dims=dims)
            case Composite("softmax"), [x]:
                return self.value(x).named(build("Softmax", self.value(x).name, axis=-self.value(x).rank))
            case AcrossChannels(function) | Composite("sum" | "mean" | "max" | "product" as function), [x]:
                operand = self.value(x)
                return operand.named(build(REDUCTIONS[function], operand.name, [-operand.rank]))
            case Einsum() as form, _:
                return self._einsum(tensor, form)
            case Mean() | Sum(time=False) as reduction, [x]:
                return self._reduced(reduction, self.value(x), lead)
            case Composite("last", _, (backward, str() | None as clock)), [x]:
                return self._last(self.value(x), bool(backward), clock)
            case Composite("sequence", _, (int(before), str() | None as clock)), [x]:
                return self._sequence(self.value(x), before, clock)
            case Delay(steps), [x]:
                return self.delayed(x, steps, self.source.lowering.clock_of.get(tensor))
            case Recall(band, False), [x, distances]:
                return self._recalled(band, x, distances)
            case AttentionForward(band, heads), [Tensor(primitive=Composite(setting=clock)), queries, keys, values]:
                return self._attention(band, heads, cast(Clock, clock), queries, keys, values)
            case Lookup(), [numbers, table]:
                return OnnxTensor(self._looked_up(numbers, table), lead)
            case Distances(), [x, centres]:
                return self._distances(*self.flat_operand(x, self.constants[centres]))
            case _, [x, _] if (matrix := self.source.matrix(tensor)) is not None:
                return self._product(x, matrix)
            case Composite("spatial", _, SpatialArrow() as arrow), [x, *weights]:
                return arrow.emit(build, self.value(x, arrow.source[1:]), *(self.constants[w] for w in weights))
            case Take(table), [x] if (channels := _same_at_each_position(table.values, x)) is not None:
                return self.value(x).named(self._gathered(self.value(x), channels, 0.0))
            case Stack(), rows:
                return OnnxTensor(build("Concat", *(self.aligned(x, lead, ()) for x in rows), axis=-1), lead)
            case Take() | Unfold() | Transpose(), _:
                return self._rearranged(tensor)
            case Fold() | LinearStencil() | MaxStencil() | DepthwiseProduct(total=False) | SparseProduct(), _:
                return self._stencil(tensor)
            case Composite("refused", _, ZooError() as error), _:
                raise error
        raise self._refusal(tensor)

    def _refusal(self, tensor: Tensor) -> ZooError:
        layer = self.source.lowering.graph.layers[self.source.owners[tensor]]
        primitive = type(tensor.primitive).__name__
        return ZooError(f"`{layer.name}` needs `{primitive}`, which cannot be exported", layer.span)

    # Operands

    def lead(self, tensor: Tensor) -> int:
        return self.timed_lead if tensor.type.time else int(tensor.type.batch)

    def has(self, tensor: Tensor) -> bool:
        """Whether it can be read here: what stays within a `Scan` cannot be, from outside."""
        return tensor in self.translated or tensor in self.constants

    def fetch(self, tensor: Tensor) -> OnnxTensor:
        return self.translated[tensor]

    def value(self, tensor: Tensor, dims: Dims | None = None) -> OnnxTensor:
        """The tensor in the file: with its positions laid out as `dims`, if those are given."""
        if tensor in self.constants:
            dims = self.source.shape(tensor)[1:] if dims is None else dims
            return OnnxTensor(self.build.constant(self.constants[tensor].T.reshape(-1, *dims)), 0, dims)
        x = self.fetch(tensor)
        if dims is None or dims == x.dims or None in dims + x.dims:
            return x
        return OnnxTensor(self.build("Reshape", x.name, np.array([0] * (x.lead + 1) + list(dims))), x.lead, dims)

    def aligned(self, tensor: Tensor, lead: int, dims: Dims) -> NodeInput:
        """The tensor, such that it broadcasts to a result with these axes."""
        if (number := scalar_value(tensor)) is not None:
            return number
        return self._aligned_tensor(tensor, lead, dims).name

    def _aligned_tensor(self, tensor: Tensor, lead: int, dims: Dims) -> OnnxTensor:
        x = self.value(tensor, dims if tensor.type.positions > 1 else (1,) * len(dims))
        return OnnxTensor(self.build("Unsqueeze", x.name, [1]), lead, x.dims) if 0 < x.lead < lead else x

    def integers(self, tensor: Tensor) -> str:
        """One number for each row and step, in int64, with no axis of its own."""
        if isinstance(tensor.primitive, Input) and self.lead(tensor) == self.value(tensor).lead:
            return self._given_integers(tensor.primitive.name)
        return self.build("Cast", self.build("Squeeze", self.value(tensor, ()).name, [-1]), to=INT64)

    def _given_integers(self, name: str) -> str:
        layer = self.source.lowering.layers[name]
        if not layer.per_step:
            return self.source.data[name]
        given = self.clocks.padded(self.source.data[name], 0, layer.clock)
        is_ragged = layer.clock in self.clocks.given
        return self.build("Where", self.valid(self.now, layer.clock), given, 0) if is_ragged else given

    def _input(self, name: str, lead: int) -> OnnxTensor:
        layer = self.source.lowering.layers[name]
        if layer.cell.encoding != "numbers":
            return OnnxTensor(self.build.widened(self.build("Cast", self._given_integers(name), to=FLOAT), 1), lead)
        x = OnnxTensor(self.source.data[name], lead, self.source.lowering.shapes[name][1:])
        return x.named(self.clocks.padded(x.name, x.rank, layer.clock)) if layer.per_step else x

    # Elementwise functions

    def _dims(self, tensor: Tensor) -> Dims:
        """The spatial sizes of a result whose operands broadcast."""
        widest = (x for x in tensor.operands if x not in self.constants and x.type.positions == tensor.type.positions)
        return max((self.value(x).dims for x in widest), key=len, default=self.source.shape(tensor)[1:])

    def _elementwise(self, tensor: Tensor, function: str, operands: Sequence[Tensor]) -> OnnxTensor:
        build = self.build
        lead = self.lead(tensor)
        dims = self._dims(tensor)
        inputs = [self.aligned(x, lead, dims) for x in operands]
        if function == "spike":
            inputs.append(0.0)
        if function == "unordered":
            return OnnxTensor(build("Cast", build("Or", *(build("IsNaN", x) for x in inputs)), to=FLOAT), lead, dims)
        if function in PREDICATES:
            return OnnxTensor(build("Cast", build(PREDICATES[function], *inputs), to=FLOAT), lead, dims)
        if function == "where":  # a test that was cast from a boolean needs no cast back
            cast = build.producers.get(str(inputs[0]))
            is_boolean = (
                cast
                and cast.op_type == "Cast"
                and operands[0].primitive in [Map(x) for x in (*PREDICATES, "unordered")]
            )
            test = cast.input[0] if cast and is_boolean else build("Cast", inputs[0], to=TensorProto.BOOL)
            return OnnxTensor(build("Where", test, *inputs[1:]), lead, dims)
        return OnnxTensor(build(ELEMENTWISE[function], *inputs), lead, dims)

    def _broadcast(self, tensor: Tensor, x: Tensor) -> OnnxTensor:
        lead = self.lead(tensor)
        if x.type.positions != tensor.type.positions or (x.type != tensor.type and None in self.source.shape(tensor)):
            dims, sizes = self.source.shape(tensor)[1:], self.source.sizes(tensor)
        else:
            dims = self._dims(tensor)
            sizes = [tensor.type.channels if x.type.channels == 1 else 1, *[1] * len(dims)]
        shape = self.build("Concat", self.clocks.extents(lead), sizes, axis=0)
        return OnnxTensor(self.build("Expand", self.aligned(x, lead, dims), shape), lead, dims)

    def _fused(self, tensor: Tensor) -> OnnxTensor | None:
        """Pattern matching: one standard operator for the tensor and some of its ancestors, if one fits."""
        for operator, pattern in FUSIONS:
            for bound in matches(pattern, tensor, {}):
                fits = bound["x"].type == tensor.type and tensor.type.batch and self.has(bound["x"])
                if fits and (found := self._operator(operator, bound)):
                    return found
        for bound in matches(("add", "x", "bias"), tensor, {}):
            if (bias := self._by_channel(bound["bias"], tensor)) is not None:
                return self._with_bias(bound["x"], bias)
        return None

    def _by_channel(self, weight: Tensor, tensor: Tensor) -> Array | None:
        """The weight's values, if it is a constant with one for each channel of the tensor."""
        fits = weight in self.constants and weight.type[2:] == (1, tensor.type.channels)
        return self.constants[weight][0] if fits else None

    def _operator(self, operator: str, bound: Bindings) -> OnnxTensor | None:
        """A matched pattern as its operator. None if one of its attributes or weights is not a constant."""
        build = self.build
        numbers = {name: number for name in ATTRIBUTES if name in bound and (number := scalar_value(bound[name]))}
        candidates = (self._by_channel(bound[name], bound["x"]) for name in CHANNEL_WEIGHTS if name in bound)
        weights = [weight for weight in candidates if weight is not None]
        if len(numbers) + len(weights) != len(bound) - 1:
            return None
        x = self.value(bound["x"])
        if operator == "BatchNormalization":
            return x.named(by_rows(build, x, lambda rows: build(operator, rows, *weights, **numbers)))
        if operator == "LayerNormalization":
            return build.channels_first(build(operator, build.channels_last(x), *weights, **numbers), x.lead, x.dims)
        axis = {"axis": -x.rank} if operator == "LogSoftmax" else {}
        return x.named(build(operator, x.name, **numbers, **axis))

    def _with_bias(self, total: Tensor, bias: Array) -> OnnxTensor | None:
        """A sum, with the bias given to the first of its terms whose operator takes one."""
        if total not in self.translated or len(self.source.users[total]) > 1 or total.type.channels != len(bias):
            return None
        x = self.translated[total]
        for bound in matches(("add", "first", "second"), total, {}):
            if bound["first"].type == total.type and (first := self._with_bias(bound["first"], bias)):
                return first.named(self.build("Add", first.name, self.aligned(bound["second"], first.lead, first.dims)))
        node = self.build.producers.get(x.name)
        if not node or node.op_type not in TAKES_BIAS or len(node.input) > 2:
            return None
        attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        return x.named(self.build(node.op_type, *node.input, bias, **attributes))

    # Products and index tables

    def _rearranges(self, tensor: Tensor) -> bool:
        return isinstance(tensor.primitive, Take | Unfold | Transpose) and self.has(tensor.operands[0])

    def _provenance(self, tensor: Tensor) -> tuple[OnnxTensor, Array]:
        """Looks through rearrangements: their flat source, and the index in it of each element, or -1 for zero."""
        if self._rearranges(tensor):
            x, index = self._provenance(tensor.operands[0])
            return x, tensor.primitive.evaluate(ONE_ROW, index[None, None] + 1)[0, 0] - 1
        if None in self.source.shape(tensor):
            raise self._refusal(self.source.users[tensor][0])
        return self.build.flattened(self.value(tensor)), np.arange(tensor.type.size).reshape(tensor.type.channels, -1).T

    def flat_operand(self, x: Tensor, matrix: Array) -> tuple[OnnxTensor, Array]:
        """The operands of a product with one position. Where `x` is a permutation, the matrix's rows move instead."""
        flat, index = self._provenance(x)
        if self._is_whole_source(x, np.sort(index, None)):
            return flat, matrix[np.argsort(index, None)]
        return self.value(x, ()), matrix

    def _is_whole_source(self, tensor: Tensor, order: Array) -> bool:
        """Whether `order` is 0, 1, 2 and so on, through all of the source that the tensor rearranges."""
        while self._rearranges(tensor):
            tensor = tensor.operands[0]
        return np.array_equal(order, np.arange(tensor.type.size))

    def _product(self, x: Tensor, matrix: Array) -> OnnxTensor:
        if x.type.positions > 1:
            columns = self.value(x, (x.type.positions,))
            return columns.named(self.build("MatMul", matrix.T, columns.name))
        flat, matrix = self.flat_operand(x, matrix)
        if flat.lead == 1:
            return flat.named(self.build("Gemm", flat.name, matrix.T, transB=1))
        return flat.named(self.build("MatMul", flat.name, matrix))

    def _einsum(self, tensor: Tensor, form: Einsum) -> OnnxTensor:
        lead = self.lead(tensor)
        dims = self._dims(tensor)
        factors = []
        for operand, axes in zip(tensor.operands, form.inputs, strict=True):
            x = self._aligned_tensor(operand, lead, dims)
            factors.append(Factor(self.build.channels_last(x), x.lead + len(dims), axes))
        return self.build.channels_first(einsum(self.build, form, factors), lead, dims)

    def _looked_up(self, numbers: Tensor, table: Tensor) -> str:
        """A token is trusted to name a row. Any other number that names none reads a further one, of zeros."""
        build = self.build
        count = table.type.positions
        if table in self.constants:
            rows = OnnxTensor(build.constant(self.constants[table]), 1)
        else:
            rows = OnnxTensor(build.transposed(self.value(table, (count,)).name, [1, 0]), 1)
        if isinstance(numbers.primitive, Input):
            return build("Gather", rows.name, self.integers(numbers))
        at = build("Squeeze", self.value(numbers, ()).name, [-1])
        is_inside = build("And", build("GreaterOrEqual", at, 0.0), build("Less", at, float(count)))
        row = build("Where", is_inside, build("Cast", at, to=INT64), count)
        return build("Gather", build.padded(rows, 0, 0, 1), row)

    def _distances(self, x: OnnxTensor, centres: Array) -> OnnxTensor:
        """|x|² - 2xc + |c|², measured from the middle of the centres: far from it, the terms would cancel to noise."""
        build = self.build
        middle = centres.mean(1).astype(np.float32)
        centres = centres.astype(float) - middle[:, None]
        centred = build("Sub", x.name, middle)
        squares = build("Add", build("ReduceSum", build("Mul", centred, centred), [-1]), (centres**2).sum(0))
        return x.named(build("Relu", build("Sub", squares, build("MatMul", centred, 2 * centres))))

    def _rearranged(self, tensor: Tensor) -> OnnxTensor:
        (operand,) = tensor.operands
        x, index = self._provenance(tensor)
        dims = self.source.shape(tensor)[1:]
        matrix = self.source.matrix(operand) if operand.type.positions == 1 and index.min() >= 0 else None
        if matrix is not None and self.has(operand.operands[0]):
            x = self._product(operand.operands[0], matrix[:, index.T.ravel()])  # the columns move instead
        elif not self._is_whole_source(tensor, index.T.ravel()):
            return OnnxTensor(self._gathered(x, index.T.reshape(-1, *dims), 0.0), x.lead, dims)
        if not dims:
            return x
        return OnnxTensor(self.build("Reshape", x.name, np.array([*[0] * x.lead, -1, *dims])), x.lead, dims)

    def _gathered(self, x: OnnxTensor, index: Array, fill: float) -> str:
        """`fill` goes after the last value, which is where the index -1 reads."""
        padded = self.build.padded(x, x.lead, 0, 1, fill) if index.min() < 0 else x.name
        return self.build("Gather", padded, index, axis=-x.rank)

    def _stencil(self, tensor: Tensor) -> OnnxTensor:
        """Each value gathers its taps, and reduces them. `index` and `weights` are (positions, taps, channels)."""
        x, places = self._provenance(tensor.operands[0])
        _, _, positions, channels = tensor.type
        weights = None
        match tensor.primitive:
            case Fold(window):
                covered = np.arange(tensor.type.size).reshape(positions, channels)[window.covered]
                index = picked(places.ravel(), readers(covered, tensor.type.size), 0, -1)
                index = index.reshape(positions, channels, -1).swapaxes(1, 2)
            case SparseProduct(table):
                index = picked(places, table.values, 1, -1)
                weights = self.constants[tensor.operands[1]][None]
            case LinearStencil(table, shares):
                index = picked(places, table.values, 0, -1)
                weights = shares.values[..., None]
            case DepthwiseProduct(table, other):
                index = picked(places, table.values, 0, -1)
                weights = picked(self.constants[tensor.operands[1]], other.values, 0)
            case MaxStencil(table):
                index = picked(places, table.values, 0, -1)
        is_peak = isinstance(tensor.primitive, MaxStencil)
        dims = (positions,) if positions > 1 else ()
        shape = (-1, *dims, index.shape[1])
        taps = self._gathered(x, index.transpose(2, 0, 1).reshape(shape), -math.inf if is_peak else 0.0)
        if weights is not None:
            taps = self.build("Mul", taps, weights.transpose(2, 0, 1).reshape(shape).astype(np.float32))
        return OnnxTensor(self.build("ReduceMax" if is_peak else "ReduceSum", taps, [-1], keepdims=0), x.lead, dims)

    # Time

    @property
    def now(self) -> str:
        """The number of each step that is being computed, with the leading axes."""
        return self.clocks.all_steps

    def valid(self, steps: str, clock: Clock, lead: int = 2) -> str:
        """Which of these steps are within each row's length."""
        return self.build("Less", steps, self.build.widened(self.clocks.lengths(clock), lead - 1))

    def masked(self, x: OnnxTensor, clock: Clock, zero: NodeInput = 0.0) -> OnnxTensor:
        """Zero in the padding."""
        if x.lead < self.timed_lead or not self.clocks.is_padded(clock):
            return x
        is_valid = self.build.widened(self.valid(self.now, clock, x.lead), x.rank)
        return x.named(self.build("Where", is_valid, x.name, zero))

    def history(self, tensor: Tensor, clock: Clock, past: Past | None) -> OnnxTensor:
        """The tensor at all steps that have run, as (batch, time, ...), and zero elsewhere. Any `past` goes first."""
        if past:
            return past.before(self.masked(self.value(tensor, past.shape[1:]), clock))
        return self.masked(self.value(tensor), clock)

    def delayed(self, tensor: Tensor, steps: int, clock: Clock) -> OnnxTensor:
        if past := self.state.past(tensor, clock):
            x = past.before(self.value(tensor, past.shape[1:]))
            return x.named(self.build("Slice", x.name, [past.steps - steps], [-steps], [1]))
        x = self.value(tensor)
        if steps < 0:
            ahead = self.build.padded(self.masked(x, clock), 1, 0, -steps)
            return x.named(self.build("Slice", ahead, [-steps], [END], [1]))
        return x.named(self.build("Slice", self.build.padded(x, 1, steps, 0), [0], [-steps], [1]))

    def _last(self, x: OnnxTensor, backward: bool, clock: Clock) -> OnnxTensor:
        build = self.build
        if self.clocks.is_padded(clock) and not backward:
            places = build.widened(build("Sub", self.clocks.lengths(clock), 1), 1)
            return OnnxTensor(build("GatherND", x.name, places, batch_dims=1), 1, x.dims)
        return OnnxTensor(build("Gather", x.name, 0 if backward else -1, axis=1), 1, x.dims)

    def _sequence(self, image: OnnxTensor, before: int, clock: Clock) -> OnnxTensor:
        steps = OnnxTensor(self.build.transposed(self.build("Reshape", image.name, [0, 0, -1]), [0, 2, 1]), 2)
        return steps.named(
            self.clocks.padded(self.build.padded(steps, 1, before, 0) if before else steps.name, 1, clock)
        )

    def _reduced(self, reduction: Sum, x: OnnxTensor, lead: int) -> OnnxTensor:
        build = self.build
        leading = [axis for axis, is_reduced in enumerate((reduction.batch, reduction.time)) if is_reduced]
        axes = leading + [x.lead + 1 + axis for axis in range(len(x.dims)) if reduction.positions]
        dims = () if reduction.positions else x.dims
        if not isinstance(reduction, Mean):  # one that a style makes, which is never over time
            return OnnxTensor(build("ReduceSum", x.name, axes, keepdims=0) if axes else x.name, lead, dims)
        total = build("ReduceMean", self.masked(x, reduction.clock).name, axes, keepdims=0)
        if reduction.time and self.clocks.is_padded(reduction.clock):
            # The mean took the padding for zeros, so it is too small by the share of valid steps.
            is_valid = build("Cast", self.valid(self.now, reduction.clock), to=FLOAT)
            total = build(
                "Div", total, build.widened(build("ReduceMean", is_valid, leading, keepdims=0), 1 + len(dims))
            )
        return OnnxTensor(total, lead, dims)

    def _within(self, band: Band, age: str) -> list[str]:
        """The conditions under which the step that lies `age` back is in the band."""
        limits = {"LessOrEqual": band.before, "GreaterOrEqual": -band.after}
        return [self.build(operator, age, limit) for operator, limit in limits.items() if abs(limit) != UNLIMITED]

    def _recalled(self, band: Band, tensor: Tensor, distances: Tensor) -> OnnxTensor:
        """A delay that the data gives, as a gather along time."""
        build = self.build
        clock = self.source.lowering.clock_of[tensor]
        past = self.state.past(tensor, clock, band.before)
        history = self.history(tensor, clock, past)
        ages = build("Cast", self.value(distances, ()).name, to=INT64)
        inside, *others = self._within(band, ages)
        inside = build("And", inside, *others) if others else inside
        now = build("Add", self.now, past.count) if past else self.now
        places = build("Where", inside, build("Sub", build.widened(now, 1), ages), 0)
        recalled = build("GatherND", history.name, places, batch_dims=1)
        name = build("Where", build.widened(inside, len(history.dims)), recalled, 0.0)
        return OnnxTensor(name, self.timed_lead, history.dims)

    def _attention(
        self, band: Band, heads: int, clock: Clock, queries: Tensor, keys: Tensor, values: Tensor
    ) -> OnnxTensor:
        """Every query is scored against every key, which runs on the `clock`. Those outside the band are masked."""
        build = self.build

        def by_head(tensor: str, order: list[int]) -> str:
            return build("Transpose", build("Reshape", tensor, [0, 0, heads, -1]), perm=order)

        def history(tensor: Tensor) -> str:
            return self.history(tensor, clock, self.state.past(tensor, clock, band.before)).name

        past = self.state.past(keys, clock, band.before)
        key_steps = self.clocks.steps_from(past.first) if past else self.clocks.all_steps
        x = self.value(queries, ())
        asking, now = (name if x.lead == 2 else build("Unsqueeze", name, [1]) for name in (x.name, self.now))
        scores = build("MatMul", by_head(asking, [0, 2, 1, 3]), by_head(history(keys), [0, 2, 3, 1]))
        conditions = self._within(band, build("Sub", build("Unsqueeze", now, [1, 3]), key_steps))
        if self.clocks.is_padded(clock):
            conditions.append(build("Unsqueeze", self.valid(key_steps, clock), [1, 2]))
        if past:  # the cache has places for steps before a row's first
            has_run = build("GreaterOrEqual", build("Add", key_steps, self.state.elapsed()), 0)
            conditions.append(build("Unsqueeze", has_run, [1, 2]))
        for seen in conditions:
            scores = build("Where", seen, scores, -math.inf)
        mixed = build("MatMul", build("Softmax", scores, axis=-1), by_head(history(values), [0, 2, 1, 3]))
        return x.named(build("Reshape", build("Transpose", mixed, perm=[0, 2, 1, 3]), [*[0] * x.lead, -1]))
