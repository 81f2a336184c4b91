"""A compiled network: it runs, learns, streams and is saved."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from nndsl.errors import ZooError, counted, listing, unknown
from nndsl.files import PathLike
from nndsl.graph.ir import Graph, Settle, Trend
from nndsl.graph.spec import Spec
from nndsl.graph.stages import SETTLE, SUPERVISED, changed_settle
from nndsl.lower import programs
from nndsl.lower.forward import Mode
from nndsl.lower.rules import backprop
from nndsl.lower.rules.descent import trainable
from nndsl.lower.storage import Storage
from nndsl.lower.upward import check_groups
from nndsl.runtime import equilibrium, model_file, probe, settling, training
from nndsl.runtime.batches import Batch, data_of, shapes_to_bind, targets_of
from nndsl.runtime.edges import Edges
from nndsl.runtime.engine import Engine, backend_for, dtype_name, remember, whole_number
from nndsl.runtime.equilibrium import Settled
from nndsl.runtime.generation import generate
from nndsl.runtime.on_device import call_on_device, is_on_device
from nndsl.runtime.preparation import Preparation
from nndsl.runtime.reading import reading
from nndsl.runtime.sampling import sample
from nndsl.runtime.shortcut import shortcut_for, signature
from nndsl.runtime.state_dict import from_state_dict, is_state_dict
from nndsl.runtime.stream import Stream
from nndsl.runtime.weights import Weights
from nndsl.tensor.program import Array, Program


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
        self._backend = backend_for(target, dtype, threads)
        self._chosen_dtype, self._chosen_threads = dtype_name(dtype), threads
        self._engine: Engine | None = None
        self._bind({}, weights or {})

    @classmethod
    def load(cls, path: PathLike, target: str, seed: int | None, dtype: str | None, threads: int | None) -> Model:
        """What `nndsl.load_model` does."""
        saved = model_file.read_model(path)
        _check_complete(saved.spec, saved.weights, path)
        return cls.of(saved, target, seed, dtype, threads)

    @classmethod
    def of(
        cls, saved: model_file.Saved, target: str, seed: int | None, dtype: str | None, threads: int | None
    ) -> Model:
        seed, dtype = saved.seed if seed is None else seed, dtype or saved.dtype
        model = cls(saved.spec, target, seed=seed, dtype=dtype, threads=threads, weights=saved.weights)
        model.preparation, model.edges = saved.preparation, saved.edges
        return model

    @cached_property
    def inner(self) -> Model:
        """An imported model without its edges: it has the same weights, and takes arrays as its spec describes them."""
        if not self.edges:
            raise ZooError("only an imported model has an `inner` one")
        inner = self.__copy__()
        inner.edges = None
        return inner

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
        if self.edges and not probe.is_probe(x):
            return self.edges.call(self.inner.__call__, self.spec.graph, x, lengths, read)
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
        data = data_of(self.spec.graph, x)
        with self._sized_by(data, {}, lengths):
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
        shuffle: bool = True,
        progress: bool | None = None,
        **options: object,
    ) -> training.History:
        """Runs the spec's `train` lines, from the current weights.

        A keyword replaces the option of that name in each stage whose rule has it: `epochs=5`, `optimizer="sgd(0.1)"`.
        """
        stages = training.stages_of(self.spec, options)
        if self.edges:
            x, y, lengths = self.edges.examples(self.spec.graph, x, y, lengths)
        with self._examples(x, y, lengths, any(stage.rule in SUPERVISED for stage in stages)) as (storage, batch):
            lessons = training.lessons_of(storage, stages, self.seed)
        return training.train(self.engine, storage, batch, lessons, shuffle, progress)

    def gradients(self, x: object, y: object = None, lengths: object = None) -> tuple[float, dict[str, Any]]:
        """The training loss and its gradient for each weight that learns. Every call draws the same random numbers."""
        storage, found = self._scored(backprop.differentiation, x, y, lengths, training=True)

        def read(variable: str) -> Array:
            type_, dtype = storage.variables[variable], self.engine.backend.dtype
            return found[variable] if variable in found else np.zeros((type_.positions, type_.channels), dtype)

        keys = dict.fromkeys(weight.key for weight, _ in trainable(storage.directed))
        return float(found[programs.LOSS]), {key: self.weights.assembled(key, read) for key in keys}

    def loss(self, x: object, y: object = None, lengths: object = None) -> float:
        """The loss outside training: with no dropout or input noise, and with `running` averages."""
        return float(self._scored(programs.evaluation, x, y, lengths, training=False)[1][programs.LOSS])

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
        return Stream(self.engine, self.preparation.scaling, read)

    def generate(self, prime: object, steps: int, *, temperature: float = 1.0, seed: int | None = None) -> Any:
        """The `steps` that follow `prime`, which is (batch, time, ...), or a string for a model trained on text.

        Classes are drawn at `temperature`; 0 takes the likeliest. With no `seed`, each call draws anew.
        """
        return generate(self.engine, self.preparation, prime, steps, temperature, seed)

    def save(self, path: PathLike) -> None:
        model_file.write_model(path, self._saved(self.weights))

    def to_onnx(self, path: PathLike, *, lengths: bool = False, read: str | Sequence[str] | None = None) -> None:
        """Writes what a call computes as an ONNX file. With `lengths`, that takes an input of this name too."""
        from nndsl.onnx.exporting import export

        export(self, path, lengths, read)

    def load_weights(self, path: PathLike) -> None:
        """Takes every weight from a safetensors file, by key, or from a PyTorch `state_dict` by layer name."""
        weights = model_file.read_weights(path)
        if is_state_dict(weights, self.engine.graph):
            weights = from_state_dict(weights, self.engine.graph, path)
        _check_complete(self.engine.spec, weights, path)
        self.weights.update(weights)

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
        saved = self._saved(dict(self._engine.weights) if self._engine else {})
        return self.of, (saved, self.target, None, None, self._chosen_threads), self._engine and self._engine.draws

    def __setstate__(self, draws: int) -> None:
        self.engine.draws = draws

    def __copy__(self) -> Model:
        """Shares the weights."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def _saved(self, weights: Mapping[str, Any]) -> model_file.Saved:
        return model_file.Saved(self.spec, weights, self.preparation, self.seed, self._chosen_dtype, self.edges)

    def _bind(self, shapes: Mapping[str, Sequence[int]], weights: Mapping[str, Any]) -> None:
        if self._engine is None:
            spec = self.spec.with_shapes(shapes) if shapes else self.spec
            if all(layer.shape for layer in spec.graph.layers.values()):
                self._engine = Engine(spec, self._backend, self.seed, weights)
            self.spec = spec

    @contextmanager
    def _sized_by(self, data: Mapping[str, Array], targets: Mapping[str, Array], lengths: object) -> Iterator[None]:
        """Takes the shapes that wait for data from this, and lets go of them again if the data is then refused."""
        before = self._engine, self.spec
        try:
            if self._engine is None:
                self._bind(shapes_to_bind(self.spec.graph, data, targets, lengths), {})
            yield
        except ZooError:
            self._engine, self.spec = before
            raise

    def _seed_for_call(self, seed: int | None) -> int:
        return self.engine.fresh_number() if seed is None else whole_number(seed, "seed", 0)

    def _settle_with(self, options: Mapping[str, object]) -> Settle:
        for name in options.keys() - set(SETTLE):
            raise unknown("option of settling", name, SETTLE)
        given = {name: self.spec.option(name, value) for name, value in options.items() if value is not None}
        return changed_settle(self.spec.graph.settle, given)

    def _states(self, x: object, taker: str) -> tuple[Storage, Batch]:
        equilibrium.check_settles(self.spec.graph, taker)
        data = data_of(self.spec.graph, x)
        with self._sized_by(data, {}, None):
            return self.engine.prepare(data, {}, None, self.preparation.scaling)

    def _scored(
        self, lower: Callable[..., Program], x: object, y: object, lengths: object, training: bool
    ) -> tuple[Storage, dict[str, Array]]:
        backprop.check_has_loss(self.spec.graph)
        if self.edges:
            x, y, lengths = self.edges.examples(self.spec.graph, x, y, lengths)
        with self._examples(x, y, lengths, supervised=True) as (storage, batch):
            mode = Mode(training=training, ragged=lengths is not None, labelled=batch.labelled)
        compiled = self.engine.compiled(lower, storage, mode)
        batch = settling.Settler(self.engine, storage, batch, seed=0).batch_for([x.name for x in storage.graph.outputs])
        results = compiled.run(batch, self.engine.seeds("gradients"))
        return storage, dict(zip(compiled.program.outputs, results, strict=True))

    @contextmanager
    def _examples(self, x: object, y: object, lengths: object, supervised: bool) -> Iterator[tuple[Storage, Batch]]:
        graph = self.spec.graph
        data = data_of(graph, x)
        if not graph.inputs:
            raise ZooError("this network has no input, so it has no data to learn from")
        if data.keys() != {layer.name for layer in graph.inputs}:
            raise ZooError(
                f"training takes data for {listing(layer.name for layer in graph.inputs)}, and no other layer"
            )
        if any(array.ndim and not len(array) for array in data.values()):
            raise ZooError("the data has no rows")
        targets = targets_of(graph.outputs if supervised else (), y)
        with self._sized_by(data, targets, lengths):
            if not supervised and (waiting := [x.name for x in self.spec.graph.outputs if x.shape is None]):
                message = f"no `train` line takes targets, so nothing gives {listing(waiting)} a size"
                raise ZooError(message, hint="write the size in the spec")
            storage, batch = self.engine.prepare(data, targets, lengths, self.preparation.scaling)
            _check_long_enough(graph, batch)
            yield storage, batch


def _check_long_enough(graph: Graph, batch: Batch) -> None:
    longest = batch.extents.steps if batch.valid is None else int(batch.valid.sum(1).max())
    for output in graph.outputs:
        if output.target and (ahead := output.target.ahead) >= longest:
            message = f"`{output.name}` looks {ahead} ahead, and no sequence has more than {counted(longest, 'step')}"
            raise ZooError(message, hint="give longer sequences")


def _check_complete(spec: Spec, weights: Mapping[str, Any], path: PathLike) -> None:
    missing = [key for key in spec.graph.weights if key not in weights]
    unused = [key for key in weights if key not in spec.graph.weights]
    if missing or unused:
        found = {"it lacks": missing, "nothing uses its": unused}
        faults = [f"{what} {listing(keys)}" for what, keys in found.items() if keys]
        raise ZooError(f"{path} does not fit `{spec.graph.name}`: {'; '.join(faults)}")
