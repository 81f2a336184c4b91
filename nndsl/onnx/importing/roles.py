"""ONNX does not say which axis of an input is the batch, or time. These are the readings to try, likeliest first."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import onnx

from nndsl.errors import ZooError, unknown
from nndsl.onnx.importing.elementwise import FORMULAS
from nndsl.onnx.importing.recurrent import GATES

MOST_READINGS = 64


@dataclass(frozen=True)
class Input:
    """A free size is None. `steps` is whether it reaches the sequence input of a recurrent node."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | None, ...]
    steps: bool
    channels_last: bool


class Role(NamedTuple):
    batch: int | None
    time: int | None


def inputs_of(graph: onnx.GraphProto, shapes: Mapping[str, Sequence[int]]) -> list[Input]:
    constants = {tensor.name for tensor in graph.initializer}
    given = [value for value in graph.input if value.name not in constants]
    for name in shapes.keys() - {value.name for value in given}:
        raise unknown("input", name, [value.name for value in given])
    stepped = {node.input[0] for node in graph.node if node.op_type in GATES}
    turned = {node.input[0] for node in graph.node if _moves_last_to_channels(node)}
    for node in reversed(graph.node):
        if stepped & set(node.output) and node.op_type != "Shape":
            stepped.update(node.input[: 1 if node.op_type in GATES else None])
        if turned & set(node.output) and node.op_type in (*FORMULAS, "Cast", "Pad"):
            turned.update(node.input)
    if not given:
        raise ZooError("it has no input")
    return [_input(value, shapes.get(value.name), value.name in stepped, value.name in turned) for value in given]


def _moves_last_to_channels(node: onnx.NodeProto) -> bool:
    orders = [list(item.ints) for item in node.attribute if item.name == "perm"]
    return any(len(order) > 2 and order == [0, len(order) - 1, *range(1, len(order) - 1)] for order in orders)


def _input(value: onnx.ValueInfoProto, sizes: Sequence[int] | None, steps: bool, channels_last: bool) -> Input:
    tensor = value.type.tensor_type
    known = tensor.elem_type in onnx.helper.get_all_tensor_dtypes()
    dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type) if known else object)
    if not tensor.HasField("shape") or dtype.kind not in "biuf" or not dtype.isbuiltin == 1:
        raise ZooError(f"its input {value.name!r} is not a tensor of numbers with a known rank")
    shape = [dimension.dim_value if dimension.dim_value > 0 else None for dimension in tensor.shape.dim]
    if sizes is not None:
        kept = len(shape) - len(sizes)
        if kept < 0 or any(size not in (None, new) for size, new in zip(shape[kept:], sizes, strict=True)):
            raise ZooError(f"its input {value.name!r} is {shown(shape)}, which does not end in {list(sizes)}")
        shape[kept:] = sizes
    return Input(value.name, dtype, tuple(shape), steps, channels_last)


def shown(shape: Sequence[int | None]) -> str:
    return f"[{', '.join(str(size or '?') for size in shape)}]"


def readings(inputs: Sequence[Input]) -> Iterator[tuple[int | None, int | None, list[Role]]]:
    """The batch size and the number of steps, each None if free, and a role for each input."""

    def found() -> Iterator[tuple[int | None, int | None, list[Role]]]:
        main = max(inputs, key=lambda x: (x.steps, x.shape.count(None)))
        for role in _roles(main):
            sizes = [1 if axis is None else main.shape[axis] for axis in role]
            choices = [[role] if x is main else [r for r in _roles(x) if _agrees(x, r, sizes)] for x in inputs]
            for roles in itertools.islice(itertools.product(*choices), MOST_READINGS // 4):
                yield sizes[0], sizes[1], list(roles)

    return itertools.islice(found(), MOST_READINGS)


def _roles(x: Input) -> list[Role]:
    """Each free size must be the batch or time. Time of one step needs no axis, nor a batch of one but in front."""
    rank = len(x.shape)
    timed = [Role(0, 1), Role(1, 0), *(Role(0, axis) for axis in range(2, rank)), Role(None, 0), Role(None, 1)]
    plain = [Role(0, None), Role(None, None)][:: -1 if rank == 1 else 1]
    roles = (
        [*timed, *plain, Role(1, None)] if x.steps else [plain[0], Role(1, None), *timed[:2], plain[1], Role(2, None)]
    )
    return [
        role
        for role in roles
        if all(axis is None or axis < rank for axis in role)
        and all(size or axis in role for axis, size in enumerate(x.shape))
        and (role.time is None or x.shape[role.time] != 1)
        and (not role.batch or x.shape[role.batch] != 1)
        and (role.batch is not None or x.shape[:1] != (1,))
    ]


def _agrees(x: Input, role: Role, sizes: Sequence[int | None]) -> bool:
    batch = 1 if role.batch is None else x.shape[role.batch]
    return batch == sizes[0] and (role.time is None or x.shape[role.time] == sizes[1])
