"""Trains a model on a dataset, for `train`, `sweep` and a DataFrame: split, prepare, fit, score. Nothing here prints.

The holdout is split off first, so that columns, classes and scaling are fitted on the training rows alone.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from nndsl.data import audio, pairs, preprocessing, windows
from nndsl.data.dataset import DataOptions, Dataset, LoadContext
from nndsl.data.loading import load
from nndsl.data.metrics import RMSE, Accuracy, Score, scores
from nndsl.data.notes import Note, discard, quoted
from nndsl.data.prediction import predict
from nndsl.data.preprocessing import Examples, examples_of, has_targets, leading_axes, within_lengths, without_padding
from nndsl.data.protocol import ModelLike
from nndsl.data.roles import any_rule, supervised, takes_tokens, visible
from nndsl.data.scaling import fitted_scaling
from nndsl.data.tables.names import UNSEEN
from nndsl.data.tables.schema import Schema
from nndsl.data.tables.table import Table
from nndsl.errors import ZooError, counted, listing
from nndsl.graph.activations import saturation_levels
from nndsl.graph.clocks import text_pair
from nndsl.graph.ir import Graph, Layer
from nndsl.runtime.inputs.batch import first_index, row_slices
from nndsl.runtime.inputs.pixels import PixelDepth
from nndsl.runtime.inputs.preparation import END, START, Preparation, TextInput
from nndsl.tensor.program import Array
from nndsl.training.fit import ReservedHoldout
from nndsl.training.history import History
from nndsl.training.holdout import split
from nndsl.training.progress import progress
from nndsl.training.targets import are_quantities, class_targets, decided, follows_inputs, open_outputs


@dataclass(frozen=True)
class TrainingData:
    """A file's content, and how it is to be used. It pickles, and training does not change it.

    With `is_fine_tuning`, it is for a model that has been trained, and is read as that model's first data was.
    """

    dataset: Dataset
    options: DataOptions
    is_fine_tuning: bool = False


@dataclass(frozen=True)
class Split:
    """`rows` are the numbers of the dataset's rows, or of a series' steps, that training sees.

    A series' `holdout` begins with `warm_up` steps of the training part, which are run but not scored.
    Each window of audio begins with a `washout`: steps that bring the state up from zero, and have no weight.
    """

    training: Examples
    holdout: Examples | None
    rows: Array
    warm_up: int = 0
    washout: int = 0


@dataclass(frozen=True)
class Trial:
    """`scores` are those of the holdout, by output or column, and empty if there is none."""

    split: Split
    history: History
    scores: Mapping[str, Score]


def read_training_data(graph: Graph, arguments: Any, note: Note, trained: Preparation | None = None) -> TrainingData:
    """From the parsed `arguments` of `train` or `sweep`."""
    options = DataOptions.of(arguments)
    dataset = load(arguments.data, LoadContext.of(graph, options, trained, note, is_training=True))
    if dataset.sample_rate and arguments.holdout is None:
        options = replace(options, holdout=audio.HOLDOUT)
    return TrainingData(dataset, replace(options, labels=None), trained is not None)


def check_options(graph: Graph, dataset: Dataset, options: DataOptions) -> None:
    """Refuses options that do not suit this network or this data."""
    is_table = isinstance(dataset.inputs, Table)
    if missing := [output.name for output in supervised(graph) if output.name not in dataset.targets]:
        hint = "give `--predict COLUMN` or `--labels FILE`" if is_table else "give `--labels FILE`"
        hint = "put the images of each class in a sub-folder of its name" if dataset.files else hint
        hint = "give the same recording with the effect on it: `--labels wet.wav`" if dataset.sample_rate else hint
        raise ZooError(f"there are no targets for {listing(missing)}", hint=hint)
    if (options.columns or options.ignore or options.by) and not is_table:
        raise ZooError(f"`--columns`, `--ignore` and `--by` choose from a table, and {dataset.path} is not one")
    if options.classes and not supervised(graph):
        raise ZooError(f"`--classes` is about targets, and `{graph.name}` takes none")
    if options.classes and dataset.sample_rate:
        raise ZooError(f"`--classes` does not go with audio, such as {dataset.path}")
    if options.window and not dataset.is_series:
        cause = f"{dataset.path} holds sequences already" if graph.sequential else f"`{graph.name}` has no time"
        raise ZooError(f"`--window` cuts a series into sequences, but {cause}")
    if options.trend and not (dataset.places is not None and windows.only_forecasts(graph)):
        raise ZooError("`--trend` is for a table over time, and a network that only foresees its next step")
    if options.trend and options.trend > len(dataset.table):
        raise ZooError(f"`--trend {options.trend}` is more than the {len(dataset.table):,} rows of {dataset.path}")
    if dataset.is_series and graph.indexes:
        hint = "name the column that tells the sequences apart with `--by COLUMN`, or give them in an .npz file"
        raise ZooError(f"`{graph.indexes[0][0]}` points at earlier steps, so {dataset.path} cannot be cut", hint=hint)


def run_trial(model: ModelLike, material: TrainingData, note: Note, **keywords: Any) -> Trial:
    """Trains the model, with these keywords of `Model.fit`. A `holdout` among them may be a dataset."""
    if not material.is_fine_tuning:
        model.unsize()
    if text_pair(model.spec.graph) and isinstance(material.dataset.inputs, Table):
        return _trial_on_pairs(model, material, note, **keywords)
    decide_outputs(model, material.dataset, material.options, note)
    prepared = prepare_fine_tuning if material.is_fine_tuning else prepare
    if material.dataset.sample_rate:
        prepared = partial(_prepare_audio, keeps_scaling=material.is_fine_tuning)
    parts = prepared(model, material.dataset, material.options, note)
    if isinstance(held := keywords.get("holdout"), Dataset):
        examples = examples_of(held, model.spec.graph, model.preparation, note)
        keywords["holdout"] = (examples.x, _targets(model, examples), examples.lengths)
    history = fit_split(model, parts, note, **for_rows(keywords, material.dataset, parts.rows))
    return scored(model, parts, history)


def for_rows(keywords: dict[str, Any], dataset: Dataset, rows: Array) -> dict[str, Any]:
    """The keywords of `fit`, with a `sample_weight` of the whole dataset cut down to the rows that it trains on."""
    weights = np.asarray(keywords.get("sample_weight"))
    return keywords | {"sample_weight": weights[rows]} if weights.shape[:1] == (len(dataset),) else keywords


def scored(model: ModelLike, parts: Split, history: History) -> Trial:
    if not parts.holdout:
        return Trial(parts, history, {})
    with progress(len(parts.holdout)) as report:
        results = predict(model, parts.holdout, (), report)
    return Trial(parts, history, scores(model, parts.holdout, results, parts.warm_up))


def _trial_on_pairs(model: ModelLike, material: TrainingData, note: Note, **keywords: Any) -> Trial:
    """The characters come from the training rows. The holdout is scored on the texts that the model writes alone."""
    graph = model.spec.graph
    dataset = material.dataset
    options = material.options
    texts = pairs.texts_of(dataset)
    if not len(rows := np.flatnonzero((texts[0] != "") & (texts[1] != ""))):
        raise ZooError(f"no row of {dataset.path} has both texts")
    if len(rows) < len(dataset):
        note(f"left out {counted(len(dataset) - len(rows), 'row')} with an empty text")
    unseen = None
    if material.is_fine_tuning and options.holdout:
        x, _, lengths = pairs.encoded(model, [side[rows] for side in texts], discard)
        unseen = model.seen.unseen(graph, x, {}, lengths)
    codes = [dataset.table.cells(name).coded[1] for name in dataset.schema.kinds]
    rows, held = split(codes, options.holdout, model.seed, in_order=options.in_order, among=rows, unseen=unseen)
    if not material.is_fine_tuning:
        for name, column, side, marks in zip(
            pairs.sides(graph), dataset.schema.kinds, texts, ("", START + END), strict=True
        ):
            vocabulary = _vocabulary(graph.layers[name], marks + "".join(side[rows]))
            model.preparation.texts[name] = TextInput(column, vocabulary, max(map(len, side[rows])))
        unsized = {name: text for name, text in model.preparation.texts.items() if graph.layers[name].shape is None}
        model.bind_shapes({name: (len(text.vocabulary),) for name, text in unsized.items()})
    if isinstance(given := keywords.get("holdout"), Dataset):
        keywords["holdout"] = pairs.encoded(model, pairs.texts_of(given), note)
    elif len(held):
        keywords["holdout"] = ReservedHoldout(pairs.encoded(model, [side[held] for side in texts], discard))
    examples = pairs.encoded(model, [side[rows] for side in texts], note)
    history = model.fit(*examples, **for_rows(keywords, dataset, rows))
    with progress(len(held)) as report:
        score = pairs.exact_match(pairs.translated(model, texts[0][held], note, report), texts[1][held])
    return Trial(Split(Examples(examples[0], {}), None, rows), history, {graph.outputs[0].name: score} if score else {})


def decide_outputs(model: ModelLike, dataset: Dataset, options: DataOptions, note: Note) -> None:
    """Makes an `auto` output linear if its targets are a quantity. Like a column's kind, that is read off all rows."""
    for output in open_outputs(model.spec):
        if options.classes or output.name not in dataset.targets:
            continue
        targets = dataset.targets[output.name]
        lead = leading_axes(output, dataset.is_series)
        if dataset.lengths is not None and output.per_step:
            targets = without_padding(output, targets, dataset.lengths)
            lead = 1
        declared = {dataset.table.spelled(name): kind for name, kind in options.kinds if dataset.schema.predicted}
        is_declared = any(declared.get(name) == "number" for name in dataset.schema.predicted)
        name = quoted(*dataset.schema.predicted or [output.name])
        is_whole = targets.dtype.kind in "iuf" and targets.shape[lead:] in ((), (1,)) and not (targets % 1 > 0).any()
        quantity = is_declared or are_quantities(targets, lead)
        if is_whole and not quantity and len(targets) == targets.size == len(dataset):
            quantity = follows_inputs(targets.ravel(), _numeric_inputs(dataset))
        if is_whole and quantity and not is_declared:
            note(f"{name} is taken as a quantity; `--classes` takes its values as classes")
        elif is_whole and not quantity and len(np.unique(targets[np.isfinite(targets)])) > 2:
            option = f"`-D {model.spec.undecided[0]}=linear`"
            note(f"the values of {name} are taken as classes; {option} predicts a quantity")
        model.spec = decided(model.spec, quantity)


def _numeric_inputs(dataset: Dataset) -> list[Array]:
    if not isinstance(dataset.inputs, Table):
        return [] if isinstance(dataset.inputs, str) else list(dataset.inputs.values())
    schema = dataset.schema
    names = (name for name, kind in schema.kinds.items() if kind == "number" and name not in schema.predicted)
    return [values for name in names if (values := dataset.table.cells(name).numbers) is not None]


def prepare(model: ModelLike, dataset: Dataset, options: DataOptions, note: Note) -> Split:
    """Fills in `model.preparation`, and the sizes that the spec leaves to the data."""
    graph = model.spec.graph
    preparation = model.preparation
    check_options(graph, dataset, options)
    rows = _usable_rows(graph, dataset, note)
    names = preprocessing.input_columns(graph, dataset, options, note) if isinstance(dataset.inputs, Table) else []
    raw = _raw_columns(dataset, names, options.holdout)
    rows, held = split(raw, options.holdout, model.seed, in_order=dataset.is_series or options.in_order, among=rows)
    columns = preprocessing.fit_columns(graph, dataset, names, rows, note) if names else []
    if dataset.places is not None and windows.only_forecasts(graph):
        columns = windows.with_trends(columns, dataset, rows, options.trend, note)
    usual = windows.usual_window(columns)
    if isinstance(text := dataset.inputs, str):
        usual = windows.TEXT_WINDOW
        preparation.vocabulary = _vocabulary(graph.inputs[0], text[: len(rows)])
        dataset = preprocessing.without_unknown_characters(dataset, preparation.vocabulary, note)
    window = windows.window_for(graph, len(rows), usual, options.window) if dataset.is_series else None
    schema = replace(dataset.schema, columns=columns, window=window, forward_fill=graph.sequential)
    schema.save_in(preparation)
    preparation.matching = dataset.matching
    preparation.classes = preprocessing.fit_classes(graph, dataset, options, rows, note)
    examples = examples_of(dataset, graph, preparation, note)
    _check_finite(graph, examples, dataset)
    training = examples.kept(rows)
    _bind_shapes(model, examples)
    parts = _split(model, examples, training, rows, held, window, note)
    if any(column.trend for column in columns):
        windows.follow_trend(model, training, columns)
    else:  # only a series keeps its rows with no target
        known = {name: y[~np.isnan(y).reshape(len(y), -1).any(1)] if window else y for name, y in training.y.items()}
        preparation.scaling = fitted_scaling(model.spec.graph, replace(training, y=known), set(preparation.classes))
    if window is None:
        _with_value_ranges(schema, model, dataset, training).save_in(preparation)
    return parts


def prepare_fine_tuning(model: ModelLike, dataset: Dataset, options: DataOptions, note: Note) -> Split:
    """For a model that has its weights. They were learned with its columns, classes and scaling, so those stay."""
    graph = model.spec.graph
    preparation = model.preparation
    check_options(graph, dataset, options)
    preprocessing.adopt_columns(graph, dataset, options, preparation, note)
    schema = Schema.of(preparation)
    dataset = preprocessing.without_unknown_characters(dataset, preparation.vocabulary, note)
    words = {name: y for name, y in dataset.targets.items() if y.dtype.kind == "U" and name not in preparation.classes}
    if words:  # a model that was fitted on numbers has no names for its classes yet
        named = replace(dataset, targets=words)
        preparation.classes |= preprocessing.fit_classes(graph, named, options, slice(None), note)
        note(f"the classes of this model had no names, and are now {quoted(*preparation.classes.get(min(words), ()))}")
    examples = examples_of(dataset, graph, preparation, note)
    _check_finite(graph, examples, dataset)
    if not _has_known_classes(model, examples).all():
        raise ZooError(f"{dataset.path} has classes that this model does not", hint="train it afresh, from its spec")
    rows = _usable_rows(graph, dataset, note)
    usable = examples.kept(rows)
    unseen = model.seen.unseen(graph, usable.x, usable.y, usable.lengths, usable.is_series) if options.holdout else None
    arrays = [*examples.x.values(), *examples.y.values()]
    rows, held = split(arrays, options.holdout, model.seed, in_order=usable.is_series, among=rows, unseen=unseen)
    if len(held) < round(options.holdout * len(usable)):
        note(f"only {counted(len(held), 'row')} can be held out: this model has trained on the others before")
    usual = schema.window or windows.SERIES_WINDOW
    window = windows.window_for(graph, len(rows), usual, None) if dataset.is_series else None
    replace(schema, window=schema.window or window).save_in(preparation)
    return _split(model, examples, examples.kept(rows), rows, held, window, note)


def _prepare_audio(model: ModelLike, dataset: Dataset, options: DataOptions, note: Note, keeps_scaling: bool) -> Split:
    """The end of the recording is held out, and the rest cut into windows."""
    graph = model.spec.graph
    preparation = model.preparation
    check_options(graph, dataset, options)
    assert dataset.sample_rate and isinstance(dataset.inputs, Mapping)
    recording = Examples(dataset.inputs, dataset.targets, is_series=True)
    length = audio.training_length(model, recording, options.holdout)
    training = recording.take(slice(length))
    usual = Schema.of(preparation).window or round(audio.WINDOW_SECONDS * dataset.sample_rate)
    window = windows.window_for(graph, length, usual, options.window)
    Schema(window=window).save_in(preparation)
    preparation.sample_rate = dataset.sample_rate
    _bind_shapes(model, recording)
    if not keeps_scaling:  # a gain alone, so that silence stays 0
        fitted = fitted_scaling(model.spec.graph, training, set())
        preparation.scaling = {name: replace(x, centre=np.zeros_like(x.centre)) for name, x in fitted.items()}
    takes_weights = not any_rule(graph, lambda rule: not rule.descends_loss)
    washout = int(audio.WASHOUT_SHARE * window) if takes_weights else 0
    training = windows.training_windows(training, graph, window, note, washout)
    return Split(training, recording if length < len(recording) else None, np.arange(length), length, washout)


def _split(
    model: ModelLike, examples: Examples, training: Examples, rows: Array, held: Array, window: int | None, note: Note
) -> Split:
    """Cuts the training part into windows where that is needed, and takes the `held` rows."""
    graph = model.spec.graph
    if window is None:
        schema = Schema.of(model.preparation)
        usual = windows.usual_window(schema.columns) + windows.steps_ahead(graph)
        descends = any_rule(graph, lambda rule: rule.descends_loss)
        is_cut = schema.by and windows.only_forecasts(graph) and descends and not graph.indexes
        if is_cut and len(training) < windows.ENOUGH_WINDOWS and training.x[graph.inputs[0].name].shape[1] > usual:
            model.seen.add(graph, training.x, training.y, training.lengths)
            training = windows.training_windows(training, graph, usual, note)  # or there would be too few updates
        return Split(training, examples.take(held) if len(held) else None, rows)
    model.seen.add_series(graph, training.x, training.y)  # `fit` only sees windows, which another split cuts otherwise
    training = windows.training_windows(training, graph, window, note)
    # An output at each step depends on all that came before, so it is scored from the series' start, as in `run`.
    warm_up = len(rows) if all(output.per_step for output in graph.outputs) else window
    return Split(training, examples.take(slice(len(rows) - warm_up, None)) if len(held) else None, rows, warm_up)


def shape_given_by(layer: Layer, array: Array, examples: Examples) -> tuple[int, ...]:
    if takes_tokens(layer):
        return (max(2, int(without_padding(layer, array, examples.lengths).max(initial=0)) + 1),)
    return array.shape[leading_axes(layer, examples.is_series) :]


def _has_known_classes(model: ModelLike, examples: Examples) -> Array:
    known = np.ones(len(examples), bool)
    for name in examples.y.keys() & model.preparation.classes.keys():
        known &= ~(examples.y[name] == UNSEEN).reshape(len(known), -1).any(1)
    return known


def _usable_rows(graph: Graph, dataset: Dataset, note: Note) -> Array:
    """The indices of the rows that have a target; of a series, of all."""
    rows = np.arange(len(dataset))
    if dataset.is_series:
        return rows
    rows = rows[has_targets(graph, Examples({"": rows}, dataset.targets, dataset.lengths))]
    if not len(rows):
        raise ZooError(f"no row of {dataset.path} has a target")
    if len(rows) < len(dataset):
        note(f"left out {counted(len(dataset) - len(rows), 'sequence' if dataset.schema.by else 'row')} with no target")
    return rows


def _raw_columns(dataset: Dataset, names: Sequence[str], holdout: float) -> list[Array]:
    """What tells one example from another before anything is fitted. A table's input columns go by their codes."""
    if dataset.is_series or dataset.schema.by or not holdout:
        return [np.arange(len(dataset))]
    if names:
        return [*(dataset.table.cells(name).coded[1] for name in names), *dataset.targets.values()]
    assert isinstance(dataset.inputs, Mapping)
    return [*dataset.inputs.values(), *dataset.targets.values()]


def _vocabulary(layer: Layer, text: str) -> str:
    vocabulary = "".join(sorted(set(text)))
    if len(vocabulary) < 2 or layer.shape not in (None, (len(vocabulary),)):
        needed = layer.shape[0] if layer.shape else "at least 2"
        message = f"the training text has {counted(len(vocabulary), 'different character')}, not {needed}"
        raise ZooError(message, layer.span, "leave out the size, and the text will give it" if layer.shape else None)
    return vocabulary


def _check_finite(graph: Graph, examples: Examples, dataset: Dataset) -> None:
    for name, array in examples.x.items():
        for span in row_slices(array) if array.dtype.kind == "f" else ():
            wrong = ~np.isfinite(array[span])
            lengths = None if examples.lengths is None else examples.lengths[span]
            wrong[~within_lengths(graph.layers[name], wrong, lengths)] = False
            if found := first_index(wrong):
                place = tuple(map(int, (span.start + found[0], *found[1:])))
                raise ZooError(f"{dataset.path} holds {array[place]} at index {place} of the data for `{name}`")


def _bind_shapes(model: ModelLike, examples: Examples) -> None:
    preparation = model.preparation
    shapes: dict[str, tuple[int, ...]] = {}
    for name, array in {**examples.x, **examples.y}.items():
        layer = model.spec.graph.layers[name]
        if layer.shape is not None:
            continue
        if name in preparation.classes:
            shapes[name] = (preprocessing.units_for(layer, len(preparation.classes[name])),)
        elif takes_tokens(layer) and (tokens := preparation.vocabulary or Schema.of(preparation).states(name)):
            shapes[name] = (len(tokens),)
        else:
            shapes[name] = shape_given_by(layer, array, examples)
    model.bind_shapes(shapes)


def _with_value_ranges(schema: Schema, model: ModelLike, dataset: Dataset, training: Examples) -> Schema:
    """Adds what it takes to read and draw images: each layer's range, its shape before flattening, and its depth."""
    layers = model.spec.graph.layers
    arrays = {name: x for name, x in {**training.x, **training.y}.items() if name not in model.preparation.classes}
    arrays = {name: x for name, x in arrays.items() if not (layers[name].per_step or takes_tokens(layers[name]))}
    in_file = {**dataset.row_shapes, **{name: y.shape[1:] for name, y in dataset.targets.items()}}
    ranges = {name: [float(array.min()), float(array.max())] for name, array in arrays.items()}
    images = {name: in_file[name] for name, x in arrays.items() if len(in_file.get(name, ())) > x.ndim - 1 == 1}
    inputs = {name: x.dtype for name, x in training.x.items() if name in arrays and not schema.columns}
    depths = {name: dataset.depth or PixelDepth.of_values(dtype, *ranges[name]) for name, dtype in inputs.items()}
    return replace(schema, ranges=ranges, images=images, depths=depths)


def fit_split(model: ModelLike, parts: Split, note: Note, **options: Any) -> History:
    """`Model.fit` on the training part, with the holdout scored after each epoch."""
    graph = model.spec.graph
    examples = parts.training
    scaling = model.preparation.scaling
    holdout = options.pop("holdout", None)
    if held := _holdout_for_epochs(model, parts):
        is_forecast = parts.holdout and parts.holdout.is_series and not model.preparation.vocabulary
        # Running a whole recording after each epoch would take longer than the epoch.
        score = partial(_series_score, model, parts) if is_forecast and not model.preparation.sample_rate else None
        holdout = ReservedHoldout((held.x, _targets(model, held), held.lengths), score, parts.washout)
    if parts.washout:
        rows, steps = examples.x[graph.inputs[0].name].shape[:2]
        options["sample_weight"] = np.broadcast_to(np.float32(np.arange(steps) >= parts.washout), (rows, steps))
    stores_patterns = any_rule(graph, lambda rule: rule.trains == "symmetric" and rule.empty_weight is not None)
    if patterns := _patterns(model, examples.x, note) if stores_patterns else {}:
        model.seen.add(graph, examples.x, examples.y, examples.lengths)  # `fit` only sees the rounded ones
    # Patterns must meet their two levels exactly, which a round trip through the scaling would not.
    model.preparation.scaling = {name: found for name, found in scaling.items() if name not in patterns}
    try:
        x = {**examples.x, **patterns}
        return model.fit(x, _targets(model, examples), examples.lengths, holdout=holdout, **options)
    finally:
        model.preparation.scaling = scaling


def _holdout_for_epochs(model: ModelLike, parts: Split) -> Examples | None:
    """The holdout, if a rule has both epochs and targets. A series comes in windows, as for the training loss."""
    graph = model.spec.graph
    held = parts.holdout
    if held is None or not any_rule(graph, lambda rule: rule.stops_early):
        return None
    if held.is_series:
        window = min(Schema.of(model.preparation).window or 0, parts.warm_up)
        ends = np.arange(parts.warm_up, len(held))
        if all(output.per_step for output in graph.outputs):
            held = held.take(slice(parts.warm_up - windows.steps_ahead(graph), None))
            ends = np.union1d(np.arange(window - 1, len(held), window - windows.steps_ahead(graph)), len(held) - 1)
        held = windows.windows_ending_at(held, graph, ends, min(window, len(held)))
    complete = has_targets(graph, held) & _has_known_classes(model, held)
    return held if complete.all() else held.take(complete) if complete.any() else None


def _series_score(model: ModelLike, parts: Split) -> float | None:
    """The first output's accuracy or RMSE, from the very figures that are reported at the end."""
    assert parts.holdout
    first = model.spec.graph.outputs[0].name
    results = predict(model, parts.holdout, [first])
    match found := list(scores(model, parts.holdout, results, parts.warm_up).values()):
        case [Accuracy(right=right, count=count)]:
            return right / count
    errors = [score for score in found if isinstance(score, RMSE)]
    return math.sqrt(np.average([x.rmse**2 for x in errors], weights=[x.count for x in errors])) if errors else None


def _targets(model: ModelLike, examples: Examples) -> dict[str, Array] | None:
    """The `y` for `fit`. Classes are numbers with no axis of units, whether or not the model has names for them."""
    targets = dict(examples.y)
    for name, y in examples.y.items():
        output = model.spec.graph.layers[name]
        if name in model.preparation.classes or y.ndim < 1 + output.per_step + len(output.shape or ()):
            targets[name] = class_targets(output, output.shape, y)
    return targets or None


def _patterns(model: ModelLike, x: Mapping[str, Array], note: Note) -> dict[str, Array]:
    """The data of the visible layers that are scaled, each value at the nearer of its unit's two levels."""
    graph = model.spec.graph
    patterns = {}
    for name in visible(graph):
        if (scaling := model.preparation.scaling.get(name)) and (ends := saturation_levels(graph.layers[name].cell)):
            scaled = scaling.applied(x[name], np.dtype(np.float32))
            patterns[name] = np.array(ends, np.float32)[(scaled > sum(ends) / 2).view(np.uint8)]
            if count := int((~np.isclose(scaled, patterns[name], atol=1e-4)).sum()):
                note(f"`hebb` stores patterns of two levels, so {counted(count, 'value')} went to the nearer end")
    return patterns
