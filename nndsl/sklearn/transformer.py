"""`ZooTransformer`."""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import _check_feature_names_in, check_is_fitted
from typing_extensions import Self

from nndsl.data.prediction import layers_read
from nndsl.data.roles import chooses_class, supervised
from nndsl.errors import ZooError
from nndsl.graph.ir import Graph, Layer
from nndsl.graph.learning import rules_of
from nndsl.lower.programs import needed_for
from nndsl.sklearn.arrays import Targets, class_targets, number_targets, only_output
from nndsl.sklearn.base import Callback, ZooEstimator, as_value_errors
from nndsl.tensor.program import Array
from nndsl.training.targets import are_quantities


@dataclass(repr=False, eq=False, kw_only=True)
class ZooTransformer(TransformerMixin, ZooEstimator):  # type: ignore[misc]
    """The values of a `layer` of a trained network: a code, an RBM's hidden means, or the state of a reservoir.

    `spec` is a path, the name of a shipped spec, a text or a `Network`, and `params` sets its parameters. With no
    `layer`, it is the narrowest hidden one.
    """

    layer: str | None = None

    def fit(self, X: Any, y: Any = None, *, callback: Callback = None) -> Self:
        """Trains from new weights, on `y` too if an output needs targets. `callback` is that of `Model.fit`."""
        with as_value_errors():
            spec = self._begin()
            graph = spec.graph
            name, layer = self._chosen(graph)
            learns = self.epochs != 0 and _learns(graph, layer)
            if learns and supervised(graph):
                X, y = self._validated(X, y, multi_output=True)
            else:
                X = self._validated(X)
                y = None
            if y is not None and spec.undecided and y.dtype.kind == "f" and are_quantities(y, 1):
                spec = self._begin(quantity=True)
                graph = spec.graph
            rows = self._rows_for(graph, layer, X)
            if y is None:
                targets = Targets(shapes={output.name: (1,) for output in supervised(graph) if not output.shape})
            elif chooses_class(output := only_output(graph)) or y.dtype.kind in "OUS":
                targets = class_targets(output, rows, y)[0]
            else:
                targets = number_targets(output, rows, y)
            self._train(spec, rows, X, targets, self._options(graph, callback=callback) if learns else None)
        self.layer_ = name
        self._takes_last = layer.per_step and not rows.is_series
        sizes = self._model.spec.graph.layers[layer.name].shape or (None,)
        is_open = None in sizes
        self._count = self._values(X[:1], name, self._takes_last).size if is_open else math.prod(filter(None, sizes))
        return self

    def transform(self, X: Any) -> Array:
        X = self._checked(X)
        return self._values(X, self.layer_, self._takes_last).astype(X.dtype, copy=False)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The layer's name, and the number of each unit."""
        check_is_fitted(self)
        _check_feature_names_in(self, input_features, generate_names=False)
        return np.array([f"{self.layer_}{unit}" for unit in range(self._count)], object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        if (graph := self._graph()) and supervised(graph):
            with suppress(ZooError):
                tags.target_tags.required = self.epochs != 0 and _learns(graph, self._chosen(graph)[1])
        return tags

    def _chosen(self, graph: Graph) -> tuple[str, Layer]:
        name = self.layer
        if name is None:
            inner = [x for x in graph.layers.values() if not (x.is_input or x.is_output)] or list(graph.results)
            if not inner:
                raise ZooError(f"`{graph.name}` has no hidden layer", hint="name the one to read with `layer=`")
            name = min(reversed(inner), key=_width).name
        elif not isinstance(name, str):
            raise ZooError(f"`layer` is the name of one layer, not {name!r}")
        return name, layers_read(graph, [name])[name]


def _width(layer: Layer) -> float:
    return math.prod(size or math.inf for size in layer.shape or (None,))


def _learns(graph: Graph, layer: Layer) -> bool:
    """A reservoir is as it was drawn, so it needs no targets and no training."""
    needed = needed_for(graph, [layer.name], ())
    if not graph.train_lines:
        return any(c.weight and not c.fixed for c in graph.connections if c.target in needed)
    trains_inside = any(rule.trains != "outputs" for rule in rules_of(graph).values())
    return trains_inside or any(output.name in needed for output in graph.outputs)
