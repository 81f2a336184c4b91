"""A tiny version of each shipped spec, against the reference."""

import re

import numpy as np
import pytest
from gpu.specs import sized
from numerics import assert_close, normal
from sampling import VARIANTS, cases

import nndsl
from nndsl.api import shipped_specs

SPECS = shipped_specs()
SHRUNK = {
    r"size=12500, .*delay=15": "size=(10), p=0.6, jump=9, g=1, drive=1, delay=1",  # so that it fires within four steps
    r"\b(width|size|rows|columns)=\d+": r"\1=4",
    r"\b(heads|depth|steps|batch|context|washout)=\d+": r"\1=2",
    r"epochs=\d+": "epochs=1",
    r"period=300": "period=3",
    r"28, 28": "12, 12",
    r"conv\(5, stride=2\)\]-> primary": "conv(3)]-> primary",
    r"children=16": "children=1",
    r"XLSTM\(width=4": "XLSTM(width=8",  # normalising a head of two values magnifies rounding errors
    r"7, 7": "3, 3",
    r"\[(120|128|16)\]": "[4]",
    r"random\(0\.\d+\)": "random(0.6)",
    r"alpha=(1e-\d|alpha)": "alpha=1",
    # Adam takes a full step on a gradient that is only rounding noise, so two precisions need not agree.
    r"adam\([^)]*\)": "sgd(0.05, momentum=0.5)",
}


def data_for(graph, rows, steps=4):
    def drawn(layer, seed):
        lead = (rows, steps)[: 1 + layer.per_step]
        if layer.cell.encoding == "index":
            return np.minimum(np.arange(steps), seed) * np.ones(lead, int)
        if layer.cell.encoding == "tokens" or layer.cell.final_function == "softmax":
            return np.random.default_rng(seed).integers(layer.sizes[0], size=lead)
        values = normal(*lead, *(size or 9 for size in layer.shape), seed=seed)
        return values > 0 if graph.groups or layer.cell.activation in ("sigmoid", "step") else values

    x = {layer.name: drawn(layer, number) for number, layer in enumerate(graph.inputs)}
    return x, {layer.name: drawn(layer, 9) for layer in graph.outputs if not layer.target} or None


@pytest.mark.filterwarnings("ignore::nndsl.NotConverged")
@cases("name", SPECS, [name for name in SPECS if name not in VARIANTS][::2])
def test_a_tiny_version_learns_and_runs_as_the_reference_does(name):
    text = SPECS[name].read_text(encoding="utf-8")
    for pattern, smaller in SHRUNK.items():
        text = re.sub(pattern, smaller, text)
    network = nndsl.parse(text)
    model, reference = models = [network.compile(target) for target in ("cuda", "reference")]
    for each in models:
        each.bind_shapes(sized(network, 3))
    graph = model.spec.graph
    x, y = data_for(graph, rows=1 if any(len(layer.shape) > 2 for layer in graph.layers.values()) else 4)
    y = y if any(line.rule not in ("adversarial", "kohonen", "online") for line in graph.train_lines) else None
    if x or graph.train_lines:
        assert_close(*(each.fit(x or None, y).loss for each in models), dtype="float32")
    for key, weight in reference.weights.items():
        assert_close(model.weights[key], weight, key)
    found, wanted = (each(x) if x else each(steps=4) for each in models)
    for key, values in wanted.items() if isinstance(wanted, dict) else [(None, wanted)]:
        assert_close(found[key] if key else found, values)
