"""Builds an ONNX graph and writes its file.

Equal nodes and constants are made once (hash consing), and dead code is not written. A translation may therefore emit
nodes freely, even those that a fused operator replaces later.
"""

from __future__ import annotations

import copy
import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from nndsl.files import PathLike, atomic_writer, check_writable, write_atomically
from nndsl.tensor.program import Array

OPSET = 20
IR_VERSION = 9
LARGEST_WEIGHTS = 2_000_000_000  # bytes; a protobuf message ends at 2 GiB, so more go into a file of their own
PAGE = 4096  # runtimes map external data into memory, which takes offsets of whole pages
END = 2**63 - 1  # the bound of a `Slice` that means "to the end"
FLOAT = TensorProto.FLOAT
INT64 = TensorProto.INT64

Dims = tuple[int | None, ...]
NodeInput = str | float | Sequence[int] | Array  # the name of a tensor, or a constant


class OnnxTensor(NamedTuple):
    """It has `lead` axes of batch and time, the channels, and then the spatial `dims`, where None is a free size."""

    name: str
    lead: int
    dims: Dims = ()

    @property
    def rank(self) -> int:
        """The number of axes after the leading ones."""
        return 1 + len(self.dims)

    def named(self, name: str) -> OnnxTensor:
        return self._replace(name=name)


class GraphBuilder:
    """`build("Add", x, 1.0)` emits a node and gives the name of its output, which begins with the `scope`."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self.scope = "edge"
        self.taken = set(reserved)
        self.producers: dict[str, onnx.NodeProto] = {}
        self._emitted: dict[tuple[str, tuple[str, ...], str], str] = {}
        self._counts = Counter[str]()
        self._constants: dict[str, Array] = {}
        self._by_content: dict[tuple[object, ...], str] = {}
        self._captured: dict[str, list[str]] = {}

    def subgraph(self) -> GraphBuilder:
        """For the body of a loop, which has its own nodes but shares names and constants."""
        body = copy.copy(self)
        body.producers = {}
        body._emitted = {}
        return body

    def __call__(self, operator: str, *operands: NodeInput, **attributes: Any) -> str:
        inputs = self.names(*operands)
        key = operator, inputs, repr(attributes)
        if key not in self._emitted:
            self._emitted[key] = self.local(operator)
            self.add(operator, inputs, [self._emitted[key]], **attributes)
        return self._emitted[key]

    def names(self, *operands: NodeInput) -> tuple[str, ...]:
        return tuple(x if isinstance(x, str) else self.constant(x) for x in operands)

    def add(self, operator: str, inputs: Sequence[str], outputs: Sequence[str], **attributes: Any) -> None:
        """A node whose outputs have these names. The attribute `captured` lists what its body reads from this graph."""
        self._captured[outputs[0]] = attributes.pop("captured", [])
        self.producers |= dict.fromkeys(outputs, helper.make_node(operator, inputs, outputs, outputs[0], **attributes))

    def constant(self, values: Any, dtype: Any = None) -> str:
        """In float32 or int64, unless a `dtype` is given."""
        array = np.asarray(values)
        array = np.asarray(array, dtype or (np.float32 if array.dtype.kind == "f" else np.int64), "C")
        key = array.dtype.str, array.shape, hashlib.sha256(array.data).digest()
        if key not in self._by_content:
            self._by_content[key] = self.local("constant")
            self._constants[self._by_content[key]] = array
        return self._by_content[key]

    def fresh(self, wanted: str) -> str:
        name = wanted
        while name in self.taken:
            self._counts[wanted] += 1
            name = f"{wanted}_{self._counts[wanted]}"
        self.taken.add(name)
        return name

    def local(self, wanted: str) -> str:
        return self.fresh(f"{self.scope}/{wanted}")

    def widened(self, tensor: str, axes: int) -> str:
        """With so many more axes of size 1 at its end."""
        return self("Unsqueeze", tensor, list(range(-axes, 0))) if axes else tensor

    def padded(self, x: OnnxTensor, axis: int, before: int, after: int, fill: float = 0.0) -> str:
        """Lists the pads of all axes, since ONNX Runtime's transpose optimizer misreads a `Pad` that has `axes`."""
        pads = np.zeros((2, x.lead + x.rank), int)
        pads[:, axis] = before, after
        return self("Pad", x.name, pads.ravel(), fill)

    def transposed(self, tensor: str, order: Sequence[int]) -> str:
        """A transpose of a transpose is one node, or none."""
        if (node := self.producers.get(tensor)) and node.op_type == "Transpose":
            tensor = node.input[0]
            order = [node.attribute[0].ints[axis] for axis in order]
        return tensor if list(order) == sorted(order) else self("Transpose", tensor, perm=list(order))

    def channels_last(self, x: OnnxTensor) -> str:
        return self.transposed(x.name, [*range(x.lead), *range(x.lead + 1, x.lead + x.rank), x.lead])

    def channels_first(self, tensor: str, lead: int, dims: Dims) -> OnnxTensor:
        """The inverse of `channels_last`."""
        last = lead + len(dims)
        return OnnxTensor(self.transposed(tensor, [*range(lead), last, *range(lead, last)]), lead, dims)

    def flattened(self, x: OnnxTensor) -> OnnxTensor:
        """With all its units as channels."""
        if not x.dims:
            return x
        name = self("Flatten", x.name) if x.lead == 1 else self("Reshape", x.name, [*[0] * x.lead, -1])
        return OnnxTensor(name, x.lead)

    def needed(self, outputs: Sequence[str]) -> tuple[list[onnx.NodeProto], list[str]]:
        """The nodes that the outputs need, each after its inputs, and the names that those read from elsewhere."""
        nodes = []
        foreign = dict[str, None]()
        seen = set[str]()
        stack: list[str | onnx.NodeProto] = list(reversed(outputs))
        while stack:
            item = stack.pop()
            if not isinstance(item, str):
                nodes.append(item)
            elif (node := self.producers.get(item)) is None:
                foreign[item] = None
            elif node.name not in seen:
                seen.add(node.name)
                stack += [node, *reversed([*node.input, *self._captured[node.name]])]
        return nodes, list(foreign)

    def save(self, path: PathLike, graph: onnx.GraphProto, metadata: Mapping[str, str]) -> None:
        """Writes `graph`, which declares the inputs and outputs, with the nodes and constants that it needs."""
        nodes, foreign = self.needed([output.name for output in graph.output])
        constants = {name: self._constants[name] for name in foreign if name in self._constants}
        is_large = sum(array.nbytes for array in constants.values()) > LARGEST_WEIGHTS
        external = {name: array for name, array in constants.items() if is_large and array.nbytes >= PAGE}
        graph.node.extend(nodes)
        graph.initializer.extend(numpy_helper.from_array(x, key) for key, x in constants.items() if key not in external)
        graph.initializer.extend(_write_external_data(path, external) if external else [])
        opsets = [helper.make_opsetid("", OPSET)]
        file = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="nndsl")
        helper.set_model_props(file, dict(metadata))
        write_atomically(path, file.SerializeToString(deterministic=True))


def _write_external_data(path: PathLike, arrays: Mapping[str, Array]) -> list[TensorProto]:
    """Writes the arrays to `PATH.data`, and gives the tensors that point there."""
    check_writable(path)
    beside = Path(f"{os.fspath(path)}.data")
    tensors = []
    with atomic_writer(beside) as file:
        for name, array in arrays.items():
            file.write(bytes(-file.tell() % PAGE))
            tensor = TensorProto(name=name, dims=array.shape, data_location=TensorProto.EXTERNAL)
            tensor.data_type = helper.np_dtype_to_tensor_dtype(array.dtype)
            for key, value in {"location": beside.name, "offset": file.tell(), "length": array.nbytes}.items():
                tensor.external_data.add(key=key, value=str(value))
            file.write(array.astype(array.dtype.newbyteorder("<"), copy=False).data)
            tensors.append(tensor)
    return tensors
