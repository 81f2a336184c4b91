"""Reads an ONNX file and its external data.

`onnx.load` would refuse data behind a link, as in a model hub's cache, and would put all the weights into one protobuf
message, which cannot be checked past 2 GiB. So external weights stay out of the message, and are read one at a time.
"""

import os
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from onnx.external_data_helper import ExternalDataInfo, uses_external_data

from nndsl.errors import ZooError
from nndsl.files import PathLike, file_errors
from nndsl.memory import check_memory
from nndsl.tensor.program import Array

HELD_ELSEWHERE = "#"  # ONNX's checker looks for no file whose location starts with this; see `onnx.model_container`


def read_model(path: PathLike) -> onnx.ModelProto:
    """The checked model, with its functions inlined. `array_of` gives the values of an initializer."""
    try:
        with file_errors("read", path):
            if (size := Path(path).stat().st_size) > onnx.checker.MAXIMUM_PROTOBUF:
                hint = "save its weights beside it: `onnx.save(model, path, save_as_external_data=True)`"
                raise ZooError(f"{path} has {size:,} bytes, and a valid ONNX file has under 2 GiB", hint=hint)
            model = onnx.load(path, "protobuf", load_external_data=False)
        for tensor in filter(uses_external_data, _tensors(model)):
            for entry in tensor.external_data:
                if entry.key == "location":
                    _check_location(path, entry.value)
                    entry.value = HELD_ELSEWHERE + entry.value
            ExternalDataInfo(tensor)  # raises ValueError for a bad offset or length
        onnx.checker.check_model(model)
    except (DecodeError, onnx.checker.ValidationError, ValueError) as error:
        raise ZooError(f"{path} is not a valid ONNX file: {str(error).strip().splitlines()[0]}") from None
    model = onnx.inliner.inline_local_functions(model) if model.functions else model
    for attribute in (attribute for node in model.graph.node for attribute in node.attribute):
        if uses_external_data(attribute.t):
            attribute.t.CopyFrom(_loaded(attribute.t, Path(path).parent))
    return model


def array_of(tensor: onnx.TensorProto, folder: Path) -> Array:
    try:
        return onnx.numpy_helper.to_array(_loaded(tensor, folder) if uses_external_data(tensor) else tensor)
    except ValueError:  # the checker lets too many values pass
        raise ZooError(f"its constant {tensor.name!r} does not hold the values of its shape and type") from None


def _tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    graphs = [model.graph]
    nodes = [node for function in model.functions for node in function.node]
    while graphs or nodes:
        if graphs:
            graph = graphs.pop()
            nodes += graph.node
            yield from graph.initializer
            continue
        for attribute in nodes.pop().attribute:
            graphs += [attribute.g] if attribute.HasField("g") else attribute.graphs
            yield from [attribute.t] if attribute.HasField("t") else attribute.tensors


def _check_location(path: PathLike, location: str) -> None:
    """A model may only name files in its own folder. Links that the user has there are followed."""
    named = PureWindowsPath(location)  # which knows both kinds of separator, and drives
    if named.anchor or ".." in named.parts:
        raise ZooError(f"{path} names the external data {location!r}, which is outside its folder")


def _loaded(tensor: onnx.TensorProto, folder: Path) -> onnx.TensorProto:
    place = ExternalDataInfo(tensor)
    path = folder / place.location.removeprefix(HELD_ELSEWHERE)
    start = place.offset or 0
    with file_errors("read", path):
        if path.exists() and not path.is_file():  # a pipe would block, and a device has no end
            raise ZooError(f"the external data {path} is not a file")
        with path.open("rb") as file:
            left = os.fstat(file.fileno()).st_size - start
            length = left if place.length is None else place.length
            if not 0 <= length <= left:
                raise ZooError(f"the external data {path} is cut short: it does not hold all of {tensor.name!r}")
            check_memory(2 * length, f"the constant {tensor.name!r}")
            file.seek(start)
            return onnx.TensorProto(
                name=tensor.name, dims=tensor.dims, data_type=tensor.data_type, raw_data=file.read(length)
            )
