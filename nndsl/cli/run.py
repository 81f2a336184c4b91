"""`nndsl run`: a model's outputs and score for a file of data, or what it generates."""

import unicodedata
from argparse import Namespace
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from nndsl.api import load_model
from nndsl.cli.destination import check_destination
from nndsl.cli.inputs import column_names, open_dataset
from nndsl.cli.opening import (
    check_sized,
    files_of,
    is_model,
    open_spec,
    refuse_spec_options,
    waiting_layers,
    with_shapes,
)
from nndsl.cli.reports import show_results, show_scores
from nndsl.cli.terminal import note, say, show
from nndsl.data.columns import Column
from nndsl.data.dataset import without_strangers
from nndsl.data.examples import Examples, inputs_of, targets_of, without_padding
from nndsl.data.learning import Choices, chosen_columns, shape_given_by
from nndsl.data.prediction import as_trained, layers_read, predict
from nndsl.data.recipe import Recipe
from nndsl.data.results import Block, check_format, number_block, result_blocks, write_results
from nndsl.data.scaling import check_units
from nndsl.data.scores import scores
from nndsl.data.table import Table
from nndsl.errors import ZooError, counted
from nndsl.files import read_text, write_whole
from nndsl.lower.programs import predictors_of
from nndsl.runtime.model import Model
from nndsl.runtime.model_file import read_model
from nndsl.tensor.program import Array


def execute(options: Namespace) -> None:
    model = _open_model(options)
    graph, writes_text = model.spec.graph, options.generate and model.preparation.vocabulary
    count = len(predictors_of(graph) if options.generate else layers_read(graph, options.read))
    if options.output:
        inputs = [*files_of(options.spec, model.spec), options.input, options.labels, options.weights]
        check_destination(options.output, inputs)
        if not writes_text:
            check_format(options.output, count)
    if writes_text:
        _generate_text(model, options)
    elif not options.input:
        hint = "give the steps to go on from with `--input FILE`; only a model file knows the characters of a text"
        raise ZooError("this network has no vocabulary", hint=hint)
    elif options.generate:
        _generate_steps(model, _examples(model, options), options)
    else:
        _predict(model, _examples(model, options), options)


def _open_model(options: Namespace) -> Model:
    if is_model(options.spec):
        given = {"-D": options.params, "--network": options.network, "--shape": options.shape}
        refuse_spec_options(options.spec, given | {"--weights": options.weights, "--untrained": options.untrained})
        return load_model(options.spec, options.target, seed=options.seed, threads=options.threads)
    spec = with_shapes(open_spec(options.spec, options), options.shape)
    if spec.graph.weights and not (options.weights or options.untrained):
        hint = "run the model that `nndsl train` writes, give `--weights FILE`, or say `--untrained`"
        raise ZooError(f"`{spec.graph.name}` has not been trained, so its outputs would mean nothing", hint=hint)
    return Model(spec, options.target, seed=options.seed or 0, threads=options.threads)


def _examples(model: Model, options: Namespace) -> Examples:
    """Also gives a spec the sizes of its inputs, and then its weights."""
    preparation, recipe = model.preparation, Recipe.of(model.preparation)
    dataset = open_dataset(model.spec.graph, options.input, options, recipe)
    if isinstance(dataset.inputs, Table) and not recipe.columns:
        choices = Choices(column_names(dataset, options.columns), column_names(dataset, options.ignore))
        if not (columns := [Column(name) for name in chosen_columns(dataset, choices)]):
            raise ZooError(f"{dataset.path} has no column left to read")
        note(f"this network knows no column names, so it takes {counted(len(columns), 'column')} in their order")
        Recipe(columns, dataset.predicted, recipe.window).record(preparation)
    elif options.columns or options.ignore:
        raise ZooError("`--columns` and `--ignore` need a table, and a network that was not trained on one")
    if not (options.output or options.read):  # only a score is asked for, so no row can get out of step
        dataset = without_strangers(dataset, preparation.vocabulary, note)
    x = inputs_of(dataset, model.spec.graph, preparation, note)
    unlabelled = Examples(x, {}, dataset.lengths, dataset.is_series)
    unsized = [layer for layer in model.spec.graph.inputs if layer.shape is None]
    model.bind_shapes({layer.name: shape_given_by(layer, x[layer.name], unlabelled) for layer in unsized})
    check_sized([name for name in waiting_layers(model.spec.graph) if name not in x])
    if options.weights:
        _load_weights(model, options.weights)
    for name in filter(preparation.scaling.__contains__, x):
        values = without_padding(model.spec.graph.layers[name], x[name], dataset.lengths)
        check_units(name, preparation.scaling[name], values, dataset.path, note)
    return Examples(x, targets_of(dataset, model.spec.graph, preparation, note), dataset.lengths, dataset.is_series)


def _load_weights(model: Model, path: Path) -> None:
    model.load_weights(path)
    with suppress(ZooError):  # plain weights, with no model around them
        if read_model(path).preparation.scaling:
            note(f"`--weights` takes values as they are; to scale them as in training, use `nndsl run {path}`")


def _predict(model: Model, examples: Examples, options: Namespace) -> None:
    names, examples = list(layers_read(model.spec.graph, options.read)), as_trained(model, examples, options.read)
    results = predict(model, examples, list(dict.fromkeys([*names, *examples.y])))
    found, wanted = scores(model, examples, results), {name: results[name] for name in names}
    if options.labels and not found:
        raise ZooError(f"{options.labels} has no label to score against")
    score_only = options.labels or (found and model.preparation.vocabulary and not options.read)
    if options.output or not score_only:
        _deliver(options.output, wanted, result_blocks(model, wanted, examples.is_series, examples.lengths))
    show_scores(found, write=show if options.output or score_only else say)  # rows in a pipe must stay a table


def _generate_text(model: Model, options: Namespace) -> None:
    vocabulary = model.preparation.vocabulary or ""
    prime = unicodedata.normalize("NFC", read_text(options.input) if options.input else options.prime or "")
    text = prime + _generated(model, prime or ("\n" if "\n" in vocabulary else vocabulary[0]), options)
    if options.output:
        write_whole(options.output, text.encode())
        say(f"wrote {options.output}")
    else:
        show(text)


def _generate_steps(model: Model, prime: Examples, options: Namespace) -> None:
    if prime.lengths is not None:
        raise ZooError("`--generate` goes on from sequences of one length, so it takes no `lengths`")
    made = _generated(model, {name: x[None] if prime.is_series else x for name, x in prime.x.items()}, options)
    made = made if isinstance(made, dict) else dict.fromkeys(prime.x, made)
    results = {name: array[0] if prime.is_series else array for name, array in made.items()}
    titles = Recipe.of(model.preparation).inputs if prime.is_series else []
    _deliver(options.output, results, [number_block(name, array, titles) for name, array in results.items()])


def _generated(model: Model, prime: object, options: Namespace) -> Any:
    temperature = 1.0 if options.temperature is None else options.temperature
    return model.generate(prime, options.generate, temperature=temperature, seed=options.seed or 0)


def _deliver(path: Path | None, results: Mapping[str, Array], blocks: Sequence[Block]) -> None:
    if path is None:
        show_results(blocks)
    else:
        write_results(path, results, blocks)
        say(f"wrote {counted(len(blocks[0].values), 'row')} to {path}")
