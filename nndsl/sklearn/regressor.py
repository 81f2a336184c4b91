"""`ZooRegressor`."""

from typing import Any

from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import column_or_1d
from typing_extensions import Self

from nndsl.data.roles import supervised
from nndsl.errors import ZooError
from nndsl.sklearn.arrays import checked_weights, number_targets, only_output
from nndsl.sklearn.base import Callback, ZooEstimator, as_value_errors
from nndsl.tensor.program import Array


class ZooRegressor(RegressorMixin, ZooEstimator):  # type: ignore[misc]
    """A network that predicts one number or several. It learns them standardised, and gives them in their own units.

    `spec` is a path, the name of a shipped spec, a text or a `Network`, and `params` sets its parameters.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, callback: Callback = None) -> Self:
        """Trains from new weights. `callback` is that of `Model.fit`."""
        with as_value_errors():
            spec = self._begin(quantity=True)
            X, y = self._validated(X, y, multi_output=True, y_numeric=True)
            output = only_output(spec.graph)
            if output.cell.final_function == "softmax" and y.size == len(y):
                hint = "take a spec whose output has no `softmax`, or use `ZooClassifier`"
                raise ZooError(f"`{output.name}` is a softmax, which cannot predict a number", output.span, hint)
            if output.shape == (1,) and not output.per_step and y.shape[1:] == (1,):
                y = column_or_1d(y, warn=True)
            rows = self._rows_for(spec.graph, output, X)
            targets = number_targets(output, rows, y)
            self._learn(spec, rows, X, targets, checked_weights(sample_weight, X), callback=callback)
        self._read = output.name if len(spec.graph.results) > 1 else None
        self._is_flat = y.ndim == 1
        return self

    def predict(self, X: Any) -> Array:
        X = self._checked(X)
        values = self._values(X, self._read).astype(X.dtype, copy=False)
        return values[:, 0] if self._is_flat else values

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        graph = self._graph()
        tags.target_tags.multi_output = not (graph and any(output.shape == (1,) for output in supervised(graph)))
        return tags
