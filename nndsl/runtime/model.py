"""A compiled network: it runs, learns, streams and is saved."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from nndsl.errors import ZooError, listing, unknown
from nndsl.files import PathLike
from nndsl.graph.ir import Settle, Trend
from nndsl.graph.spec import Spec
from nndsl.graph.stages import SETTLE, changed_settle
from nndsl.lower import programs
from nndsl.lower.forward import Mode
from nndsl.lower.storage import Storage
from nndsl.lower.upward import check_groups
from nndsl.runtime import equilibrium, fitting, losses, model_file, probe, settling
from nndsl.runtime.batches import Batch, data_of, shapes_to_bind
from nndsl.runtime.edges import Edges
from nndsl.runtime.engine import Engine, backend_for, dtype_name, remember, whole_number
from nndsl.runtime.equilibrium import Settled
from nndsl.runtime.generation import generate
from nndsl.runtime.history import Epoch, History
from nndsl.runtime.long_calls import block_count, run_in_blocks
from nndsl.runtime.on_device import call_on_device, is_on_device
from nndsl.runtime.preparation import Preparation
from nndsl.runtime.reading import reading
from nndsl.runtime.sampling import sample
from nndsl.runtime.seen import SeenRows
from nndsl.runtime.shortcut import shortcut_for, signature
from nndsl.runtime.state_dict import from_state_dict, is_state_dict
from nndsl.runtime.stream import Stream
from nndsl.runtime.weights import Weights
from nndsl.tensor.program import Array


def _frames_for(x: object) -> Any:
    """The module `nndsl.data.frames` if `x` is a DataFrame, and else None. It imports Arrow, which is slow."""
    if not (hasattr(x, "iloc") and hasattr(x, "columns")):
        return None
    from nndsl.data import frames

    return frames


class Model:
    """Arrays are (batch, ...), or (batch, time, ...) in a sequential network; several go in a dict by layer name."""

    def __init__(
        self,
        spec: Spec,
        target: str = "cpu",
        *,
        seed: int = 0,
        dtype: str | None = None,
        threads: int | None = None,
        weights: Mapping[str, Any] | None = None,
    ) -> None:
        check_groups(spec.graph)
        self.spec, self.target, self.seed = spec, target, whole_number(seed, "seed", 0)
        self.preparation = Preparation()
        self.edges: Edges | None = None
        self._is_inner = False
        self.seen = SeenRows(complete=not weights)
        self._backend = backend_for(target, dtype, threads)
        self._chosen_dtype, self._chosen_threads = dtype_name(dtype), threads
        self._engine: Engine | None = None
        self._bind({}, weights or {})

    @classmethod
    def load(cls, path: PathLike, target: str, seed: int | None, dtype: str | None, threads: int | None) -> Model:
        """What `nndsl.load_model` does."""
        return cls.of(model_file.read_model(path), target, seed, dtype, threads)

    @classmethod
    def of(
        cls, saved: model_file.Saved, target: str, seed: int | None, dtype: str | None, threads: int | None
    ) -> Model:
        seed, dtype = saved.seed if seed is None else seed, dtype or saved.dtype
        model = cls(saved.spec, target, seed=seed, dtype=dtype, threads=threads, weights=saved.weights)
        model.preparation, model.edges = saved.preparation, saved.edges
        if saved.codings:
            model.engine.codings.update(saved.codings)
        model.seen = saved.seen
        return model

    @cached_property
    def inner(self) -> Model:
        """An imported model without its edges: it has the same weights, and takes arrays as its spec describes them."""
        if not self.edges:
            raise ZooError("only an imported model has an `inner` one")
        inner = self.__copy__()
        inner.edges = None
        inner._is_inner = True
        return inner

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

    def __call__(self, x: object, lengths: object = None, *, read: str | Sequence[str] | None = None) -> Any:
        """The output; or a dict, of the outputs if there are several, or of the layers and values in `read`.

        `x` may name inner layers too, which clamps them: only what follows them runs.
        """
        if self.edges and (self.edges.has_served(x) or not probe.is_probe(x)):
            return self.edges.call(self.inner.__call__, self.spec.graph, self.by_column(x), lengths, read)
        engine, scaling = self._engine, self.preparation.scaling
        key = x.shape if type(x) is np.ndarray and lengths is None and read is None else signature(x, lengths, read)
        if engine and (shortcut := engine.shortcuts.get(key)):
            result = shortcut(x, lengths, scaling, 0)
            if result is not None:
                return result
        if probe.is_probe(x):
            return probe.answer(x, read, self.spec.graph, self._backend.dtype, scaling, self.edges)
        if self.target == "cuda" and is_on_device(x):
            return call_on_device(self.engine, scaling, x, lengths, read)
        if self.spec.graph.sequential and (frames := _frames_for(x)) and frames.has_columns_of(self, x):
            return frames.predict_in_time(self, x, read)
        data = data_of(self.spec.graph, self.by_column(x))
        with self.tentatively():
            self.take_shapes(data, {}, lengths)
            storage, batch = self.engine.prepare(data, {}, lengths, scaling)
        engine, wanted = self.engine, reading(storage.graph, data, read)
        if storage.graph.groups:
            return wanted.delivered(settling.answers(engine, storage, batch, wanted), scaling | batch.recoded)
        compiled = engine.compiled(
            programs.inference, storage, Mode(ragged=lengths is not None, clamped=wanted.clamped), wanted.values
        )
        has_time = any(storage.graph.layers[name].per_step for name in data)
        if not has_time and lengths is None and any(tensor.type.time for tensor in compiled.program.tensors):
            raise ZooError("nothing that is given says how many steps to run", hint="give `lengths=`")
        if self.target == "cpu" and (blocks := block_count(compiled.program, batch.extents)) > 1:
            return wanted.delivered(run_in_blocks(compiled, batch, blocks), scaling, batch.valid)
        results = compiled.run(batch, engine.fresh_seeds(compiled))
        if key is not None and key not in engine.shortcuts and (has_time or lengths is None):
            seeds = partial(engine.fresh_seeds, compiled)
            remember(engine.shortcuts, key, shortcut_for(compiled, storage.graph, batch.extents, wanted, seeds))
        return wanted.delivered(results, scaling, batch.valid)

    def fit(
        self,
        x: object,
        y: object = None,
        lengths: object = None,
        *,
        holdout: object = None,
        patience: int | None = None,
        class_weight: str | Mapping[Any, float] | None = None,
        sample_weight: object = None,
        callback: Callable[[Epoch], object] | None = None,
        checkpoint: PathLike | None = None,
        resume: bool = False,
        shuffle: bool = True,
        progress: bool | None = None,
        **options: object,
    ) -> History:
        """Runs the spec's `train` lines, from the current weights. `x` may also be an iterable of batches.

        A raw DataFrame is prepared as `nndsl train` prepares a table, and `y` may then name its columns.

        `holdout` is a fraction, or `(x, y)`. Training stops once the validation loss has not fallen for `patience`
        epochs, or when `callback` answers `True` to an epoch.
        The progress is kept in the file `checkpoint`, where `resume` finds it.
        Any other keyword replaces that option in each line whose rule has it: `epochs=5`, `optimizer="sgd(0.1)"`.
        """
        if lengths is None and not self.edges and (frames := _frames_for(x)) and frames.is_raw(self, x, y, options):
            options |= {"patience": patience, "class_weight": class_weight, "sample_weight": sample_weight}
            options |= {"callback": callback, "checkpoint": checkpoint, "resume": resume}
            history: History = frames.fit(self, x, y, holdout, options | {"shuffle": shuffle, "progress": progress})
            return history
        chosen = fitting.FitOptions(
            holdout, patience, class_weight, sample_weight, callback, checkpoint, resume, shuffle, progress, options
        )
        return fitting.fit(self, x, y, lengths, chosen)

    def gradients(self, x: object, y: object = None, lengths: object = None) -> tuple[float, dict[str, Any]]:
        """The training loss and its gradient for each weight that learns. Every call draws the same random numbers."""
        return losses.gradients(self, x, y, lengths)

    def loss(self, x: object, y: object = None, lengths: object = None) -> float:
        """The loss outside training: with no dropout or input noise, and with `running` averages."""
        return losses.loss(self, x, y, lengths)

    def settle(self, x: object, *, clamp: object = None, seed: int | None = None, **options: object) -> Settled:
        """Lets the symmetric groups settle from `x`, which may name any of their layers; the others start at 0.

        `clamp` names layers that stay as given, or is a dict of masks of such units. `steps`, `order` and
        `temperature` replace those of the spec's `settle` line.
        """
        storage, batch = self._states(x, "settle")
        scaling, seed = self.preparation.scaling | batch.recoded, self._seed_for_call(seed)
        return equilibrium.settle(self.engine, storage, batch, scaling, self._settle_with(options), clamp, seed)

    def energy(self, states: object) -> Array:
        """For each row, of these states of all the layers that settle."""
        return equilibrium.energy(self.engine, *self._states(states, "energy"))

    def sample(self, count: int, *, seed: int | None = None, **options: object) -> Any:
        """New examples. With no `seed`, each call draws anew. A symmetric group takes the options of `settle`."""
        if options:
            equilibrium.check_settles(self.spec.graph, next(iter(options)))
        count, settle = whole_number(count, "count", 0), self._settle_with(options)
        return sample(self.engine, self.preparation.scaling, count, settle, self._seed_for_call(seed))

    def stream(self, *, read: str | Sequence[str] | None = None) -> Stream:
        return Stream(self, read)

    def generate(self, prime: object, steps: int, *, temperature: float = 1.0, seed: int | None = None) -> Any:
        """The `steps` that follow `prime`, which is (batch, time, ...), or a string for a model trained on text.

        Classes are drawn at `temperature`; 0 takes the likeliest. With no `seed`, each call draws anew.
        """
        return generate(self.engine, self.preparation, self.by_column(prime), steps, temperature, seed)

    def save(self, path: PathLike) -> None:
        model_file.write_model(path, self.saved())

    def to_onnx(self, path: PathLike, *, lengths: bool = False, read: str | Sequence[str] | None = None) -> None:
        """Writes what a call computes as an ONNX file. With `lengths`, that takes an input of this name too."""
        from nndsl.onnx.exporting import export

        export(self, path, lengths, read)

    def load_weights(self, path: PathLike) -> None:
        """Takes every weight from a safetensors file, by key, or from a PyTorch `state_dict` by layer name."""
        weights = model_file.read_weights(path)
        if is_state_dict(weights, self.engine.graph):
            weights = from_state_dict(weights, self.engine.graph, path)
        model_file.check_complete(self.engine.spec, weights, path)
        self.weights.update(weights)
        self.seen.complete = False

    def bind_shapes(self, shapes: Mapping[str, Sequence[int]]) -> None:
        """Gives shapes to inputs and outputs that have none, as the first `fit` otherwise would."""
        if not (isinstance(shapes, Mapping) and all(isinstance(shape, Sequence) for shape in shapes.values())):
            raise ZooError(f"`bind_shapes` takes a dict of shapes by layer name, not {shapes!r}")
        for name in shapes:
            if name not in self.spec.graph.layers or self.spec.graph.layers[name].shape is not None:
                raise ZooError(f"`{name}` is not a layer that waits for its shape")
        self._bind({name: [whole_number(size, name, 1) for size in shape] for name, shape in shapes.items()}, {})

    def bind_trends(self, trends: Mapping[str, Trend]) -> None:
        """Gives inputs the trends that `nndsl train` has found in them. The weights stay."""
        self.spec = replace(self.spec, trends=trends)
        self._engine = Engine(self.spec, self._backend, self.seed, self.weights)

    def draw(
        self,
        path: PathLike | None = None,
        *,
        view: str = "zoo",
        theme: str = "zoo",
        legend: bool = False,
        cell: str | None = None,
    ) -> str:
        """As `Network.draw`, with the edges coloured by the current weights."""
        from nndsl.draw.picture import draw

        weights = self._engine.weights if self._engine else None
        return draw([self.spec.graph], path, view=view, theme=theme, legend=legend, cell=cell, weights=[weights])

    def _repr_svg_(self) -> str:
        return self.draw()

    def __repr__(self) -> str:
        return f"<Model {self.spec.graph.name} on {self.target}>"

    def __reduce__(self) -> tuple[object, ...]:
        """What a model file holds, and how far the random numbers of calls have come. Kernels are found again."""
        saved = self.saved(dict(self._engine.weights) if self._engine else {})
        return self.of, (saved, self.target, None, None, self._chosen_threads), self._engine and self._engine.draws

    def __setstate__(self, draws: int) -> None:
        self.engine.draws = draws

    def __copy__(self) -> Model:
        """Shares the weights."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def saved(self, weights: Mapping[str, Any] | None = None) -> model_file.Saved:
        """What a model file holds; with the live weights, unless others are given."""
        weights = self.weights if weights is None else weights
        codings = dict(self._engine.codings) if self._engine else {}
        return model_file.Saved(
            self.spec,
            weights,
            self.preparation,
            self.seed,
            self._chosen_dtype,
            self.edges,
            codings=codings,
            seen=self.seen,
        )

    def _bind(self, shapes: Mapping[str, Sequence[int]], weights: Mapping[str, Any]) -> None:
        if self._engine is None:
            spec = self.spec.with_shapes(shapes) if shapes else self.spec
            if all(layer.shape for layer in spec.graph.layers.values()):
                self._engine = Engine(spec, self._backend, self.seed, weights)
            self.spec = spec

    @contextmanager
    def tentatively(self) -> Iterator[None]:
        """Lets go again of the shapes that were taken from data, if that is then refused."""
        before = self._engine, self.spec
        try:
            yield
        except ZooError:
            self._engine, self.spec = before
            raise

    def unsize(self) -> None:
        """Leaves the `auto(size)` parameters to the data, unless a weight has been trained or assigned."""
        spec = self.spec.unsized()
        if spec is not self.spec and (self._engine is None or self.weights.are_at_start(self.seed)):
            self.spec, self._engine = spec, None

    def take_shapes(self, data: Mapping[str, Array], targets: Mapping[str, Array], lengths: object) -> None:
        """Those that wait for data, if any do."""
        if self._engine is None:
            self._bind(shapes_to_bind(self.spec.graph, data, targets, lengths), {})

    def by_column(self, x: object) -> object:
        """A DataFrame as arrays, if training recorded the names of its columns. All else stays as it is."""
        frames = self.preparation.columns and _frames_for(x)
        return frames.inputs_in(self, x) if frames and frames.has_columns_of(self, x) else x

    def _seed_for_call(self, seed: int | None) -> int:
        return self.engine.fresh_number() if seed is None else whole_number(seed, "seed", 0)

    def _settle_with(self, options: Mapping[str, object]) -> Settle:
        for name in options.keys() - set(SETTLE):
            raise unknown("option of settling", name, SETTLE)
        given = {name: self.spec.option(name, value) for name, value in options.items() if value is not None}
        return changed_settle(self.spec.graph.settle, given)

    def _states(self, x: object, taker: str) -> tuple[Storage, Batch]:
        equilibrium.check_settles(self.spec.graph, taker)
        data = data_of(self.spec.graph, self.by_column(x))
        with self.tentatively():
            self.take_shapes(data, {}, None)
            return self.engine.prepare(data, {}, None, self.preparation.scaling)
