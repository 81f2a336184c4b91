"""`nndsl run`: a model's outputs and score for a file of data, or what it generates or samples."""

import sys
from argparse import Namespace
from collections.abc import Generator
from contextlib import closing, redirect_stdout
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from nndsl.cli.confusion import show_confusion
from nndsl.cli.delivery import check_output, deliver, is_picture, is_table
from nndsl.cli.destination import check_destination
from nndsl.cli.imported import by_layers, run_arrays, take_pixels, takes_whole_arrays
from nndsl.cli.making import generate_states, generate_steps, generate_text, sample, settling
from nndsl.cli.models import load_weights, open_model
from nndsl.cli.opening import (
    check_sized,
    files_of,
    waiting_layers,
)
from nndsl.cli.pictures import draw_results
from nndsl.cli.reports import scores_as_json, show_scores
from nndsl.cli.terminal import note, show_json
from nndsl.data.dataset import DataOptions, Dataset, LoadContext
from nndsl.data.loading import load, load_chunks
from nndsl.data.metrics import Accuracy, Score, scores, together
from nndsl.data.notes import Ledger, Note
from nndsl.data.prediction import as_trained, by_file_row, layers_read, predict
from nndsl.data.preprocessing import (
    Examples,
    filled_counts,
    inputs_of,
    settle_columns,
    targets_of,
    without_padding,
    without_unknown_characters,
)
from nndsl.data.readers.sources import format_of, rereadable
from nndsl.data.roles import imitated, visible
from nndsl.data.scaling import check_units
from nndsl.data.training import shape_given_by
from nndsl.data.writers.files import Piece
from nndsl.data.writers.results import kept_blocks, result_blocks
from nndsl.errors import ZooError
from nndsl.lower.programs import predictors_of
from nndsl.lower.sampling import sampled_layers
from nndsl.runtime.model import Model
from nndsl.runtime.progress import Report, progress
from nndsl.tensor.program import Array


def execute(options: Namespace) -> None:
    model = open_model(options, options.target, options.threads)
    options.input = options.input and rereadable(options.input)
    take_pixels(model, options, options.input, options.weights)
    if takes_whole_arrays(model, options):
        run_arrays(model, options)
        return
    model = by_layers(model, options.input)
    _check_request(model, options)
    if options.sample:
        _make_ready(model, options)
        sample(model, options)
    elif options.generate and model.preparation.vocabulary:
        generate_text(model, options)
    elif not options.input:
        generate_states(model, options)
    elif options.generate or is_picture(options.output):
        _from_whole_file(model, options)
    else:
        _predict(model, options)


def _check_request(model: Model, options: Namespace) -> None:
    graph = model.spec.graph
    if options.generate:
        names = [layer.name for layer, _ in predictors_of(graph)]
    elif not options.sample:
        names = list(layers_read(graph, options.read))
    elif graph.sequential:
        raise ZooError(f"`{graph.name}` has time, so it has no single examples to draw", hint="use `--generate STEPS`")
    else:
        names = sampled_layers(graph)
    if not options.generate and settling(options) and not set(names) & set(visible(graph)):
        flag = "--sweeps" if options.sweeps else "--temperature"
        raise ZooError(f"`{flag}` is for layers that settle, and `{names[0]}` is no visible layer of a symmetric group")
    if options.json and is_picture(options.output):
        raise ZooError("`--json` does not go with a picture", hint="run once for each")
    if options.keep and options.output and not is_table(options.output):
        raise ZooError(f"`--keep` adds columns, and {options.output} is no table", hint="write a `.csv` file")
    if options.output:
        inputs = [*files_of(options.spec, model.spec), options.input, options.labels, options.weights]
        check_destination(options.output, inputs)
        check_output(options.output, len(names), bool(options.generate and model.preparation.vocabulary))


def _examples(model: Model, dataset: Dataset, options: Namespace, note: Note) -> Examples:
    """The first chunk of a file also gives a spec its columns, the sizes of its inputs, and then its weights."""
    graph, preparation = model.spec.graph, model.preparation
    if not dataset.start:
        settle_columns(graph, dataset, DataOptions.of(options), preparation, note)
    if not (options.output or options.read):  # only a score is asked for, so no row can get out of step
        dataset = without_unknown_characters(dataset, preparation.vocabulary, note)
    examples = inputs_of(dataset, graph, preparation, note)
    if not dataset.start:
        unsized = [layer for layer in graph.inputs if layer.shape is None]
        model.bind_shapes({layer.name: shape_given_by(layer, examples.x[layer.name], examples) for layer in unsized})
        _make_ready(model, options, examples)
    for name in filter(preparation.scaling.__contains__, examples.x):
        layer, scaling = model.spec.graph.layers[name], preparation.scaling[name]
        values = without_padding(layer, examples.x[name], dataset.lengths)
        if layer.trend:  # its level may be anywhere, so only its changes tell
            values = scaling.centre + np.diff(values, axis=-1 - len(layer.sizes))
        check_units(name, scaling, values, dataset.path, note)
    return replace(examples, y=targets_of(dataset, model.spec.graph, preparation, note))


def _make_ready(model: Model, options: Namespace, examples: Examples | None = None) -> None:
    check_sized([name for name in waiting_layers(model.spec.graph) if not (examples and name in examples.x)])
    if options.weights:
        load_weights(model, options)


def _from_whole_file(model: Model, options: Namespace) -> None:
    """What follows the file, or a picture."""
    dataset = load(options.input, LoadContext.of(model.spec.graph, DataOptions.of(options), model.preparation, note))
    examples = _examples(model, dataset, options, note)
    if options.generate:
        generate_steps(model, dataset, examples, options)
        return
    examples = as_trained(model, examples, options.read)
    with progress(len(examples)) as report:
        results, found = _scored_results(model, dataset, examples, options, report)
    _check_scored(found, options)
    draw_results(options.output, model, results, dataset, examples)
    _report(found, bool(options.labels))


def _predict(model: Model, options: Namespace) -> None:
    graph = model.spec.graph
    found: dict[str, Score] = {}
    document: dict[str, Any] = {"rows": 0}
    ledger = Ledger(note)

    def gives_rows() -> bool:
        return options.output or not (options.labels or (found and model.preparation.vocabulary and not options.read))

    def pieces() -> Generator[Piece, None, None]:
        context = LoadContext.of(graph, DataOptions.of(options), model.preparation, ledger)
        chunks, rows = load_chunks(options.input, context, whole=bool(imitated(graph)))
        with progress(rows) as report:
            for dataset in chunks:
                examples = as_trained(model, _examples(model, dataset, options, ledger), options.read)
                results, scored = _scored_results(model, dataset, examples, options, report)
                found.update(together(found, scored))
                by_row = by_file_row(graph, dataset, results)
                results = by_row or results
                document["rows"] += (count := len(next(iter(results.values()))))
                if gives_rows():
                    kept = kept_blocks(dataset, options.keep, count, bool(by_row))
                    layout = (True, None) if by_row else (examples.is_series, examples.lengths)
                    yield results, partial(result_blocks, model, results, *layout, not options.read, kept)
        _check_scored(found, options)
        ledger.close()

    with closing(pieces()) as made:
        deliver(made, options.output, document if options.json else None)
    sys.stdout.flush()
    if options.json:
        show_json(document | {"scores": scores_as_json(found), "filled": filled_counts(ledger)})
    else:
        with redirect_stdout(sys.stderr if gives_rows() and not options.output else sys.stdout):  # rows stay a table
            _report(found, bool(options.labels or options.predict or format_of(options.input) == "images"))


def _report(found: dict[str, Score], in_full: bool) -> None:
    show_scores(found)
    for name, score in found.items():
        if in_full and isinstance(score, Accuracy):
            show_confusion(score, name * (len(found) > 1))


def _scored_results(
    model: Model, dataset: Dataset, examples: Examples, options: Namespace, report: Report
) -> tuple[dict[str, Array], dict[str, Score]]:
    names = list(layers_read(model.spec.graph, options.read))
    read = list(dict.fromkeys([*names, *examples.y]))
    results = predict(model, examples, read, report, dataset.start, **settling(options))
    for name in imitated(model.spec.graph).keys() & names:
        note(f"`{name}` is made up, and only scored against {dataset.path}; `--sample N` needs no input")
    return {name: results[name] for name in names}, scores(model, examples, results)


def _check_scored(found: dict[str, Score], options: Namespace) -> None:
    if options.labels and not found:
        raise ZooError(f"{options.labels} has no label to score against")
