"""Trains a head on frozen features (a linear probe), as a small network of its own."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from nndsl.data.notes import Note
from nndsl.data.prediction import predict
from nndsl.data.preprocessing import Examples
from nndsl.data.scaling import fitted_scaling
from nndsl.data.training import Split, Trial, fit_split, scored
from nndsl.errors import Source, ZooError
from nndsl.graph.modules import load_bundle
from nndsl.graph.spec import Spec
from nndsl.model import Model
from nndsl.runtime.inputs.batch import first_index
from nndsl.runtime.inputs.preparation import Scaling
from nndsl.training.progress import progress
from nndsl.tuning.backbone import Backbone

RATE = 0.04
"""Over the root of the number of features. Weights that give logits of a given size shrink with that root."""
PROBE = """network Probe(answer=auto) {{
  x: input[{width}] -[init=0, name=w]-> {head}: output(answer)
  train backprop(optimizer=adam({rate}, beta2=0.95), epochs=100, batch=32, decay=auto, schedule=cosine)
}}"""


def probe_spec(backbone: Backbone) -> Spec:
    """Logistic or ridge regression, as the targets decide, with a penalty that cross-validation chooses."""
    text = PROBE.format(width=backbone.width, head=backbone.head, rate=RATE / math.sqrt(backbone.width))
    return Spec(*load_bundle(Source("<head>", text), None))


def train_head(model: Model, probe: Model, backbone: Backbone, parts: Split, note: Note, **keywords: Any) -> Trial:
    """Runs `model` once on each example, trains `probe` on its features, and gives the result to the model's head.

    The features are centred, and divided by one spread for all. Standardising each would magnify those that are nearly
    always 0 after a `relu`, which costs points of accuracy on small data.
    """
    head = backbone.head
    with progress(len(parts.training) + len(parts.holdout or ()), keywords.get("progress")) as report:

        def features_of(examples: Examples) -> Examples:
            features = predict(model, examples, [backbone.features], report)[backbone.features]
            if first_index(~np.isfinite(features)):
                raise ZooError(f"the features in `{backbone.features}` are not finite", hint="check the data's scale")
            return Examples({"x": features.reshape(len(features), -1)}, examples.y)

        featured = replace(
            parts, training=features_of(parts.training), holdout=parts.holdout and features_of(parts.holdout)
        )
    x = featured.training.x["x"]
    centre = x.mean(0, float)
    spread = math.sqrt(x.var(0, float).mean()) if np.ptp(x, axis=0).any() else 1.0  # or rounding would be magnified
    probe.bind_shapes({head: model.spec.graph.layers[head].sizes})
    classes = probe.preparation.classes = model.preparation.classes
    targets = fitted_scaling(probe.spec.graph, Examples({}, featured.training.y), set(classes))
    probe.preparation.scaling = {"x": Scaling(centre, np.array(spread)), **targets}
    history = fit_split(probe, featured, note, **keywords)
    weights = probe.weights["w"].astype(float) / spread
    bias = probe.weights[f"{head}.bias"] - weights @ centre
    (arrow,) = model.spec.graph.arriving(head)
    model.weights.update({str(arrow.weight): weights, f"{head}.bias": bias})
    model.preparation.scaling |= targets
    return replace(scored(probe, featured, history), split=parts)
