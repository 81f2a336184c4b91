"""`ZooClassifier`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.metaestimators import available_if
from typing_extensions import Self

from nndsl.data.roles import supervised
from nndsl.errors import ZooError
from nndsl.graph.activations import has_margin
from nndsl.graph.ir import Layer
from nndsl.sklearn import arrays
from nndsl.sklearn.base import Callback, ZooEstimator, as_value_errors
from nndsl.tensor.program import Array


def _gives_chances(classifier: ZooClassifier) -> bool:
    output = classifier._output()
    return output is None or output.cell.final_function in ("softmax", "sigmoid")


@dataclass(repr=False, eq=False, kw_only=True)
class ZooClassifier(ClassifierMixin, ZooEstimator):  # type: ignore[misc]
    """A network that chooses among classes. An output with no size gets a unit for each.

    `spec` is a path, the name of a shipped spec, a text or a `Network`, and `params` sets its parameters.
    """

    class_weight: Any = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, callback: Callback = None) -> Self:
        """Trains from new weights. `callback` is that of `Model.fit`."""
        with as_value_errors():
            spec = self._begin()
            X, y = self._validated(X, y, multi_output=True)
            output = arrays.only_output(spec.graph)
            rows = self._rows_for(spec.graph, output, X)
            targets, classes = arrays.class_targets(output, rows, y)
            weights = arrays.checked_weights(sample_weight, X)
            by_class = None
            if weights is not None and targets.classes and len(np.unique(y[weights > 0])) == 1:
                raise ZooError("only one class has rows of any weight, and a classifier needs at least two")
            if self.class_weight is not None:
                if not targets.classes:
                    raise ZooError("`class_weight` needs one label for each row", hint="give `fit` a `sample_weight`")
                table = compute_class_weight(self.class_weight, classes=classes, y=y.ravel())
                if arrays.can_weigh(spec.graph):
                    # `Model.fit` balances the training rows alone, where `table` would count the holdout too.
                    is_deferred = self.class_weight == "balanced" and self._options(spec.graph).get("holdout")
                    by_class = "balanced" if is_deferred else dict(enumerate(table))
                else:
                    weights = table[np.searchsorted(classes, y.ravel())] * (1 if weights is None else weights)
            self._learn(spec, rows, X, targets, weights, class_weight=by_class, callback=callback)
        self.classes_ = classes
        self._read = output.name if len(spec.graph.results) > 1 else None
        self._label_type = None if targets.classes else y.dtype
        self._middle = 0 if has_margin(output) else 0.5
        self._is_softmax = output.cell.final_function == "softmax"
        return self

    def predict(self, X: Any) -> Array:
        values = self._values(self._checked(X), self._read)
        if self._label_type is not None:
            return (values > self._middle).astype(self._label_type)
        chosen = values[:, 0] > self._middle if values.shape[1] == 1 else values[:, : len(self.classes_)].argmax(1)
        return np.asarray(self.classes_.take(chosen))

    @available_if(_gives_chances)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Array:
        values = self._values(self._checked(X), self._read)
        if values.shape[1] == 1:
            return np.concatenate([1 - values, values], 1)
        if self._label_type is not None or (self._is_softmax and values.shape[1] == len(self.classes_)):
            return values
        values = np.maximum(values[:, : len(self.classes_)], np.finfo(values.dtype).tiny)
        return np.asarray(values / values.sum(1, keepdims=True))

    @available_if(_gives_chances)  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: Any) -> Array:
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(self.predict_proba(X)))

    @available_if(lambda self: not _gives_chances(self))  # type: ignore[untyped-decorator]
    def decision_function(self, X: Any) -> Array:
        """A score for each class; or, of two, one that is positive for the second."""
        values = self._values(self._checked(X), self._read)[:, : len(self.classes_)]
        if len(self.classes_) > 2:
            return values
        return np.asarray(values[:, -1] - (values[:, 0] if values.shape[1] == 2 else self._middle))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if output := self._output():
            tags.classifier_tags.multi_class = not arrays.has_two_classes(output)
            tags.classifier_tags.multi_label = arrays.takes_several_labels(output)
        return tags

    def _output(self) -> Layer | None:
        graph = self._graph()
        return next(iter(supervised(graph)), None) if graph else None
