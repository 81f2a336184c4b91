"""Builds small ONNX files, and holds their imports to ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
from exported import assert_same
from onnx import helper, numpy_helper

import nndsl

FREE_SIZES = ({"batch": 1, "time": 1}, {"batch": 4, "time": 11})


class Builder:
    """`b.Relu(x)` adds a node and gives the name of its output. Arrays among its inputs become constants."""

    def __init__(self, opset=20, seed=0):
        self.opset, self.random = opset, np.random.default_rng(seed)
        self.nodes, self.inputs, self.constants = [], [], []

    def input(self, name, *shape, dtype=np.float32):
        self.inputs.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape))
        return name

    def weight(self, *shape):
        return self.random.uniform(-0.6, 0.6, shape).astype(np.float32)

    def __getattr__(self, operator):
        def node(*inputs, outputs=1, **attributes):
            names = [f"t{len(self.nodes)}_{number}" for number in range(outputs)]
            self.nodes.append(helper.make_node(operator, list(map(self._named, inputs)), names, **attributes))
            return names if outputs > 1 else names[0]

        return node

    def _named(self, value):
        if isinstance(value, str):
            return value
        array = np.array(value, np.float32) if isinstance(value, float) else np.asarray(value)
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def saved(self, path, *outputs):
        """The checker wants a type for each output, and nothing here relies on it."""
        given = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["open"]) for name in outputs]
        graph = helper.make_graph(self.nodes, "test", self.inputs, given, self.constants)
        domains = {node.domain for node in self.nodes} - {""}
        opsets = [helper.make_opsetid("", self.opset), *(helper.make_opsetid(domain, 1) for domain in domains)]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=9), path)
        return path


def session_of(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options)


def data_for(session, sizes):
    """A free size that is not called `time` or `length` is the batch. Whole numbers are from 1, as lengths must be."""
    random, data = np.random.default_rng(0), {}
    for value in session.get_inputs():
        shape = [
            n if isinstance(n, int) else sizes["time" if n in ("time", "length") else "batch"] for n in value.shape
        ]
        dtype = value.type.removeprefix("tensor(").removesuffix(")")
        if "int" in dtype:
            data[value.name] = random.integers(1, sizes["time"] + 1, shape).astype(dtype)
        else:
            data[value.name] = random.standard_normal(shape).astype("float32" if dtype == "float" else dtype)
    return data


def assert_agrees(path, model=None, target="reference"):
    """At two batch sizes and lengths, where those are free. Gives the model."""
    model, session = model or nndsl.from_onnx(path, target), session_of(path)
    names = [value.name for value in session.get_outputs()]
    for sizes in FREE_SIZES:
        data = data_for(session, sizes)
        found = model(data)
        found = found if len(names) > 1 else {names[0]: found}
        assert list(found) == names
        for name, wanted in zip(names, session.run(None, data), strict=True):
            assert_same(found[name], wanted, name)
        again = model(data)  # which may take a shortcut
        np.testing.assert_equal(again if len(names) > 1 else {names[0]: again}, found)
    return model


def text_of(model):
    return model.spec.bundle.sources[0].text
