"""`nndsl run --generate` and `--sample`: what a model makes up."""

import unicodedata
from argparse import Namespace
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nndsl.cli.delivery import deliver, is_picture
from nndsl.cli.pictures import draw_continuation, draw_sheet, undrawable
from nndsl.cli.terminal import say, show
from nndsl.data.dataset import Dataset
from nndsl.data.names import codes_of
from nndsl.data.notes import quoted
from nndsl.data.preprocessing import Examples
from nndsl.data.readers.sources import read_characters
from nndsl.data.roles import takes_tokens, visible
from nndsl.data.scaling import spanning
from nndsl.data.schema import Schema
from nndsl.data.series import continued
from nndsl.data.table import Table
from nndsl.data.writers.results import Block, number_block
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
    graph, schema = model.spec.graph, Schema.of(model.preparation)
    drawn = model.sample(options.sample, seed=options.seed or 0, **settling(options))
    results = drawn if isinstance(drawn, dict) else dict.fromkeys(sampled_layers(graph), drawn)
    for name in set(visible(graph)) - model.preparation.scaling.keys() - model.engine.codings.keys():
        ends, written = levels(graph.layers[name].cell), tuple(schema.ranges.get(name, ()))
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
    if others or not (states := Schema.of(model.preparation).states(layer.name)):
        hint = "give the series so far with `--input FILE`"
        hint += "; only a model file knows the characters of a text" * takes_tokens(layer)
        raise ZooError("there is nothing to go on from", hint=hint)
    if is_picture(options.output):
        raise undrawable(options.output, layer.name)
    first = states[0] if options.prime is None else options.prime
    prime = codes_of(np.array([[first]]), states, model.preparation.matching, "`--prime`")
    if not prime[0, 0] >= 0:
        raise unknown("state", options.prime, states)
    _deliver_rows(model, {layer.name: _generated(model, prime, options)[0]}, True, options)


def generate_steps(model: Model, dataset: Dataset, prime: Examples, options: Namespace) -> None:
    """A table gets a row for each step, of one sequence after another."""
    batch = Examples({name: x[None] for name, x in prime.x.items()}, {}) if prime.is_series else prime
    made = _continuations(model, batch, options)
    results = {name: array[0] if prime.is_series else array for name, array in made.items()}
    if is_picture(options.output):
        draw_continuation(options.output, model, results, dataset, prime)
    elif dataset.steps is None:
        _deliver_rows(model, results, prime.is_series, options, _kept(dataset, options))
    else:
        rows = {name: array.reshape(-1, *array.shape[2:]) for name, array in made.items()}
        _deliver_rows(model, rows, True, options, _kept(dataset, options))


def _continuations(model: Model, batch: Examples, options: Namespace) -> dict[str, Array]:
    """Each sequence goes on from its own last step, so those of each length are run together."""
    lengths = np.full(len(batch), next(iter(batch.x.values())).shape[1]) if batch.lengths is None else batch.lengths
    parts = []
    for length in np.unique(lengths):
        made = _generated(model, {name: x[lengths == length, : int(length)] for name, x in batch.x.items()}, options)
        parts.append(made if isinstance(made, dict) else dict.fromkeys(batch.x, made))
    places = lengths.argsort(kind="stable").argsort()
    return {name: np.concatenate([part[name] for part in parts])[places] for name in parts[0]}


def _kept(dataset: Dataset, options: Namespace) -> list[Block]:
    """The name of each sequence, and the columns of `--keep` as they would go on."""
    if options.keep and not isinstance(dataset.inputs, Table):
        raise ZooError(f"`--keep` goes on with a column of a table, and {dataset.path} is not one")
    by = dataset.by
    sequences = [slice(None)] if dataset.steps is None else [slice(rows[0], rows[-1] + 1) for rows in dataset.steps]
    blocks = []
    for name in dict.fromkeys([*by, *dataset.column_names(options.keep)]):
        cells: list[str] = []
        for rows in sequences:
            past = list(dataset.table.cells(name)[rows])
            if not (later := past[-1:] * options.generate if name in by else continued(past, options.generate)):
                hint = "it must rise in even steps, as whole numbers or as dates such as 2024-01-31"
                raise ZooError(f"cannot tell how the column {quoted(name)} of {dataset.path} goes on", hint=hint)
            cells += later
        blocks.append(number_block(name, np.array(cells, object)))
    return blocks


def _generated(model: Model, prime: object, options: Namespace) -> Any:
    temperature = 1.0 if options.temperature is None else options.temperature
    return model.generate(prime, options.generate, temperature=temperature, seed=options.seed or 0)


def _deliver_rows(
    model: Model, results: Mapping[str, Array], are_like_input: bool, options: Namespace, kept: Sequence[Block] = ()
) -> None:
    """Rows that are like those of the training table get its column names."""
    graph, schema, blocks = model.spec.graph, Schema.of(model.preparation), list(kept)
    for name, values in results.items():
        states = schema.states(name) if takes_tokens(graph.layers[name]) else None
        titles = schema.titles(graph, graph.layers[name]) if are_like_input else []
        values = np.array(states, object)[values] if states else values
        blocks.append(number_block(name, values, titles, model.preparation.scaling.get(name)))
    deliver([(results, lambda: blocks)], options.output)
