"""Takes a graph through its nodes, at one batch size and length, to the layers and edges that it stands for."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import onnx

from nndsl.errors import ZooError
from nndsl.onnx.importing import dense, elementwise, movement, naming, norms, recurrent, spatial  # noqa: F401
from nndsl.onnx.importing.merging import merged
from nndsl.onnx.importing.net import Arrow, Layer, Refusal
from nndsl.onnx.importing.node import TRANSLATIONS, Node, Value
from nndsl.onnx.importing.roles import Input, Role
from nndsl.onnx.importing.stand_ins import stand_ins
from nndsl.onnx.importing.tracing import RAW, ZERO, Tracer, View
from nndsl.runtime.inputs.edges import TensorSpec

SHAPE_ARITHMETIC = {"Add", "Sub", "Mul", "Div", "ReduceProd", "Cast", "CastLike", "Floor", "Equal", "Where", "Range"}
SHAPE_ARITHMETIC |= {"Gather", "Slice", "Split", "Concat", "Squeeze", "Unsqueeze", "Reshape", "Transpose", "Identity"}
SHAPE_ARITHMETIC |= {"ConstantOfShape", "Expand", "Tile", "Shape", "Size"}
"""What may be worked out from a free size. `Min`, say, could do the same at both trial sizes, and not at a third."""
NOT_CONSTANT = ("Random", "Bernoulli", "Multinomial", "Dropout", "If", "Loop", "Scan", "Sequence", "Optional")
NAMED_PURPOSES = ("dense", "conv", "deconv", "embedding", "norm", "pool", "lstm", "gru", "rnn")

Ends = list[tuple[TensorSpec, Sequence[Layer]]]


@dataclass
class Walk:
    """`free` is whether the batch and time are free. `refusals` has a line for each node that cannot be expressed."""

    model: onnx.ModelProto
    opset: int
    tracer: Tracer
    free: tuple[bool, bool]
    values: dict[str, Value]
    refusals: list[str] = field(default_factory=list)
    reached: int = 0

    def __post_init__(self) -> None:
        self._from_shape: set[str] = set()
        self._raws: dict[Layer, TensorSpec] = {}

    def run(self, inputs: Sequence[Input], roles: Sequence[Role]) -> tuple[list[Layer], Ends, Ends]:
        """The layers, and the edges of the inputs and the outputs, each with its layers."""
        for x, role in zip(inputs, roles, strict=True):
            self._begin(x, role)
        needed = _needed(self.model.graph)
        for number, proto in enumerate(self.model.graph.node):
            if needed & set(proto.output):
                try:
                    self._translate(proto, needed)
                except Refusal as refusal:
                    self.refusals.append(f"{proto.op_type} {_called(proto, number)}: {refusal}")
                    self.values |= stand_ins(proto, self.opset, self.values, self.tracer)
        outputs: Ends = []
        for value in self.model.graph.output if not self.refusals else ():
            try:
                outputs.append(self._end(value.name))
            except Refusal as refusal:
                self.refusals.append(f"the output {value.name!r}: {refusal}")
        layers = merged(self.tracer.layers)
        return layers, list(self._input_edges(layers)), outputs

    def _begin(self, x: Input, role: Role) -> None:
        tracer = self.tracer
        rest = [axis for axis in range(len(x.shape)) if axis not in role]
        rest = rest[-1:] + rest[:-1] if x.channels_last else rest
        sizes = tuple(x.shape[axis] or 0 for axis in rest)
        raw = tracer.add(Layer(sizes or (1,), cell=RAW, name=naming.of_tensor(x.name), timed=role.time is not None))
        steps = np.arange(1, tracer.steps + 1) if raw.timed else np.zeros(1, int)
        codes = np.add.outer(np.arange(tracer.batch), steps * tracer.batch)
        ids = np.add.outer(codes, tracer.units(raw) << tracer.bits)
        leading = [size for size, axis in zip(codes.shape, role, strict=True) if axis is not None]
        axes = (*(axis for axis in role if axis is not None), *rest)
        self.values[x.name] = View(ids.reshape((*leading, *sizes)).transpose(np.argsort(axes)), x.dtype)
        self._raws[raw] = TensorSpec(x.name, x.dtype.name, x.shape, axes, role.batch is not None, role.time is not None)

    def _translate(self, proto: onnx.NodeProto, needed: set[str]) -> None:
        is_standard = proto.domain in ("", "ai.onnx")
        translation = TRANSLATIONS.get(proto.op_type) if is_standard else None
        inputs = [self.values.get(name) for name in proto.input]
        is_known = all(name in self.values for name in proto.input if name)
        is_constant = is_known and not any(isinstance(value, View) for value in inputs)
        if not is_standard:
            raise Refusal(f"it is of the domain {proto.domain!r}")
        may_fold = is_constant or (not is_known and proto.op_type in SHAPE_ARITHMETIC)
        if not translation and (not may_fold or proto.op_type.startswith(NOT_CONSTANT)):
            raise Refusal("the language has nothing for this operator")
        if not is_known:  # an earlier node was refused
            return
        from_shape = [name in self._from_shape for name in proto.input]
        node, before = Node(proto, self.opset, inputs, self.tracer, from_shape, self.free), len(self.tracer.layers)
        if is_constant and proto.op_type != "Dropout":
            if any(from_shape) and any(self.free) and proto.op_type not in SHAPE_ARITHMETIC:
                raise Refusal("it depends on the batch size or the length")
            found: Value | Sequence[Value] = node.evaluated([np.asarray(x) for x in inputs])
        else:
            assert translation
            try:
                found = translation(node)
            except (ValueError, IndexError, ZeroDivisionError) as error:  # of NumPy
                raise Refusal(f"its shapes do not fit: {error}") from None
            except ZooError as error:
                raise Refusal(error.message) from None
        results = list(found) if isinstance(found, Sequence) else [found]
        if node.unread:
            raise Refusal(f"it has the attribute {next(iter(node.unread))!r}")
        if spare := [name for name in proto.output[len(results) :] if name in needed]:
            raise Refusal(f"its output {spare[0]!r} is used")
        self.values.update((name, result) for name, result in zip(proto.output, results, strict=False) if name)
        if proto.op_type in ("Shape", "Size") or (is_constant and any(from_shape)):
            self._from_shape.update(proto.output)
        self.reached += 1
        for layer in self.tracer.layers[before:]:
            title = naming.of_node(proto.name, proto.op_type, proto.input[:2][::-1])
            if layer.purpose in NAMED_PURPOSES:
                layer.name = title
            elif title and layer.purpose.startswith("first_"):
                layer.name = f"{title}_{layer.purpose}"

    def _end(self, name: str) -> tuple[TensorSpec, Sequence[Layer]]:
        tracer, view = self.tracer, self.values[name]
        if not isinstance(view, View) or not view.ids.size:
            raise Refusal("it is empty, or does not depend on the data")
        if view.dtype.kind in "iu":
            raise Refusal(f"it holds {view.dtype}, and layers hold floats")
        steps, rows = np.divmod(tracer.codes(view.ids), tracer.batch)
        batch = _axis_of(rows, range(tracer.batch)) if tracer.batch > 1 else 0 if view.shape[:1] == (1,) else None
        timed = bool(steps.any())
        time = next((n for n in range(view.ndim) if np.diff(steps, axis=n).any()), None)
        if timed:
            others = tuple(n for n in range(view.ndim) if n != time)
            in_order = time is not None and steps.max(others).tolist() == list(range(1, tracer.steps + 1))
        if (batch is None and tracer.batch > 1) or (timed and not in_order):
            raise Refusal("the batch, or time, is not an axis of its own there")
        leading = [axis for axis in (batch, time) if axis is not None]
        rest = [axis for axis in range(view.ndim) if axis not in leading]
        table = tracer.rows(view.ids, rest).table[0]
        # In the order of the units, so that a transposition needs no index.
        strides = [-abs(int(np.diff(table, axis=n).flat[0])) if size > 1 else 0 for n, size in enumerate(table.shape)]
        order = np.argsort(strides, kind="stable") if (np.diff(table.ravel()) < 0).any() else np.arange(table.ndim)
        table, rest = table.transpose(order).ravel(), [rest[n] for n in order]
        if (table == ZERO).any():
            table = tracer.units(tracer.layer_of(table)).ravel()
        layers, index, owners = list[Layer](), np.empty_like(table), list(tracer.owners(table))
        for source, mask in owners:
            self._check_padding(source)
            index[mask] = table[mask] - source.offset + sum(layer.size for layer in layers)
            title = naming.of_tensor(name) if len(owners) == 1 else _title_of_part(source)
            arrow = Arrow(tracer.real(source))
            layers.append(tracer.sum(source.shape, [arrow], name=title or "y", is_output=True))
        shape = tuple(None if axis == time and self.free[1] else size for axis, size in enumerate(view.shape))
        edge = TensorSpec(name, view.dtype.name, shape, (*leading, *rest), batch is not None, timed)
        return _indexed(edge, index, sum(layer.size for layer in layers)), layers

    def _check_padding(self, source: Layer) -> None:
        """ONNX masks padded steps in a recurrent node alone, and a spec masks them everywhere."""
        tracer = self.tracer
        if any(tracer.lengths):
            if len(tracer.lengths) > 1:
                raise Refusal("its recurrent nodes do not all take the same lengths")
            if tracer.ends_time or (source.timed and not source.loops):
                raise Refusal("it depends on what other nodes make of the steps past a sequence's length")

    def _input_edges(self, layers: Sequence[Layer]) -> Iterator[tuple[TensorSpec, Sequence[Layer]]]:
        taken = self.tracer.taken
        for raw, edge in self._raws.items():
            own = [layer for layer in layers if layer in taken and taken[layer][0] is raw]
            index = np.concatenate([taken[layer][1] for layer in own]) if own else np.arange(raw.size)
            yield _indexed(replace(edge, gives_lengths=raw in self.tracer.lengths), index, raw.size), own


def _indexed(edge: TensorSpec, index: np.ndarray, size: int) -> TensorSpec:
    shape = tuple(None if edge.has_batch and axis == edge.axes[0] else n for axis, n in enumerate(edge.shape))
    return replace(edge, shape=shape, index=None if np.array_equal(index, np.arange(size)) else tuple(index.tolist()))


def _title_of_part(source: Layer) -> str:
    """Of one of several layers that an output packs together."""
    if source.purpose not in ("final", "first", "memory"):
        return f"{naming.wish(source)}_out"
    arrow = next(source.arrows)
    return f"{naming.wish(arrow.source)}_{'memory' if arrow.value != 'out' else 'state'}"


def _axis_of(values: np.ndarray, wanted: range) -> int | None:
    fitting = (n for n, size in enumerate(values.shape) if size == len(wanted))
    return next((n for n in fitting if (np.moveaxis(values, n, -1) == wanted).all()), None)


def _needed(graph: onnx.GraphProto) -> set[str]:
    needed = {value.name for value in graph.output}
    for node in reversed(graph.node):
        if needed & set(node.output):
            needed.update(filter(None, node.input))
    return needed


def _called(proto: onnx.NodeProto, number: int) -> str:
    return repr(proto.name) if proto.name else f"number {number} (which gives {proto.output[0]!r})"
