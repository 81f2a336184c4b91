"""What a model consists of. `Model` adds the public methods, so that nothing below needs to import it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from nndsl.errors import ZooError, listing
from nndsl.graph.spec import Spec
from nndsl.graph.validation import check_groups
from nndsl.lower.variables import WeightLayout
from nndsl.runtime.delays import Delays, WeightValues
from nndsl.runtime.engine import Engine, backend_for, dtype_name, precision_name, whole_number
from nndsl.runtime.fingerprints import SeenRows
from nndsl.runtime.inputs.batch import Batch, shapes_to_bind
from nndsl.runtime.inputs.edges import Edges
from nndsl.runtime.inputs.preparation import Preparation
from nndsl.runtime.model_file import SavedModel
from nndsl.runtime.weights import Weights
from nndsl.tensor.program import Array

Shapes = Mapping[str, Sequence[int]]


class ModelState:
    """A spec and what it has learned. It has no `Engine`, and so no weights, until every layer has a shape."""

    def __init__(
        self,
        spec: Spec,
        target: str = "cpu",
        *,
        seed: int = 0,
        dtype: str | None = None,
        threads: int | None = None,
        precision: str | None = None,
        weights: Mapping[str, Any] | None = None,
        layout: WeightLayout | None = None,
    ) -> None:
        check_groups(spec.graph)
        self.spec = spec
        self.target = target
        self.seed = whole_number(seed, "seed", 0)
        self.preparation = Preparation()
        self.edges: Edges | None = None
        self._is_inner = False
        self.seen = SeenRows(complete=not weights)
        self._backend = backend_for(target, dtype, threads, precision)
        self.precision = precision_name(precision)
        self._chosen_dtype = dtype_name(dtype)
        self._chosen_threads = threads
        self._engine: Engine | None = None
        self._starts = WeightValues({})  # given in place of seeded ones, for an engine that is made later or again
        self._bind({}, weights or {}, layout)
        if self._engine is None:
            self._starts = WeightValues(weights or {})

    @property
    def is_imported(self) -> bool:
        return self.edges is not None or self._is_inner

    @property
    def engine(self) -> Engine:
        if self._engine is None:
            graph = self.spec.graph
            waiting = listing(layer.name for layer in (*graph.inputs, *graph.outputs) if layer.shape is None)
            hint = "call `fit` first, or write the sizes in the spec"
            raise ZooError(f"the size of {waiting} comes from the training data, and there has been none", hint=hint)
        return self._engine

    @property
    def weights(self) -> Weights:
        return self.engine.weights

    @property
    def delays(self) -> Delays:
        return self.weights.delays

    def start_from(self, values: WeightValues) -> None:
        """Assigns weights that count as untrained: they wait for the engine if the data is to give some size."""
        if self._engine:
            self.weights.update(values)
        if self._engine is None or self.spec.unsized() is not self.spec:
            kept = {key: steps for key, steps in self._starts.delays.items() if key not in values}
            self._starts = WeightValues(self._starts | values, kept | values.delays)

    def saved(self, weights: Mapping[str, Any] | None = None) -> SavedModel:
        """What a model file holds; with the live weights, unless others are given."""
        weights = self.weights if weights is None else weights
        codings = dict(self._engine.codings) if self._engine else {}
        dtype = self._chosen_dtype
        return SavedModel(self.spec, weights, self.preparation, self.seed, dtype, self.edges, codings, self.seen)

    def _bind(self, shapes: Shapes, weights: Mapping[str, Any], layout: WeightLayout | None = None) -> None:
        """Makes the engine, as soon as every layer has a shape."""
        if self._engine is None:
            spec = self.spec.with_shapes(shapes) if shapes else self.spec
            if all(layer.shape for layer in spec.graph.layers.values()):
                self._engine = Engine(spec, self._backend, self.seed, weights or self._starts, layout)
            self.spec = spec

    @contextmanager
    def tentatively(self) -> Iterator[None]:
        """A transaction: shapes that were taken from data are dropped again if that data is refused."""
        before = self._engine, self.spec
        try:
            yield
        except ZooError:
            self._engine, self.spec = before
            raise

    def unsize(self) -> None:
        """Leaves the `auto(size)` parameters to the data, unless a weight has been trained or assigned."""
        spec = self.spec.unsized()
        if spec is not self.spec and (self._engine is None or self.weights.are_initial(self._starts)):
            self.spec = spec
            self._engine = None

    def take_shapes(self, data: Mapping[str, Array], targets: Mapping[str, Array], lengths: object) -> None:
        """Infers the shapes of the inputs and outputs that have none, if there are any."""
        if self._engine is None:
            self._bind(shapes_to_bind(self.spec.graph, data, targets, lengths), {})

    def checked_batch(
        self, data: Mapping[str, Array], lengths: object = None, steps: int | None = None
    ) -> tuple[WeightLayout, Batch]:
        """Data with no targets, which first gives a shape to any input that waits for one."""
        with self.tentatively():
            self.take_shapes(data, {}, lengths)
            return self.engine.prepare(data, {}, lengths, self.preparation.scaling, steps=steps)

    def by_column(self, x: object) -> object:
        """A hook for `Model`, which turns a DataFrame into arrays."""
        return x
