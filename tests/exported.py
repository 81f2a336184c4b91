"""Runs exported files in ONNX Runtime, beside the model that they came from."""

from itertools import pairwise

import numpy as np
import onnx
import onnxruntime
from random_networks import entries

import nndsl
from nndsl.cli.resolve import waiting_layers

TOLERANCE = 1e-4
EXTENTS = ((1, 1, 12), (3, 7, 17), (5, 4, 14))  # batch, time, and each `?`
SMALLER = {"balanced": {"size": 50, "p": 0.5, "jump": 1}}
"""The parameters of the shipped specs that are too large to test as they stand."""
CUTS = (0, 1, 3, 4, 11, 21)  # blocks both shorter and longer than a delay; in all, more than the transformer's window
ROWS = 3


def nudged(model):
    """Every weight off its start, since a bias of 0 or a scale of 1 hides faults."""
    random = np.random.default_rng(0)
    for key, weight in model.weights.items():
        if not model.spec.graph.weights[key].is_lateral:
            moved = weight.copy()
            values = entries(moved)
            spread = 0.3 / np.sqrt(max(9, values.size / weight.shape[0]))
            values[:] = (values + random.uniform(-spread, spread, values.size)).astype(np.float32)
            model.weights[key] = moved
    return model


def model_of(statements, declarations=""):
    return nudged(nndsl.parse(f"{declarations}\nnetwork Test {{\n{statements}\n}}").compile("reference"))


def shipped(name, network=None):
    model = nndsl.load(name, SMALLER.get(name), network).compile("reference")
    while waiting := [x for x in waiting_layers(model.spec.graph) if model.spec.graph.layers[x].shape is None]:
        model.bind_shapes({layer: [5] for layer in waiting})
    return nudged(model)


def session_of(path):
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


def operators(path):
    return [node.op_type for node in onnx.load(path).graph.node]


def data_for(graph, rows, extents, size):
    """`extents` are each clock's steps and lengths. Padding holds what would spoil any result that it reached."""
    random, data = np.random.default_rng(rows), {}
    for layer in graph.inputs:
        steps, lengths = extents[layer.clock] if layer.per_step else (1, None)
        lead = (rows, steps)[: 1 + layer.per_step]
        if layer.cell.encoding == "tokens":
            values = random.integers(layer.sizes[0], size=lead)
        elif layer.cell.encoding == "index":
            ahead = (steps if lengths is None else lengths[:, None]) - np.arange(steps)
            values = random.integers(
                ahead.clip(1) if (layer.name, True) in graph.indexes else 1 + np.arange(steps), size=lead
            )
        else:
            shape = [length or size + axis for axis, length in enumerate(layer.shape)]
            values = random.standard_normal((*lead, *shape), np.float32)
        if lengths is not None:
            values[np.arange(steps) >= lengths[:, None]] = np.nan if values.dtype.kind == "f" else 10**6
        data[layer.name] = values
    return data


def assert_same(found, wanted, name=""):
    assert found.shape == wanted.shape, name
    tolerance = TOLERANCE * np.abs(wanted).max(initial=0)
    np.testing.assert_allclose(found, wanted, rtol=0, atol=tolerance, equal_nan=False, err_msg=name)


def exported_results(path, data, lengths):
    """`lengths` are by the name of the file's input."""
    session = session_of(path)
    given = {name: np.float32(x) if x.dtype.kind == "f" else x for name, x in data.items()} | lengths
    return session.run(None, {x.name: given[x.name] for x in session.get_inputs()})


def assert_agrees(model, folder, read=None):
    """With and without `lengths`, where there is time. Gives the operators of the file without."""
    graph, path = model.spec.graph, folder / "model.onnx"
    read = read or [layer.name for layer in graph.results]
    timed = [layer for layer in graph.inputs if layer.per_step]
    for ragged in [True, False] if timed else [False]:
        model.to_onnx(path, lengths=ragged, read=read)
        session = session_of(path)
        for rows, first, size in EXTENTS:
            extents = {}
            for number, clock in enumerate(dict.fromkeys(layer.clock for layer in timed)):
                steps = first if not number else 10 - first - number  # so that each is the longest at some time
                extents[clock] = steps, 1 + (np.arange(rows) * 3 + 2) % steps if ragged else None
            data = data_for(graph, rows, extents, size)
            lengths = {layer.name: extents[layer.clock][1] for layer in timed} if ragged else None
            given = data | {f"{clock}_lengths": each for clock, (_, each) in extents.items()}
            given["lengths"] = (extents.get(None) or next(iter(extents.values()), (1, None)))[1]
            found = session.run(None, {x.name: given[x.name] for x in session.get_inputs()})
            for result, (name, wanted) in zip(found, model(data, lengths, read=read).items(), strict=True):
                assert_same(result, wanted, name)
    return operators(path)


class FileStream:
    """Feeds a file's state back to it, from zeros."""

    def __init__(self, path, rows=ROWS):
        self.session = session_of(path)
        self.state = {}
        for x in self.session.get_inputs():
            if x.name.startswith("state/"):
                shape = [{"batch": rows, "past": 0}.get(size, size) for size in x.shape]
                self.state[x.name] = np.zeros(shape, np.int64 if x.type == "tensor(int64)" else np.float32)

    def run(self, data):
        given = {name: np.float32(x) if x.dtype.kind == "f" else x for name, x in data.items()} | self.state
        results = self.session.run(None, {x.name: given[x.name] for x in self.session.get_inputs()})
        found = {x.name: result for x, result in zip(self.session.get_outputs(), results, strict=True)}
        self.state = {name: found.pop(f"next_{name}") for name in self.state}
        return list(found.values())


def assert_streams(model, folder, read=None, source_lengths=None):
    """Gives the path of the file. An input on another clock has more steps than some blocks, and fewer than others."""
    graph, path = model.spec.graph, folder / "stream.onnx"
    read = read or [layer.name for layer in graph.results]
    model.to_onnx(path, read=read, stream=True, lengths=source_lengths is not None)
    extents = dict.fromkeys(graph.clocks, (5, source_lengths)) | {graph.clocks[0]: (CUTS[-1], None)}
    data = data_for(graph, ROWS, extents, 6)
    given = {name: x for name, x in data.items() if name in graph.context}
    lengths = None if source_lengths is None else dict.fromkeys(given, source_lengths)
    stream, file = model.stream(read=read, given=given, lengths=lengths), FileStream(path)
    whole = given | ({} if source_lengths is None else {"source_lengths": source_lengths})
    blocks = [{name: x[:, a:b] for name, x in data.items() if name not in given} for a, b in pairwise(CUTS)]
    found = [np.concatenate(each, 1) for each in zip(*(file.run(block | whole) for block in blocks), strict=True)]
    streamed, called = [stream.run(block) for block in blocks], model(data, lengths, read=read)
    for name, steps in zip(read, found, strict=True):
        assert_same(steps, np.concatenate([block[name] for block in streamed], 1), name)
        assert_same(steps if steps.ndim == called[name].ndim else steps[:, -1], called[name], name)
    return path
