"""A compiled network: it runs, learns, streams and is saved."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from types import EllipsisType
from typing import Any, cast

import numpy as np

from nndsl.errors import ZooError, unknown
from nndsl.files import PathLike
from nndsl.graph.ir import Settle, Trend
from nndsl.graph.options import SETTLE_OPTIONS, changed_settle
from nndsl.lower.variables import WeightLayout
from nndsl.runtime import dask_probe, settling
from nndsl.runtime.call import call
from nndsl.runtime.delays import WeightValues
from nndsl.runtime.device_call import call_on_device, is_on_device
from nndsl.runtime.engine import Engine, precision_name, whole_number
from nndsl.runtime.fast_path import cache_key
from nndsl.runtime.generation import Decoding, Until, generate
from nndsl.runtime.inputs.batch import Batch, data_of
from nndsl.runtime.inputs.tokenizer import texts_in
from nndsl.runtime.model_file import SavedModel, check_complete, read_weights, write_model
from nndsl.runtime.sampling import sample
from nndsl.runtime.settling import Settled
from nndsl.runtime.state import ModelState
from nndsl.runtime.state_dict import from_state_dict, is_state_dict
from nndsl.runtime.stream import Stream
from nndsl.runtime.text_generation import generate_text, is_prompt, with_ends
from nndsl.tensor.program import Array
from nndsl.training import evaluation
from nndsl.training.fit import fit
from nndsl.training.history import Epoch, History
from nndsl.training.loop import FitOptions


def _frames_for(x: object) -> Any:
    """The module `nndsl.data.frames` if `x` is a DataFrame, and else None. It imports Arrow, which is slow."""
    if not (hasattr(x, "iloc") and hasattr(x, "columns")):
        return None
    from nndsl.data import frames

    return frames


def _checked_shapes(shapes: object, taker: str) -> dict[str, tuple[int, ...]]:
    if not (isinstance(shapes, Mapping) and all(isinstance(shape, Sequence) for shape in shapes.values())):
        raise ZooError(f"{taker} takes a dict of shapes by layer name, not {shapes!r}")
    return {name: tuple(whole_number(size, name, 1) for size in shape) for name, shape in shapes.items()}


class Model(ModelState):
    """Arrays are (batch, ...), or (batch, time, ...) in a sequential network; several go in a dict by layer name."""

    @classmethod
    def of(
        cls,
        saved: SavedModel,
        target: str,
        seed: int | None,
        dtype: str | None,
        threads: int | None,
        precision: str | None = None,
    ) -> Model:
        seed = saved.seed if seed is None else seed
        dtype = dtype or saved.dtype
        model = cls(
            saved.spec, target, seed=seed, dtype=dtype, threads=threads, precision=precision, weights=saved.weights
        )
        model.preparation = saved.preparation
        model.edges = saved.edges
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

    def __call__(
        self,
        x: object = None,
        lengths: object = None,
        *,
        read: str | Sequence[str] | None = None,
        steps: int | None = None,
    ) -> Any:
        """The output; or a dict, of the outputs if there are several, or of the layers and values in `read`.

        `x` may name inner layers too, which clamps them: only what follows them runs. To a pretrained model it may be
        a list of texts, or of photos.
        `lengths` has each row's steps: an array or, with several clocks, a dict of them by input.
        `steps` is how long to run a clock that no data is on. With no data at all, there is one row.
        """
        if steps is not None:
            return call(self, x, lengths, read, steps, None)
        if self.edges and (self.edges.has_served(x) or not dask_probe.is_probe(x)):
            return self.edges.call(self.inner.__call__, self.spec.graph, self.by_column(x), lengths, read)
        if self.preparation.framing:  # ahead of the fast path, which would take pixels on any scale
            x, lengths = self.encoded(x, lengths) or (x, lengths)
        engine = self._engine
        scaling = self.preparation.scaling
        key = x.shape if type(x) is np.ndarray and lengths is None and read is None else cache_key(x, lengths, read)
        if engine and (fast_path := engine.fast_paths.get(key)):
            result = fast_path(x, lengths, scaling, 0)
            if result is not None:
                return result
        if self.preparation.tokenizer and (encoded := self.encoded(x, lengths)):
            return self(*encoded, read=read)
        if dask_probe.is_probe(x):
            return dask_probe.answer(x, read, self.spec.graph, self._backend.dtype, scaling, self.edges)
        if self.target == "cuda" and is_on_device(x):
            return call_on_device(self.engine, scaling, x, lengths, read)
        if self.spec.graph.sequential and (frames := _frames_for(x)) and frames.has_columns_of(self, x):
            return frames.predict_in_time(self, x, read)
        return call(self, self.by_column(x), lengths, read, None, key)

    def fit(
        self,
        x: object = None,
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
        A network with no input learns `online` from no `x`: for so many `steps=`, or for as long as its targets last.

        `holdout` is a fraction, or `(x, y)`. Training stops once the validation loss has not fallen for `patience`
        epochs, or when `callback` answers `True` to an epoch.
        The progress is kept in the file `checkpoint`, where `resume` finds it.
        Any other keyword replaces that option in each line whose rule has it: `epochs=5`, `optimizer="sgd(0.1)"`.
        """
        x, y, lengths = self._encoded_examples(x, y, lengths)
        if isinstance(holdout, tuple) and len(holdout) == 2:
            held = self._encoded_examples(holdout[0], holdout[1], None)
            holdout = held[:2] if held[2] is None else held
        chosen = FitOptions(
            holdout, patience, class_weight, sample_weight, callback, checkpoint, resume, shuffle, progress, options
        )
        if lengths is None and not self.edges and (frames := _frames_for(x)) and frames.is_raw(self, x, y, options):
            keywords = {name: value for name, value in vars(chosen).items() if name not in ("holdout", "rule_options")}
            return cast(History, frames.fit(self, x, y, holdout, options | keywords))
        return fit(self, x, y, lengths, chosen)

    def gradients(self, x: object, y: object = None, lengths: object = None) -> tuple[float, dict[str, Any]]:
        """The training loss and its gradient for each weight that learns. Every call draws the same random numbers."""
        x, y, lengths = self._encoded_examples(x, y, lengths)
        return evaluation.gradients(self, x, y, lengths)

    def loss(self, x: object = None, y: object = None, lengths: object = None) -> float:
        """The loss outside training: with no dropout or input noise, and with `running` averages."""
        x, y, lengths = self._encoded_examples(x, y, lengths)
        return evaluation.loss(self, x, y, lengths)

    def settle(self, x: object, *, clamp: object = None, seed: int | None = None, **options: object) -> Settled:
        """Lets the symmetric groups settle from `x`, which may name any of their layers; the others start at 0.

        `clamp` names layers that stay as given, or is a dict of masks of such units. `steps`, `order` and
        `temperature` replace those of the spec's `settle` line.
        """
        layout, batch = self._states(x, "settle")
        scaling = self.preparation.scaling | batch.recoded
        seed = self._seed_for_call(seed)
        return settling.settle(self.engine, layout, batch, scaling, self._settle_with(options), clamp, seed)

    def energy(self, states: object) -> Array:
        """For each row, of these states of all the layers that settle."""
        return settling.energy(self.engine, *self._states(states, "energy"))

    def sample(self, count: int, *, seed: int | None = None, **options: object) -> Any:
        """New examples. With no `seed`, each call draws anew. A symmetric group takes the options of `settle`."""
        if options:
            settling.check_settles(self.spec.graph, next(iter(options)))
        count = whole_number(count, "count", 0)
        settle = self._settle_with(options)
        return sample(self.engine, self.preparation.scaling, count, settle, self._seed_for_call(seed))

    def stream(
        self,
        *,
        read: str | Sequence[str] | None = None,
        given: Mapping[str, object] | None = None,
        lengths: object = None,
    ) -> Stream:
        """`given` has the whole of each input that is on another clock than the output, with these `lengths`."""
        return Stream(self, read, given, lengths)

    def generate(
        self,
        prime: object,
        steps: int,
        *,
        given: Mapping[str, object] | None = None,
        lengths: object = None,
        until: Until | EllipsisType = ...,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
    ) -> Any:
        """The `steps` that follow `prime`, which is (batch, time, ...), or a string for a model trained on text.

        `given` has the next `steps` of inputs that are known, by name, and the whole of those on another clock, with
        these `lengths`. A row ends at the token `until`, or at any of a list; and at a pretrained model's own end
        tokens, unless `until` is None. Such a model also takes a list of prompts, or the messages of a chat.
        Classes are drawn at `temperature`, where 0 takes the likeliest, from the `top_k` likeliest, and from the fewest
        of those that hold the share `top_p` of their chances. With no `seed`, each call draws anew.
        """
        decoding = Decoding(temperature, top_k, top_p, with_ends(until, self.preparation), seed)
        if self.preparation.tokenizer and (prompt := prime if is_prompt(prime) else texts_in(prime)) is not None:
            if given or lengths is not None:
                raise ZooError("this model has one input, so a prompt takes no `given` or `lengths`")
            return generate_text(self.engine, self.preparation, prompt, steps, decoding)
        return generate(self.engine, self.preparation, self.by_column(prime), steps, given, lengths, decoding)

    def save(self, path: PathLike) -> None:
        write_model(path, self.saved())

    def to_onnx(
        self, path: PathLike, *, lengths: bool = False, read: str | Sequence[str] | None = None, stream: bool = False
    ) -> None:
        """Writes what a call computes as an ONNX file. With `lengths`, that takes an input of this name too.

        That of a pretrained model which reads whole texts always does.
        With `stream`, it takes the next steps and a state, and gives the next state too. A state of zeros is the start.
        """
        from nndsl.onnx.exporting import export

        export(self, path, lengths, read, stream)

    def export(
        self,
        path: PathLike,
        *,
        platform: str | None = None,
        cpu: str | None = None,
        steps: int | None = None,
        read: str | Sequence[str] | None = None,
        shapes: Mapping[str, Sequence[int]] | None = None,
        precision: str | None = None,
    ) -> list[Path]:
        """Writes a library that needs no Python, of the kind that the suffix names, and its header. Gives their paths.

        `steps` is the longest sequence, for a network that looks ahead or remembers every step. `shapes` has those of
        the inputs with a `?`. The `precision` is the model's, unless another is given.
        """
        from nndsl.library import export

        steps = None if steps is None else whole_number(steps, "steps", 1)
        sizes = _checked_shapes(shapes or {}, "`shapes`")
        return export(self, path, platform, cpu, steps, read, sizes, precision_name(precision or self.precision))

    def load_weights(self, path: PathLike) -> None:
        """Takes every weight from a safetensors file, by key, or from a PyTorch `state_dict` by layer name."""
        weights = read_weights(path)
        if is_state_dict(weights, self.engine.graph):
            weights = from_state_dict(weights, self.engine.graph, path)
        check_complete(self.engine.spec, weights, path)
        self.weights.update(weights)
        self.seen.complete = False

    def load_edge_list(
        self,
        table: object,
        key: str | None = None,
        *,
        base: int | None = None,
        names: Mapping[str, Sequence[object]] | None = None,
    ) -> None:
        """Gives the `random` arrow with this `key`, or the only one, the pairs in a table: a file or a DataFrame.

        Its columns are source, target and, optionally, weight and delay. `base` is the number of the first unit, where
        the table leaves that in doubt. `names` has, by layer, the names of the units in order.
        """
        from nndsl.data import frames
        from nndsl.data.edge_lists import EdgeList, sparse_weight
        from nndsl.data.readers.tables import read_table

        if not (_frames_for(table) or isinstance(table, str | os.PathLike)):
            raise ZooError(f"`load_edge_list` takes a path or a DataFrame, not {type(table).__name__}")
        graph, note = self.spec.graph, frames.log_note
        weight = sparse_weight(graph, key)
        with frames.naming_keywords():
            cells = read_table(Path(table), note) if isinstance(table, str | os.PathLike) else frames.whole_table(table)
            values = EdgeList(cells, graph, weight, note, base, {} if names is None else names).values(self.seed)
        self.start_from(values)

    def bind_shapes(self, shapes: Mapping[str, Sequence[int]]) -> None:
        """Gives shapes to inputs and outputs that have none, as the first `fit` otherwise would."""
        shapes = _checked_shapes(shapes, "`bind_shapes`")
        for name in shapes:
            if name not in self.spec.graph.layers or self.spec.graph.layers[name].shape is not None:
                raise ZooError(f"`{name}` is not a layer that waits for its shape")
        self._bind(shapes, {})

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
        saved = self.saved(WeightValues(self._engine.weights) if self._engine else self._starts)
        return (
            self.of,
            (saved, self.target, None, None, self._chosen_threads, self.precision),
            self._engine and self._engine.draws,
        )

    def __setstate__(self, draws: int) -> None:
        self.engine.draws = draws

    def __copy__(self) -> Model:
        """Shares the weights."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def by_column(self, x: object) -> object:
        """A DataFrame as arrays, if training recorded the names of its columns. All else stays as it is."""
        frames = self.preparation.columns and _frames_for(x)
        return frames.inputs_in(self, x) if frames and frames.has_columns_of(self, x) else x

    def encoded(self, x: Any, lengths: object) -> tuple[Array, object] | None:
        """A pretrained model's texts or photos as an array, with its `lengths`. None for any other data."""
        if tokenizer := self.preparation.tokenizer:
            if isinstance(x, str):
                raise ZooError("this model takes a list of texts", hint="for one, write `model([text])`")
            if (texts := texts_in(x)) is not None:
                if lengths is not None:
                    raise ZooError("texts have their own lengths", hint="leave out `lengths`")
                return tokenizer.rows(texts)
        elif framing := self.preparation.framing:
            from nndsl.data.photos import framed_photos

            if (photos := framed_photos(x, self.spec.graph.inputs[0], framing)) is not None:
                return photos, lengths
        return None

    def _encoded_examples(self, x: object, y: Any, lengths: object) -> tuple[object, object, object]:
        """Beside a pretrained model's texts or photos, its classes may be given by name."""
        if not (encoded := self.encoded(x, lengths)):
            return x, y, lengths
        classes = self.preparation.classes.get(self.spec.graph.outputs[0].name)
        if classes and np.ndim(y) == 1 and all(isinstance(label, str) for label in y):
            numbers = {name: number for number, name in enumerate(classes)}
            if unseen := [str(label) for label in y if label not in numbers]:
                raise unknown("class", unseen[0], classes)
            y = [numbers[label] for label in y]
        return encoded[0], y, encoded[1]

    def _seed_for_call(self, seed: int | None) -> int:
        return self.engine.fresh_number() if seed is None else whole_number(seed, "seed", 0)

    def _settle_with(self, options: Mapping[str, object]) -> Settle:
        for name in options.keys() - set(SETTLE_OPTIONS):
            raise unknown("option of settling", name, SETTLE_OPTIONS)
        given = {name: self.spec.option(name, value) for name, value in options.items() if value is not None}
        return changed_settle(self.spec.graph.settle, given)

    def _states(self, x: object, taker: str) -> tuple[WeightLayout, Batch]:
        settling.check_settles(self.spec.graph, taker)
        return self.checked_batch(data_of(self.spec.graph, self.by_column(x)))
