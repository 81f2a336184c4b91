"""`nndsl run --generate` and `--sample`: what a model makes up."""

import unicodedata
from argparse import Namespace
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nndsl.cli.delivery import delivery, is_picture
from nndsl.cli.pictures import draw_continuation, draw_sheet, undrawable
from nndsl.cli.terminal import say, show
from nndsl.data.categories import numbered
from nndsl.data.clock import continued
from nndsl.data.dataset import Dataset
from nndsl.data.examples import Examples
from nndsl.data.inputs import column_names
from nndsl.data.layout import takes_tokens
from nndsl.data.recipe import Recipe
from nndsl.data.results import Block, number_block
from nndsl.data.roles import visible
from nndsl.data.scaling import spanning
from nndsl.data.sources import read_characters
from nndsl.data.table import Table
from nndsl.errors import ZooError, unknown
from nndsl.files import write_whole
from nndsl.graph.responses import levels
from nndsl.lower.sampling import sampled_layers
from nndsl.runtime.model import Model
from nndsl.tensor.program import Array


def settling(options: Namespace) -> dict[str, Any]:
    """The options that replace those of the spec's `settle` line."""
    given = {"steps": options.sweeps, "temperature": options.temperature}
    return {name: value for name, value in given.items() if value is not None}


def sample(model: Model, options: Namespace) -> None:
    graph, recipe = model.spec.graph, Recipe.of(model.preparation)
    drawn = model.sample(options.sample, seed=options.seed or 0, **settling(options))
    results = drawn if isinstance(drawn, dict) else dict.fromkeys(sampled_layers(graph), drawn)
    for name in set(visible(graph)) - model.preparation.scaling.keys() - model.engine.codings.keys():
        ends, written = levels(graph.layers[name].cell), tuple(recipe.ranges.get(name, ()))
        if ends and {ends, written} == {(0, 1), (-1, 1)}:  # files before format 5 record no coding
            results[name] = spanning(written[0], written[1], ends).undone(results[name])
    if is_picture(options.output):
        draw_sheet(options.output, model, results)
    else:
        _deliver_rows(model, results, True, options)


def generate_text(model: Model, options: Namespace) -> None:
    if options.keep:
        raise ZooError("`--keep` adds columns, and this model generates text")
    vocabulary = model.preparation.vocabulary or ""
    prime = read_characters(options.input) if options.input else unicodedata.normalize("NFC", options.prime or "")
    text = prime + _generated(model, prime or ("\n" if "\n" in vocabulary else vocabulary[0]), options)
    if options.output:
        write_whole(options.output, text.encode())
        say(f"wrote {options.output}")
    else:
        show(text)


def generate_states(model: Model, options: Namespace) -> None:
    """From the state that `--prime` names, or else from the first."""
    layer, *others = model.spec.graph.inputs
    if others or not (states := Recipe.of(model.preparation).states(layer.name)):
        hint = "give the series so far with `--input FILE`"
        hint += "; only a model file knows the characters of a text" * takes_tokens(layer)
        raise ZooError("there is nothing to go on from", hint=hint)
    if is_picture(options.output):
        raise undrawable(options.output, layer.name)
    prime = numbered(np.array([[states[0] if options.prime is None else options.prime]]), states)
    if not prime[0, 0] >= 0:
        raise unknown("state", options.prime, states)
    _deliver_rows(model, {layer.name: _generated(model, prime, options)[0]}, True, options)


def generate_steps(model: Model, dataset: Dataset, prime: Examples, options: Namespace) -> None:
    if prime.lengths is not None:
        raise ZooError("`--generate` goes on from sequences of one length, so it takes no `lengths`")
    made = _generated(model, {name: x[None] if prime.is_series else x for name, x in prime.x.items()}, options)
    made = made if isinstance(made, dict) else dict.fromkeys(prime.x, made)
    results = {name: array[0] if prime.is_series else array for name, array in made.items()}
    if is_picture(options.output):
        draw_continuation(options.output, model, results, dataset, prime)
    else:
        _deliver_rows(model, results, prime.is_series, options, _kept(dataset, options))


def _kept(dataset: Dataset, options: Namespace) -> list[Block]:
    if options.keep and not (isinstance(dataset.inputs, Table) and dataset.is_series):
        raise ZooError(f"`--keep` goes on with a column of one series in a table, and {dataset.path} is not that")
    names = column_names(dataset, options.keep)
    return [number_block(name, continued(dataset.table, name, options.generate)) for name in names]


def _generated(model: Model, prime: object, options: Namespace) -> Any:
    temperature = 1.0 if options.temperature is None else options.temperature
    return model.generate(prime, options.generate, temperature=temperature, seed=options.seed or 0)


def _deliver_rows(
    model: Model, results: Mapping[str, Array], are_like_input: bool, options: Namespace, kept: Sequence[Block] = ()
) -> None:
    """Rows that are like those of the training table get its column names."""
    graph, recipe, blocks = model.spec.graph, Recipe.of(model.preparation), list(kept)
    for name, values in results.items():
        states = recipe.states(name) if takes_tokens(graph.layers[name]) else None
        titles = recipe.titles(graph, graph.layers[name]) if are_like_input else []
        blocks.append(number_block(name, np.array(states, object)[values] if states else values, titles))
    with delivery(options.output) as deliver:
        deliver(results, lambda: blocks)
