"""What the three estimators share: their parameters, the checks of their data, and a model to train and run."""

import numbers
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, assert_all_finite, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data
from typing_extensions import Self

from nndsl.api import Network
from nndsl.data.preprocessing import Examples
from nndsl.data.roles import original, visible
from nndsl.data.scaling import fitted_scaling
from nndsl.errors import ZooError
from nndsl.files import PathLike
from nndsl.graph.activations import saturation_levels
from nndsl.graph.ir import Graph, Layer
from nndsl.graph.learning import rules_of
from nndsl.graph.rules import DEFAULT_RULE
from nndsl.graph.spec import Spec
from nndsl.model import Model
from nndsl.runtime.engine import whole_number
from nndsl.runtime.inputs.batch import shapes_to_bind
from nndsl.runtime.inputs.preparation import Preparation, Scaling
from nndsl.sklearn.arrays import RowLayout, Targets, only_input, own_order, rows_for, weighted
from nndsl.sklearn.specs import new_model, open_spec
from nndsl.tensor.program import Array
from nndsl.training.history import Epoch, History
from nndsl.training.holdout import split_shard
from nndsl.training.loader import shard_of
from nndsl.training.targets import decided

FLOATS = (np.dtype(np.float64), np.dtype(np.float32))
DICTS = ("params", "options")
PASSED_ON = ("epochs", "batch", "optimizer", "holdout", "patience")
WITH_NO_TRAIN_LINE = {"optimizer": "adam(0.01)", "epochs": 100}
VALUES_IN_CACHE = 2**18  # 1 MB of float32
FEWEST_ROWS = 256  # smaller chunks would not pay for a call

Callback = Callable[[Epoch], object] | None


class InvalidValue(ZooError, ValueError):
    """Also a `ValueError`, as scikit-learn and its users expect."""


@contextmanager
def as_value_errors() -> Iterator[None]:
    try:
        yield
    except ZooError as error:
        raise InvalidValue(error.message, error.span, error.hint) from None


@dataclass(repr=False, eq=False)
class ZooEstimator(BaseEstimator):  # type: ignore[misc]
    spec: PathLike | Network
    params: Mapping[str, object] | None = None
    epochs: int | None = None
    _: KW_ONLY
    batch: int | None = None
    optimizer: str | None = None
    options: Mapping[str, object] | None = None
    holdout: float | None = None
    patience: int | None = None
    network: str | None = None
    shape: Sequence[int] | None = None
    series: bool | None = None
    target: str = "cpu"
    dtype: str | None = None
    threads: int | None = None
    random_state: Any = 0
    verbose: bool = False

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """If `deep`, also each entry of `params` and `options`, as `params__width`."""
        found: dict[str, Any] = super().get_params(deep)
        for name in DICTS if deep else ():
            if isinstance(entries := found[name], Mapping):
                found |= {f"{name}__{key}": value for key, value in entries.items()}
        return found

    def set_params(self, **params: Any) -> Self:
        """`params__width=8` sets one entry of `params`, in a copy of that dict; likewise for `options`."""
        entries = {key: params.pop(key) for key in list(params) if key.startswith(("params__", "options__"))}
        super().set_params(**params)
        for key, value in entries.items():
            name, _, entry = key.partition("__")
            setattr(self, name, {**(getattr(self, name) or {}), entry: value})
        return self

    @property
    def model_(self) -> Model:
        check_is_fitted(self)
        return self._model

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags

    def _graph(self) -> Graph | None:
        """For questions that must have an answer even if the parameters are wrong, which `fit` will then say."""
        if self.__sklearn_is_fitted__():
            return self._model.spec.graph
        with suppress(ZooError, TypeError):
            return self._spec().graph
        return None

    def _begin(self, quantity: bool = False) -> Spec:
        self.__dict__.pop("_model", None)
        return self._spec(quantity)

    def _spec(self, quantity: bool = False) -> Spec:
        """With its `auto(size)` parameters left to the data. For a `quantity`, those that are `auto` are `linear`."""
        spec = open_spec(self.spec, self.params, self.network)
        wanted = decided(spec, quantity).unsized()
        # It is opened again, so that a search finds it in the cache.
        return spec if wanted is spec else open_spec(self.spec, wanted.params, self.network)

    def _validated(self, X: object, y: object = "no_validation", **settings: Any) -> Any:
        return validate_data(self, X, y, dtype=FLOATS, allow_nd=True, **settings)

    def _rows_for(self, graph: Graph, read: Layer, X: Array) -> RowLayout:
        return rows_for(only_input(graph), read, X.shape[1:], self.shape, self.series)

    def _options(self, graph: Graph, **keywords: object) -> dict[str, Any]:
        """For `Model.fit`."""
        if not isinstance(self.options, Mapping | None):
            raise ZooError(f"`options` is a dict of values by name, not {self.options!r}")
        own = {name: getattr(self, name) for name in PASSED_ON} | keywords
        is_default = not graph.train_lines and DEFAULT_RULE in rules_of(graph)
        options = {"progress": bool(self.verbose), **(WITH_NO_TRAIN_LINE if is_default else {})}
        options |= {**(self.options or {}), **{name: value for name, value in own.items() if value is not None}}
        if not isinstance(options.get("holdout"), numbers.Real | None):
            raise ZooError("an estimator's `holdout` is a fraction of the rows, such as 0.2")
        return options

    def _learn(
        self, spec: Spec, rows: RowLayout, X: Array, targets: Targets, weights: Array | None, **more: Any
    ) -> None:
        """As `_train`, for rows that each have a target, and perhaps a weight."""
        options = self._options(spec.graph, **more)
        if not rows.is_series:
            ((name, y),) = targets.arrays.items()
            chosen = own_order(X, y) if options.get("shuffle", True) else np.arange(len(X))
            if weights is not None:
                chosen, kept = weighted(spec.graph, chosen, weights[chosen], bool(options.get("holdout")))
                options["sample_weight"] = kept
            X = X.take(chosen, 0)
            targets = replace(targets, arrays={name: y[chosen]})
        elif weights is not None:
            raise ZooError("the rows are the steps of one series, which cannot be given weights")
        self._train(spec, rows, X, targets, options)

    def _train(
        self, spec: Spec, rows: RowLayout, X: Array, targets: Targets, options: Mapping[str, Any] | None
    ) -> None:
        """With no `options` for `Model.fit`, the weights keep their start."""
        x = {only_input(spec.graph).name: rows.examples(X)}
        shapes = {**shapes_to_bind(spec.graph, x, {}, None), **targets.shapes}
        spec = spec.with_shapes(shapes)
        model = new_model(spec, self.target, seed=self._seed(), dtype=self.dtype, threads=self._threads())
        history = History()
        training = _without_holdout(model, Examples(x, dict(targets.arrays)), options or {})
        scaling = _scaling(model.spec.graph, training.x, {} if targets.classes else training.y)
        model.preparation = Preparation(scaling, dict(targets.classes))
        if options is not None:
            history = model.fit(x, targets.arrays or None, **options)
        self.history_ = history
        self.loss_curve_ = history.loss
        self.n_iter_ = len(history.loss)
        self._model = model
        self._rows = rows
        self._row_shape = X.shape[1:]
        self._scales_input = x.keys() <= model.preparation.scaling.keys()

    def _checked(self, X: Any) -> Array:
        """All but whether the values are finite. Plain floats skip checks that cost more than a small call."""
        known = vars(self)
        if "_model" not in known:
            check_is_fitted(self)
        plain = X
        if "feature_names_in_" in known:
            has_names = hasattr(X, "iloc") and X.ndim == 2 and X.columns.tolist() == self.feature_names_in_.tolist()
            plain = X.to_numpy() if has_names else None
        if type(plain) is np.ndarray and plain.dtype in FLOATS and plain.shape[1:] == self._row_shape and len(plain):
            return plain
        checked: Array = self._validated(X, reset=False, ensure_all_finite=False)
        if checked.shape[1:] != self._row_shape:
            raise InvalidValue(f"each row of X is {checked.shape[1:]}, but those that `fit` had were {self._row_shape}")
        return checked

    def _values(self, X: Array, read: str | None, last: bool = False) -> Array:
        """A flat row for each of X. Large data goes a piece at a time, which is converted and checked in the cache."""
        size = len(X) if self._rows.is_series else max(FEWEST_ROWS, VALUES_IN_CACHE * len(X) // X.size)
        if len(X) <= size:
            return self._piece(X, read, last)
        return np.concatenate([self._piece(X[start : start + size], read, last) for start in range(0, len(X), size)])

    def _piece(self, X: Array, read: str | None, last: bool) -> Array:
        model = self._model
        if X.dtype != (dtype := model.engine.backend.dtype) and not self._scales_input:
            with np.errstate(over="ignore"):
                X = X.astype(dtype, order="C")
        if not np.isfinite(X).all():
            assert_all_finite(X, estimator_name=type(self).__name__, input_name="X")
        try:
            values = model(self._rows.examples(X), read=read)
        except ZooError as error:
            raise InvalidValue(error.message, error.span, error.hint) from None
        values = values[read] if read else values
        return self._rows.flat(values[:, -1] if last else values)

    def _seed(self) -> int:
        if isinstance(self.random_state, numbers.Integral):
            return whole_number(self.random_state, "random_state", 0)
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _threads(self) -> int | None:
        """joblib tells each of its workers its share of the cores."""
        share = os.environ.get("NUMBA_NUM_THREADS", "")
        return int(share) if self.threads is None and share.isdecimal() else self.threads


def _without_holdout(model: Model, examples: Examples, options: Mapping[str, Any]) -> Examples:
    """The part that `Model.fit` will train on, which is all that a scaling may be fitted to."""
    if not 0 < (share := options.get("holdout") or 0) < 1:
        return examples
    shard = shard_of(model, dict(examples.x), dict(examples.y), None, is_training=False)
    parts = split_shard(shard, share, model.seed, options.get("shuffle", True))
    kept = np.s_[:, : parts.first_step] if parts.first_step else parts.training.rows
    x, y = ({name: array[kept] for name, array in arrays.items()} for arrays in (examples.x, examples.y))
    return Examples(x, y)


def _scaling(graph: Graph, x: Mapping[str, Array], numbers: Mapping[str, Array]) -> dict[str, Scaling]:
    """Of targets that are `numbers`, and of an input that bounded units must match. A pipeline scales any other."""
    copies = [output for output in graph.outputs if original(graph, output) in x and saturation_levels(output.cell)]
    scaled = dict(x) if copies or x.keys() <= set(visible(graph)) else {}
    return fitted_scaling(graph, Examples(scaled, dict(numbers)), set())
