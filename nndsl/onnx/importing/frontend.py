"""The frontend: visits a graph's nodes in order, folds those that are constant, and gives the rest to converters."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx
from onnx import helper
from onnx.external_data_helper import uses_external_data

from nndsl.errors import ZooError
from nndsl.onnx.importing import dense, elementwise, movement, naming, products, recurrent, reductions, spatial  # noqa: F401
from nndsl.onnx.importing.attention import ON_SCORES, Scores, convert_with_scores
from nndsl.onnx.importing.axes import OnnxInput
from nndsl.onnx.importing.derived import Derived
from nndsl.onnx.importing.folding import ON_GRIDS, SHAPE_ARITHMETIC, folded, from_shape
from nndsl.onnx.importing.fusion import fused
from nndsl.onnx.importing.ir import DraftArrow, DraftClock, DraftLayer, Unsupported
from nndsl.onnx.importing.masks import BandedMask, convert_with_masks
from nndsl.onnx.importing.node import CONVERTERS, OnnxNode, OnnxValue
from nndsl.onnx.importing.reader import array_of
from nndsl.onnx.importing.rolling import Roller
from nndsl.onnx.importing.timing import as_sequence
from nndsl.onnx.importing.tracing import RAW, TAG_BITS, ZERO, Strategy, Traced, Tracer
from nndsl.runtime.inputs.edges import TensorSpec
from nndsl.tensor.program import Array

STANDARD_DOMAINS = ("", "ai.onnx")
NEVER_FOLDED = ("Random", "Bernoulli", "Multinomial", "Dropout", "Loop", "Scan", "Sequence", "Optional")
# The purposes of the layers that take the name of their node.
NAMED_AFTER_NODE = (
    "dense",
    "conv",
    "deconv",
    "embedding",
    "norm",
    "pool",
    "lstm",
    "gru",
    "rnn",
    "attention",
)

DraftEdge = tuple[TensorSpec, Sequence[DraftLayer]]  # an input or output, with its layers, which have no names yet


@dataclass
class ConversionFailure(Exception):
    refusals: list[str]  # one for each node or output that cannot be expressed
    converted: int  # nodes; of several failures, the one that got furthest is reported


class Frontend:
    """One conversion of a graph, at the tracer's batch size and lengths."""

    def __init__(self, graph: onnx.GraphProto, opset: int, constants: Mapping[str, Array], tracer: Tracer) -> None:
        self.graph = graph
        self.opset = opset
        self.tracer = tracer
        self.values: dict[str, OnnxValue] = dict(constants)
        self._derived: dict[str, Derived] = {}
        self._roller = Roller(tracer) if tracer.strategy is Strategy.ROLLING else None
        self._refusals: list[str] = []
        self._converted = 0
        self._live = {value.name: len(graph.node) for value in graph.output}  # with the last node that reads each
        for number, node in reversed(list(enumerate(graph.node))):
            if self._live.keys() & node.output:
                self._live |= {name: number for name in _reads(node) if name not in self._live}

    def run(self, inputs: Sequence[OnnxInput]) -> tuple[list[DraftLayer], list[DraftEdge], list[DraftEdge]]:
        """The fused layers, the inputs and the outputs. It goes on past a refusal, so that one error lists them all."""
        raws = dict(map(self._trace_input, inputs))
        for number, proto in enumerate(self.graph.node):
            if self._live.keys() & proto.output:
                self._try(proto, number)
            for name in _reads(proto):
                if self._live.get(name) == number:
                    self.values.pop(name, None)
                    self._derived.pop(name, None)
        refusals = self._refusals
        outputs = []
        for value in () if refusals else self.graph.output:
            try:
                outputs.append(self._output_edge(value.name))
            except Unsupported as refusal:
                refusals.append(f"the output {value.name!r}: {refusal}")
        if refusals:
            raise ConversionFailure(refusals, self._converted)
        layers = fused(self.tracer.layers)
        if self._roller and not self._roller.has_rolled(layers):
            raise ConversionFailure(["it is no loop"], 0)
        return layers, list(self._input_edges(raws, layers)), outputs

    def _try(self, proto: onnx.NodeProto, number: int) -> None:
        try:
            if proto.op_type == "If" and proto.domain in STANDARD_DOMAINS:
                for inner in self._branches(proto):
                    self._try(inner, number)
            else:
                self._converted += self._visit(proto)
        except Unsupported as refusal:
            name = repr(proto.name) if proto.name else f"number {number} (which gives {proto.output[0]!r})"
            self._refusals.append(f"{proto.op_type} {name}: {refusal}")
            self._recover(proto)

    def _branches(self, proto: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
        """The nodes of an `If`: those of the branch that a constant chooses, or else of both, and a `Where`."""
        if (condition := self.values.get(proto.input[0])) is None:
            return
        if proto.input[0] in self._derived:
            raise Unsupported("its condition depends on the batch size or the length")
        graphs = {attribute.name: attribute.g for attribute in proto.attribute}
        sides = ["then", "else"] if isinstance(condition, Traced) else ["then" if condition.any() else "else"]
        results: list[list[str]] = []
        for branch in (graphs[f"{side}_branch"] for side in sides):
            if any(map(uses_external_data, branch.initializer)):
                raise Unsupported("a branch has external data of its own")
            self.values |= {tensor.name: array_of(tensor, Path()) for tensor in branch.initializer}
            self._live |= {name: -1 for node in branch.node for name in node.output}
            yield from branch.node
            results.append([f"{name} if {len(results)}" for name in proto.output])  # both may use the same names
            for value, name in zip(branch.output, results[-1], strict=True):
                yield helper.make_node("Identity", [value.name], [name], proto.name)
        for name, *choices in zip(proto.output, *results, strict=True):
            if len({self.values[choice].shape for choice in choices if choice in self.values}) > 1:
                raise Unsupported("the data decides the shape of its result")
            if len(choices) > 1:
                yield helper.make_node("Where", [proto.input[0], *choices], [name], proto.name)
            else:
                yield helper.make_node("Identity", choices, [name], proto.name)

    def _trace_input(self, x: OnnxInput) -> tuple[DraftLayer, TensorSpec]:
        tracer = self.tracer
        leading = [axis for axis in (x.batch_axis, x.time_axis) if axis is not None]
        rest = [axis for axis in range(len(x.shape)) if axis not in leading]
        rest = rest[-1:] + rest[:-1] if x.channels_last else rest
        sizes = tuple(x.shape[axis] or 0 for axis in rest)
        per_step = x.time_axis is not None
        clock = tracer.clocks[x.clock] if per_step else None
        raw = tracer.add(DraftLayer(sizes or (1,), cell=RAW, name=naming.of_tensor(x.name), clock=clock))
        ids = np.add.outer(tracer.all_tags(clock), tracer.units(raw) << TAG_BITS)
        extents = [clock.steps if clock and axis == x.time_axis else tracer.batch for axis in leading]
        self.values[x.name] = Traced(ids.reshape((*extents, *sizes)).transpose(np.argsort(leading + rest)), x.dtype)
        return raw, TensorSpec(x.name, x.dtype.name, x.shape, (*leading, *rest), x.batch_axis is not None, per_step)

    def _visit(self, proto: onnx.NodeProto) -> bool:
        """False if the node is skipped, since an earlier refusal has left one of its inputs unknown."""
        operator = proto.op_type
        if proto.domain not in STANDARD_DOMAINS:
            raise Unsupported(f"it is of the domain {proto.domain!r}")
        inputs = [self.values.get(name) for name in proto.input]
        is_known = all(name in self.values for name in proto.input if name)
        is_constant = is_known and not any(isinstance(value, Traced) for value in inputs)
        may_fold = is_constant or (not is_known and operator in SHAPE_ARITHMETIC | ON_GRIDS)
        is_converted = operator in CONVERTERS or (operator in ON_SCORES and (not is_known or _has_scores(inputs)))
        if not is_converted and (not may_fold or operator.startswith(NEVER_FOLDED)):
            raise Unsupported("the language has nothing for this operator")
        if not is_known:
            return False
        node = OnnxNode(proto, self.opset, inputs, self.tracer, [self._derived.get(name) for name in proto.input])
        first_new = len(self.tracer.layers)
        if self._roller:
            self._roller.trace_starts(node)
        results: Sequence[OnnxValue]
        if not any(isinstance(value, Traced) for value in node.inputs) and operator != "Dropout":
            results, derived = folded(node)
        else:
            results = _convert(node)
            derived = [from_shape(node)] if operator in ("Shape", "Size") else []
            if operator == "CastLike" and not isinstance(inputs[0], Traced):
                derived = node.derived[:1]
        if self._roller and operator == "Concat":
            results = [self._roller.stacked(x) if isinstance(x, Traced) else x for x in results]
        if self.tracer.strategy is Strategy.SEQUENCES:
            results = [as_sequence(self.tracer, x) if type(x) is Traced else x for x in results]
        if node.unread:
            raise Unsupported(f"it has the attribute {node.unread[0]!r}")
        if spare := [name for name in proto.output[len(results) :] if name in self._live]:
            raise Unsupported(f"its output {spare[0]!r} is used")
        self.values.update((name, result) for name, result in zip(proto.output, results, strict=False) if name)
        self._derived.update((name, way) for name, way in zip(proto.output, derived, strict=False) if way)
        title = naming.of_node(proto.name, operator, proto.input[:2][::-1])
        for layer in self.tracer.layers[first_new:]:
            if layer.purpose in NAMED_AFTER_NODE:
                layer.name = title
            elif title and layer.purpose.startswith("first_"):
                layer.name = f"{title}_{layer.purpose}"
        return True

    def _recover(self, proto: onnx.NodeProto) -> None:
        """Error recovery: placeholders for a refused node's results, so that the nodes after it are judged too."""
        tracer = self.tracer
        given = {name: self.values[name] for name in proto.input if name in self.values}
        traced = [value for value in given.values() if isinstance(value, Traced)]
        if not traced or _has_scores(traced) or any(name not in given for name in proto.input if name):
            return
        for name, result in _inferred_types(proto, self.opset, given).items():
            shape = tuple(size.dim_value for size in result.tensor_type.shape.dim)
            if not (shape and all(shape) and result.tensor_type.elem_type):
                continue
            dtype = helper.tensor_dtype_to_np_dtype(result.tensor_type.elem_type)
            if alike := [x for x in traced if x.shape == shape]:
                self.values[name] = Traced(alike[0].ids, dtype)
            elif shape[0] == tracer.batch and not tracer.clocks:
                units = tracer.units(tracer.add(DraftLayer(shape[1:] or (1,), cell="input")))
                ids = np.add.outer(np.arange(tracer.batch), units << TAG_BITS)
                self.values[name] = Traced(ids.reshape(shape), dtype)

    def _output_edge(self, name: str) -> DraftEdge:
        """Adds an output layer for each layer that the tensor holds units of."""
        tracer = self.tracer
        x = self.values[name]
        if not isinstance(x, Traced) or not x.ids.size:
            raise Unsupported("it is empty, or does not depend on the data")
        if isinstance(x, Scores | BandedMask):
            raise Unsupported("it has a value for each pair of steps")
        if x.dtype.kind in "iu":
            raise Unsupported(f"it holds {x.dtype}, and layers hold floats")
        x = self._roller.final(x) if self._roller else x
        clock = tracer.clock_of(x.ids)
        if clock:
            clock.check_whole()
        batch, time = self._batch_and_time_axes(x, clock)
        leading = [axis for axis in (batch, time) if axis is not None]
        rest = [axis for axis in range(x.ndim) if axis not in leading]
        table = tracer.factor(x.ids, rest).table[0]
        # The axes go into the order of the units, so that a transposition needs no index.
        strides = [-abs(int(np.diff(table, axis=n).flat[0])) if size > 1 else 0 for n, size in enumerate(table.shape)]
        order = np.argsort(strides, kind="stable") if (np.diff(table.ravel()) < 0).any() else np.arange(table.ndim)
        table = table.transpose(order).ravel()
        if (table == ZERO).any():
            table = tracer.units(tracer.layer_of(table)).ravel()
        layers = list[DraftLayer]()
        index = np.empty_like(table)
        for source, mask in list(tracer.owners(table)):
            self._check_padding(source)
            index[mask] = table[mask] - source.offset + sum(layer.size for layer in layers)
            title = naming.of_tensor(name) if mask.all() else naming.of_packed_output(source)
            arrow = DraftArrow(tracer.resolved(source))
            layers.append(tracer.linear(source.shape, arrow, name=title or "y", is_output=True))
        shape = tuple(None if axis == time and clock and clock.is_free else size for axis, size in enumerate(x.shape))
        axes = (*leading, *(rest[n] for n in order))
        edge = TensorSpec(name, x.dtype.name, shape, axes, batch is not None, time is not None)
        return _indexed(edge, index, sum(layer.size for layer in layers)), layers

    def _batch_and_time_axes(self, x: Traced, clock: DraftClock | None) -> tuple[int | None, int | None]:
        tracer = self.tracer
        steps, rows = tracer.steps_and_rows(x.ids)
        fitting = (n for n in range(x.ndim if tracer.batch > 1 else min(x.ndim, 1)) if x.shape[n] == tracer.batch)
        batch = next((n for n in fitting if (np.moveaxis(rows, n, -1) == range(tracer.batch)).all()), None)
        time = next((n for n in range(x.ndim) if np.diff(steps, axis=n).any()), None)
        others = tuple(n for n in range(x.ndim) if n != time)
        in_order = time is not None and np.array_equal(steps.max(others) * tracer.batch, tracer.all_tags(clock)[0])
        if (batch is None and tracer.batch > 1) or (steps.any() and not in_order):
            raise Unsupported("the batch, or time, is not an axis of its own there")
        return batch, time

    def _check_padding(self, source: DraftLayer) -> None:
        """ONNX masks padded steps in a recurrent node alone, and a spec masks them everywhere."""
        if any(self.tracer.lengths):
            if len(self.tracer.lengths) > 1:
                raise Unsupported("its recurrent nodes do not all take the same lengths")
            if self.tracer.ends_time or (source.clock and not source.loops):
                raise Unsupported("it depends on what other nodes make of the steps past a sequence's length")

    def _input_edges(self, raws: Mapping[DraftLayer, TensorSpec], layers: Sequence[DraftLayer]) -> Iterator[DraftEdge]:
        slices = self.tracer.input_slices
        for raw, edge in raws.items():
            own = [layer for layer in layers if layer in slices and slices[layer][0] is raw]
            index = np.concatenate([slices[layer][1] for layer in own]) if own else np.arange(raw.size)
            for layer in own:
                layer.arguments = raw.clock.arguments if raw.clock else []
            yield _indexed(replace(edge, gives_lengths=raw in self.tracer.lengths), index, raw.size), own


def _reads(proto: onnx.NodeProto) -> Iterator[str]:
    """Its inputs, and all that its subgraphs read."""
    yield from filter(None, proto.input)
    for graph in (attribute.g for attribute in proto.attribute):
        yield from (value.name for value in graph.output)
        yield from (name for node in graph.node for name in _reads(node))


def _has_scores(values: Sequence[OnnxValue | None]) -> bool:
    return any(isinstance(value, Scores) for value in values)


def _convert(node: OnnxNode) -> Sequence[OnnxValue]:
    try:
        results = convert_with_scores(node) if _has_scores(node.inputs) else convert_with_masks(node)
        results = CONVERTERS[node.operator](node) if results is None else results
    except (ValueError, IndexError, ZeroDivisionError) as error:  # of NumPy
        raise Unsupported(f"its shapes do not fit: {error}") from None
    except ZooError as error:
        raise Unsupported(error.message) from None
    return results if isinstance(results, Sequence) else [results]


def _inferred_types(proto: onnx.NodeProto, opset: int, given: Mapping[str, OnnxValue]) -> dict[str, onnx.TypeProto]:
    element_of = helper.np_dtype_to_tensor_dtype
    types = {key: helper.make_tensor_type_proto(element_of(x.dtype), x.shape) for key, x in given.items()}
    constants = {key: onnx.numpy_helper.from_array(x, key) for key, x in given.items() if not isinstance(x, Traced)}
    try:
        schema = onnx.defs.get_schema(proto.op_type, opset, proto.domain)
        return onnx.shape_inference.infer_node_outputs(schema, proto, types, constants)
    except (onnx.defs.SchemaError, onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        return {}


def _indexed(edge: TensorSpec, index: Array, size: int) -> TensorSpec:
    """The edge with a free batch size, and with the index unless that changes nothing."""
    shape = tuple(None if edge.has_batch and axis == edge.axes[0] else n for axis, n in enumerate(edge.shape))
    return replace(edge, shape=shape, index=None if np.array_equal(index, np.arange(size)) else tuple(index.tolist()))
