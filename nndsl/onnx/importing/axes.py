"""Guesses which axis of each input is the batch, and which is time. ONNX does not say, so the importer tries each."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx

from nndsl.errors import ZooError, unknown
from nndsl.onnx.importing.elementwise import FORMULAS
from nndsl.onnx.importing.recurrent import GATES

MOST_ASSIGNMENTS = 64


@dataclass(frozen=True)
class OnnxInput:
    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | None, ...]  # None is a free size
    is_sequence: bool  # it reaches the sequence input of a recurrent node
    channels_last: bool  # the graph begins by moving its last axis to the channels
    prefers_time: bool  # it reaches attention, or is the tokens of an embedding
    size_names: tuple[str, ...]  # what the file calls its free sizes
    batch_axis: int | None = None
    time_axis: int | None = None
    clock: int = 0  # inputs that have the same one have the same length

    @property
    def extents(self) -> list[int | None]:
        """The batch size and the number of steps."""
        return [1 if axis is None else self.shape[axis] for axis in (self.batch_axis, self.time_axis)]


def inputs_of(graph: onnx.GraphProto, shapes: Mapping[str, Sequence[int]]) -> list[OnnxInput]:
    """The graph's inputs, with no axes assigned. `shapes` fixes the last sizes of some."""
    constants = {tensor.name for tensor in graph.initializer}
    given = [value for value in graph.input if value.name not in constants]
    for name in shapes.keys() - {value.name for value in given}:
        raise unknown("input", name, [value.name for value in given])
    if not given:
        raise ZooError("it has no input")
    sequences = {node.input[0] for node in graph.node if node.op_type in GATES}
    transposed = {node.input[0] for node in graph.node if _moves_last_to_channels(node)}
    attended = {name for node in products_of(graph) for name in node.input}
    embedded = {node.input[1] for node in graph.node if node.op_type == "Gather"}
    for node in reversed(graph.node):
        if sequences & set(node.output) and node.op_type != "Shape":
            sequences.update(node.input[: 1 if node.op_type in GATES else None])
        if transposed & set(node.output) and node.op_type in (*FORMULAS, "Cast", "Pad"):
            transposed.update(node.input)
        if attended & set(node.output) and node.op_type != "Shape":
            attended.update(node.input)
        if embedded & set(node.output) and node.op_type == "Cast":
            embedded.update(node.input)
    hints = sequences, transposed, attended | embedded
    return [_input(x, shapes.get(x.name), *(x.name in names for names in hints)) for x in given]


def products_of(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """The nodes that multiply two matrices which both depend on the data, as attention does."""
    computed = {value.name for value in graph.input} - {tensor.name for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type != "Shape" and not computed.isdisjoint(node.input):
            computed.update(node.output)
    products = (node for node in graph.node if node.op_type in ("MatMul", "Einsum", "Attention"))
    return [node for node in products if computed.issuperset(node.input[:2])]


def _moves_last_to_channels(node: onnx.NodeProto) -> bool:
    orders = [list(item.ints) for item in node.attribute if item.name == "perm"]
    return any(len(order) > 2 and order == [0, len(order) - 1, *range(1, len(order) - 1)] for order in orders)


def _input(
    value: onnx.ValueInfoProto, sizes: Sequence[int] | None, sequence: bool, channels_last: bool, prefers_time: bool
) -> OnnxInput:
    tensor = value.type.tensor_type
    known = tensor.elem_type in onnx.helper.get_all_tensor_dtypes()
    dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type) if known else object)
    if not tensor.HasField("shape") or dtype.kind not in "biuf" or dtype.isbuiltin != 1:
        raise ZooError(f"its input {value.name!r} is not a tensor of numbers with a known rank")
    shape = [dimension.dim_value if dimension.dim_value > 0 else None for dimension in tensor.shape.dim]
    if sizes is not None:
        kept = len(shape) - len(sizes)
        if kept < 0 or any(size not in (None, new) for size, new in zip(shape[kept:], sizes, strict=True)):
            raise ZooError(f"its input {value.name!r} is {shape_text(shape)}, which does not end in {list(sizes)}")
        shape[kept:] = sizes
    names = tuple(dimension.dim_param for dimension in tensor.shape.dim)
    return OnnxInput(value.name, dtype, tuple(shape), sequence, channels_last, prefers_time and len(shape) < 4, names)


def shape_text(shape: Sequence[int | None]) -> str:
    return f"[{', '.join(str(size or '?') for size in shape)}]"


def assignments(inputs: Sequence[OnnxInput], may_cross: bool) -> Iterator[Sequence[OnnxInput]]:
    """The inputs with their axes and clocks: likeliest first. Only a graph that `may_cross` them has several clocks."""
    main = max(inputs, key=lambda x: (x.is_sequence, x.shape.count(None), x.prefers_time))
    for leader in _candidates(main):
        choices = [[leader] if x is main else _followers(x, leader, may_cross) for x in inputs]
        for assigned in itertools.islice(itertools.product(*choices), MOST_ASSIGNMENTS // 4):
            lengths = [_length_of(x) for x in assigned]
            clocks = list(dict.fromkeys(filter(None, [_length_of(leader), *lengths])))
            if may_cross and len(clocks) > 1:
                yield [replace(x, clock=clocks.index(n or clocks[0])) for x, n in zip(assigned, lengths, strict=True)]
            if all(x.time_axis is None or x.extents[1] == leader.extents[1] for x in assigned):
                yield assigned


def _length_of(x: OnnxInput) -> int | str | None:
    """Its number of steps, or the name of that."""
    return None if x.time_axis is None else x.shape[x.time_axis] or x.size_names[x.time_axis] or x.name


def _candidates(x: OnnxInput) -> list[OnnxInput]:
    """Each free size must be the batch or time. Time of one step needs no axis, nor a batch of one but in front."""
    rank = len(x.shape)
    timed = [(0, 1), (1, 0), *((0, axis) for axis in range(2, rank)), (None, 0), (None, 1)]
    plain = [(0, None), (None, None)][:: -1 if rank == 1 else 1]
    pairs = [*timed, *plain, (1, None)] if x.is_sequence else [plain[0], (1, None), *timed[:2], plain[1], (2, None)]
    if x.prefers_time and not x.is_sequence:
        pairs = [*timed[:2], *[(None, 0)] * (rank == 3 and x.shape[1] == 1), *pairs]
    pairs = list(dict.fromkeys([*pairs, (0, 2)]))  # the last is a convolution's layout
    return [
        replace(x, batch_axis=batch, time_axis=time)
        for batch, time in pairs
        if all(axis is None or axis < rank for axis in (batch, time))
        and all(size or axis in (batch, time) for axis, size in enumerate(x.shape))
        and (time is None or x.shape[time] != 1)
        and (not batch or x.shape[batch] != 1)
        and (batch is not None or x.shape[:1] != (1,))
    ]


def _followers(x: OnnxInput, leader: OnnxInput, may_cross: bool) -> list[OnnxInput]:
    """The candidates that go with the leader's axes. Those whose batch has the same name come first."""
    found = [c for c in _candidates(x) if c.extents[0] == leader.extents[0]]
    may_differ = may_cross and leader.time_axis is not None
    found = [c for c in found if may_differ or c.time_axis is None or c.extents[1] == leader.extents[1]]
    return sorted(found, key=lambda c: _batch_name(c) != _batch_name(leader))


def _batch_name(x: OnnxInput) -> str | None:
    return None if x.batch_axis is None else x.size_names[x.batch_axis]
