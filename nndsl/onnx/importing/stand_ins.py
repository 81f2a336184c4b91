"""What takes the place of a refused node's results, so that the nodes after it are judged too."""

from collections.abc import Mapping

import numpy as np
import onnx

from nndsl.onnx.importing.net import Layer, Sizes
from nndsl.onnx.importing.node import Value
from nndsl.onnx.importing.tracing import Tracer, View


def stand_ins(proto: onnx.NodeProto, opset: int, values: Mapping[str, Value], tracer: Tracer) -> dict[str, View]:
    """An input of the same shape; or else new units, if the result is led by the batch and nothing has steps."""
    given = {name: values[name] for name in proto.input if name in values}
    views, found = [value for value in given.values() if isinstance(value, View)], {}
    if views and all(name in given for name in proto.input if name):
        for name, (shape, dtype) in _inferred(proto, opset, given).items():
            if alike := [view for view in views if view.shape == shape]:
                found[name] = View(alike[0].ids, dtype)
            elif shape[:1] == (tracer.batch,) and tracer.steps == 1:
                units = tracer.units(tracer.add(Layer(shape[1:] or (1,), cell="input")))
                found[name] = View(np.add.outer(np.arange(tracer.batch), units << tracer.bits).reshape(shape), dtype)
    return found


def _inferred(proto: onnx.NodeProto, opset: int, given: Mapping[str, Value]) -> dict[str, tuple[Sizes, np.dtype]]:
    helper, types, constants = onnx.helper, {}, {}
    for name, value in given.items():
        types[name] = helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
        if not isinstance(value, View):
            constants[name] = onnx.numpy_helper.from_array(value, name)
    try:
        schema = onnx.defs.get_schema(proto.op_type, opset, proto.domain)
        results = onnx.shape_inference.infer_node_outputs(schema, proto, types, constants)
    except (onnx.defs.SchemaError, onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        return {}
    found = {}
    for name, result in results.items():
        shape = tuple(size.dim_value for size in result.tensor_type.shape.dim)
        if shape and all(shape) and result.tensor_type.elem_type:
            found[name] = shape, helper.tensor_dtype_to_np_dtype(result.tensor_type.elem_type)
    return found
