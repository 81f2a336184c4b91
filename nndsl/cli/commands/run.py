"""`nndsl run`: gives a model's results and scores for a file of data, or what it generates or samples."""

import sys
import unicodedata
from argparse import Namespace
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, redirect_stdout
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from nndsl.cli import imported, reports, resolve
from nndsl.cli.arguments import RECORDING, records
from nndsl.cli.attention import draw_attention
from nndsl.cli.prompting import continue_prompt
from nndsl.cli.recording import (
    can_record,
    check_recording_output,
    is_forecast_read,
    is_recorded,
    record_data,
    record_steps,
)
from nndsl.cli.results import (
    check_output,
    deliver,
    deliver_audio,
    draw_forecast,
    draw_montage,
    draw_results,
    is_picture,
    undrawable,
)
from nndsl.cli.terminal import note, say, show, show_json
from nndsl.cli.translation import translate
from nndsl.data import audio, loading, prediction, preprocessing, roles, texts
from nndsl.data.dataset import DataOptions, Dataset, LoadContext
from nndsl.data.future import Future, split_future
from nndsl.data.metrics import Score, merged_scores, scored_blocks, scores
from nndsl.data.notes import Note, NoteAggregator, quoted
from nndsl.data.preprocessing import Examples
from nndsl.data.readers.sources import format_of, read_characters, rereadable
from nndsl.data.scaling import check_units, spanning
from nndsl.data.tables.names import codes_of
from nndsl.data.tables.schema import Schema
from nndsl.data.tables.table import Table
from nndsl.data.tables.time_index import continued
from nndsl.data.training import shape_given_by
from nndsl.data.writers.files import ARRAY_WRITERS, Piece
from nndsl.data.writers.results import ColumnGroup, columns_of, kept_columns, result_columns
from nndsl.data.writers.wav import is_wav
from nndsl.draw.themes import check_theme
from nndsl.errors import ZooError, unknown
from nndsl.files import write_atomically
from nndsl.graph.activations import saturation_levels
from nndsl.graph.clocks import text_pair
from nndsl.lower.generation import predictors_of
from nndsl.lower.programs import sampled_layers
from nndsl.model import Model
from nndsl.runtime.fetches import fetches_for
from nndsl.tensor.program import Array
from nndsl.training.progress import Report, progress


def execute(options: Namespace) -> None:
    check_theme(options.theme)
    model = resolve.open_trained(options, options.target, options.threads)
    options.input = options.input and rereadable(options.input)
    if model.preparation.texts and not (options.input and format_of(options.input) == "arrays"):
        if records(options):
            raise ZooError(f"this model translates texts, so {RECORDING} are not for it")
        translate(model, options)
        return
    takes_text = bool(model.preparation.tokenizer) and not (options.input and format_of(options.input) == "arrays")
    if options.chat and not takes_text:
        raise ZooError("`--chat` is for a pretrained language model, and a text")
    if takes_text:
        _on_text(model, options)
        return
    if options.text and model.preparation.framing:
        raise ZooError("this model takes photos, and no `--text`", hint="give `--input` a photo, or a folder of them")
    if options.text or (text_pair(model.spec.graph) and options.input and format_of(options.input) != "arrays"):
        hint = "`--generate STEPS --prime TEXT` continues one" if model.preparation.vocabulary else None
        raise ZooError("this model was not trained on pairs of texts, so it cannot translate", hint=hint)
    imported.take_pixels(model, options, options.input, options.weights)
    if imported.takes_whole_arrays(model, options):
        imported.run_arrays(model, options)
        return
    model = imported.by_layers(model, options.input)
    _check_request(model, options, is_text=bool(options.generate and model.preparation.vocabulary))
    if options.sample:
        sample(model, options)
    elif options.steps:
        run_for_steps(model, options)
    elif options.generate and model.preparation.vocabulary:
        generate_text(model, options)
    elif not options.input:
        generate_states(model, options)
    else:
        _on_data(model, options)


def _on_text(model: Model, options: Namespace) -> None:
    """For a model with a tokenizer."""
    is_language_model = any(output.ahead for output in model.spec.graph.outputs)
    if options.generate and not is_language_model:
        raise ZooError("this model reads texts, and does not write them", hint="give `--text TEXT` or `--input FILE`")
    if is_language_model and not (options.generate or options.read):
        raise ZooError("this model continues a text", hint="give `--generate STEPS --prime TEXT`")
    if options.generate and options.text:
        raise ZooError("`--text` is for a text to read", hint="give the text to continue as `--prime`")
    if options.steps or options.pixels:
        raise ZooError("this model takes texts, and no `--steps` or `--pixels`")
    _check_request(model, options, is_text=bool(options.generate))
    if options.generate:
        continue_prompt(model, options)
    else:
        _on_data(model, options)


def _on_data(model: Model, options: Namespace) -> None:
    if is_recorded(model, options):
        ledger = NoteAggregator(note)
        context = LoadContext.of(model.spec.graph, DataOptions.of(options), model.preparation, ledger)
        chunks, rows = _chunks(options, context, whole=False)
        record_data(model, options, ((chunk, _examples(model, chunk, options, ledger)) for chunk in chunks), rows)
        ledger.close()
    elif options.generate or is_picture(options.output):
        _from_whole_file(model, options)
    else:
        _predict(model, options)


def _chunks(options: Namespace, context: LoadContext, whole: bool) -> loading.Chunks:
    if options.text:
        return iter([texts.from_texts(Path("--text"), options.text, context)]), len(options.text)
    return loading.load_chunks(options.input, context, whole)


def _check_request(model: Model, options: Namespace, is_text: bool) -> None:
    """Refuses options that this network cannot honour, before any data is read."""
    graph = model.spec.graph
    if options.steps and not graph.sequential:
        hint = "give `--input FILE`" if graph.inputs else "use `--sample N`"
        raise ZooError(f"`{graph.name}` has no time, so it takes no `--steps`", hint=hint)
    if options.generate:
        names = [layer.name for layer, _ in predictors_of(graph, roles.known_ahead(graph))]
    elif not options.sample:
        names = list(prediction.layers_read(graph, options.read))
    elif graph.sequential:
        hint = "use `--generate STEPS`" if graph.inputs else "use `--steps N`"
        raise ZooError(f"`{graph.name}` has time, so it has no single examples to draw", hint=hint)
    else:
        names = sampled_layers(graph)
    if not options.generate and resolve.settle_options(options) and not set(names) & set(roles.visible(graph)):
        flag = "--sweeps" if options.sweeps else "--temperature"
        raise ZooError(f"`{flag}` is for layers that settle, and `{names[0]}` is no visible layer of a symmetric group")
    if options.json and is_picture(options.output):
        raise ZooError("`--json` does not go with a picture", hint="run once for each")
    if options.output:
        if options.keep and (is_picture(options.output) or options.output.suffix.lower() in ARRAY_WRITERS):
            raise ZooError(f"`--keep` adds columns, and {options.output} is no table", hint="write a `.csv` file")
        inputs = [*resolve.files_of(options.spec, model.spec), options.input, options.labels, options.weights]
        resolve.check_destination(options.output, inputs)
        if is_recorded(model, options):
            check_recording_output(options, len(names))
        elif is_wav(options.output):
            _check_audio_request(options, len(names))
        else:
            check_output(options.output, len(names), is_text)


def _check_audio_request(options: Namespace, results: int) -> None:
    if options.generate or not options.input:
        raise ZooError(f"cannot write {options.output}: audio is only made from audio", hint="write an .npy file")
    if format_of(options.input) != "audio":
        raise ZooError(f"cannot write {options.output}: {options.input} is not a WAV file", hint="write an .npy file")
    if results > 1:
        raise ZooError(f"{options.output} can hold one layer, not {results}", hint="choose one with `--read`")


def _examples(model: Model, dataset: Dataset, options: Namespace, note: Note) -> Examples:
    """Encodes a chunk. The first also gives a spec its columns, the sizes of its inputs, and then its weights."""
    graph = model.spec.graph
    preparation = model.preparation
    if not dataset.start:
        preparation.sample_rate = preparation.sample_rate or dataset.sample_rate
        preprocessing.adopt_columns(graph, dataset, DataOptions.of(options), preparation, note)
    if not (options.output or options.read):  # only a score is asked for, so no row can get out of step
        dataset = preprocessing.without_unknown_characters(dataset, preparation.vocabulary, note)
    examples = preprocessing.inputs_of(dataset, graph, preparation, note)
    if not dataset.start:
        unsized = [layer for layer in graph.inputs if layer.shape is None]
        model.bind_shapes({layer.name: shape_given_by(layer, examples.x[layer.name], examples) for layer in unsized})
        _make_ready(model, options, examples)
    for name in filter(preparation.scaling.__contains__, examples.x):
        layer = model.spec.graph.layers[name]
        scaling = preparation.scaling[name]
        values = preprocessing.without_padding(layer, examples.x[name], dataset.lengths)
        if layer.trend:  # its level may be anywhere, so only its changes tell
            values = scaling.centre + np.diff(values, axis=-1 - len(layer.sizes))
        if preparation.framing and not dataset.files:
            from nndsl.data.photos import check_scale

            check_scale(values)
        check_units(name, scaling, values, dataset.path, note)
    return replace(examples, y=preprocessing.encoded_targets(dataset, model.spec.graph, preparation, note))


def _make_ready(model: Model, options: Namespace, examples: Examples | None = None) -> None:
    """Checks that no size is open but those that the examples give, and loads `--weights`."""
    resolve.check_sized(
        [name for name in resolve.waiting_layers(model.spec.graph) if not (examples and name in examples.x)]
    )
    resolve.load_weights(model, options)


def _from_whole_file(model: Model, options: Namespace) -> None:
    """Continues the file, or draws the results: neither can be done a chunk at a time."""
    context = LoadContext.of(model.spec.graph, DataOptions.of(options), model.preparation, note)
    (dataset,), _ = _chunks(options, context, whole=True)
    if options.generate:
        generate_steps(model, dataset, options)
        return
    examples = prediction.as_trained(model, _examples(model, dataset, options, note), options.read)
    if options.read and fetches_for(model.spec.graph, examples.x, options.read).key_clocks:
        draw_attention(options.output, model, examples, options.read[0], options.theme)
        return
    if not examples.is_series and can_record(model, options) and not is_forecast_read(model, options):
        record_data(model, options, [(dataset, examples)], None)  # sequences of images fit no sheet
        return
    with progress(len(examples)) as report:
        ((_, results, found),) = _scored_results(model, dataset, examples, options, report, whole=True)
    _check_scored(found, options)
    draw_results(options.output, model, results, dataset, examples, options.theme)
    reports.show_scores(found, with_confusion=bool(options.labels))


def _predict(model: Model, options: Namespace) -> None:
    """Streams the file through the model: each chunk, or block of a series, is run, scored and written in turn."""
    graph = model.spec.graph
    found: dict[str, Score] = {}
    document: dict[str, Any] = {"rows": 0}
    ledger = NoteAggregator(note)
    kind = options.input and format_of(options.input)
    streams = audio.streams_for(model, options.input)

    def gives_rows() -> bool:
        """With labels or a text, and no file to write, only the score is printed."""
        return options.output or not (options.labels or (found and model.preparation.vocabulary and not options.read))

    def pieces() -> Generator[Piece, None, None]:
        context = LoadContext.of(graph, DataOptions.of(options), model.preparation, ledger)
        whole = bool(roles.imitated(graph))
        chunks, rows = _chunks(options, context, whole)
        with progress(rows) as report:
            for dataset in chunks:
                examples = prediction.as_trained(model, _examples(model, dataset, options, ledger), options.read)
                for part, results, scored in _scored_results(model, dataset, examples, options, report, whole, streams):
                    found.update(merged_scores(found, scored))
                    by_row = prediction.by_file_row(graph, part, results)
                    results = by_row or results
                    count = len(next(iter(results.values())))
                    document["rows"] += count
                    if count and gives_rows():
                        kept = kept_columns(part, options.keep, count, bool(by_row))
                        layout = (True, None) if by_row else (examples.is_series, examples.lengths)
                        yield results, partial(result_columns, model, results, *layout, not options.read, kept)
        _check_scored(found, options)
        ledger.close()

    with closing(pieces()) as made:
        if is_wav(options.output):
            deliver_audio(made, options.output, model)
        else:
            deliver(made, options.output, document if options.json else None)
    sys.stdout.flush()
    if options.json:
        show_json(document | {"scores": reports.scores_as_json(found), "filled": preprocessing.filled_counts(ledger)})
    else:
        with redirect_stdout(sys.stderr if gives_rows() and not options.output else sys.stdout):  # rows stay a table
            is_scoring = options.labels or options.predict or kind == "images"
            reports.show_scores(found, with_confusion=bool(is_scoring))


def _scored_results(
    model: Model,
    dataset: Dataset,
    examples: Examples,
    options: Namespace,
    report: Report,
    whole: bool,
    streams: prediction.Streams | None = None,
) -> Iterator[tuple[Dataset, dict[str, Array], dict[str, Score]]]:
    """The parts of a chunk, with their results and scores. Only a series has several, unless it is wanted `whole`."""
    names = list(prediction.layers_read(model.spec.graph, options.read))
    read = list(dict.fromkeys([*names, *examples.y]))
    blocks = prediction.blocks(model, examples, read, report, dataset.start, streams, **resolve.settle_options(options))
    if not whole and prediction.runs_in_file_order(dataset, examples):
        for steps, block, scored in scored_blocks(model, examples, blocks):
            yield prediction.stretch_of(dataset, steps), {name: block[name] for name in names}, scored
        return
    results = prediction.gathered(blocks, len(examples))
    for name in roles.imitated(model.spec.graph).keys() & names:
        note(f"`{name}` is made up, and only scored against {dataset.path}; `--sample N` needs no input")
    yield dataset, {name: results[name] for name in names}, scores(model, examples, results)


def _check_scored(found: dict[str, Score], options: Namespace) -> None:
    if options.labels and not found:
        raise ZooError(f"{options.labels} has no label to score against")


def sample(model: Model, options: Namespace) -> None:
    _make_ready(model, options)
    graph = model.spec.graph
    drawn = model.sample(options.sample, seed=options.seed or 0, **resolve.settle_options(options))
    results = drawn if isinstance(drawn, dict) else dict.fromkeys(sampled_layers(graph), drawn)
    for name in set(roles.visible(graph)) - model.preparation.scaling.keys() - model.engine.codings.keys():
        ends = saturation_levels(graph.layers[name].cell)
        written = tuple(Schema.of(model.preparation).ranges.get(name, ()))
        if ends and {ends, written} == {(0, 1), (-1, 1)}:  # files before format 5 record no coding
            results[name] = spanning(written[0], written[1], ends).undone(results[name])
    if is_picture(options.output):
        draw_montage(options.output, model, results)
    else:
        _deliver_rows(model, results, True, options)


def run_for_steps(model: Model, options: Namespace) -> None:
    """Runs with no data. There is a row for each step, unless a result has one value for the whole sequence."""
    _make_ready(model, options)
    layers = prediction.layers_read(model.spec.graph, options.read)
    if is_recorded(model, options):
        record_steps(model, options)
    elif is_picture(options.output):
        raise undrawable(options.output, next(iter(layers)))
    elif all(layer.per_step for layer in layers.values()):
        with progress(options.steps) as report:
            blocks = prediction.sequence_blocks(model, {}, options.steps, list(layers), report)
            pieces = ((part, partial(result_columns, model, part, True, None, False, ())) for _, part in blocks)
            deliver(pieces, options.output)
    else:
        results = model(steps=options.steps, read=list(layers))
        deliver([(results, partial(result_columns, model, results, False, None, False, ()))], options.output)


def generate_text(model: Model, options: Namespace) -> None:
    if options.keep:
        raise ZooError("`--keep` adds columns, and this model generates text")
    vocabulary = model.preparation.vocabulary or ""
    prime = read_characters(options.input) if options.input else unicodedata.normalize("NFC", options.prime or "")
    text = prime + _generated(model, prime or ("\n" if "\n" in vocabulary else vocabulary[0]), options)
    if options.output:
        write_atomically(options.output, text.encode())
        say(f"wrote {options.output}")
    else:
        show(text)


def generate_states(model: Model, options: Namespace) -> None:
    """Continues a chain of named states, from the one that `--prime` gives or else from the first."""
    layer, *others = model.spec.graph.inputs
    if others or not (states := Schema.of(model.preparation).states(layer.name)):
        text = "; only a model file knows the characters of a text" if roles.takes_tokens(layer) else ""
        raise ZooError("there is nothing to go on from", hint=f"give the series so far with `--input FILE`{text}")
    if is_picture(options.output):
        raise undrawable(options.output, layer.name)
    first = 0 if options.prime is None else _state_number(model, states, options.prime, "--prime")
    chain = _generated(model, [[first]], options)[0]
    if (ends := np.flatnonzero(chain == _end_token(model, options))).size:
        chain = chain[: ends[0] + 1]
    _deliver_rows(model, {layer.name: chain}, True, options)


def _state_number(model: Model, states: Sequence[str], name: str, flag: str) -> int:
    (number,) = codes_of(np.array([name]), states, model.preparation.matching, f"`{flag}`")
    if not number >= 0:
        raise unknown("state", name, states)
    return int(number)


def _end_token(model: Model, options: Namespace) -> int | str | None:
    """`--until` as `generate` takes it: a character of a text, or the number of a state or a token."""
    if options.until is None:
        return None
    until = unicodedata.normalize("NFC", options.until)
    if model.preparation.vocabulary:
        return "\n" if until == "\\n" else until
    for layer, _ in predictors_of(model.spec.graph, roles.known_ahead(model.spec.graph)):
        if roles.takes_tokens(layer) and (states := Schema.of(model.preparation).states(layer.name)):
            return _state_number(model, states, until, "--until")
    return int(until) if until.isdecimal() else until


def generate_steps(model: Model, dataset: Dataset, options: Namespace) -> None:
    """Continues the series or sequences of a file. A table gets a row for each new step, sequence by sequence."""
    future = None
    if roles.known_ahead(model.spec.graph):
        preprocessing.adopt_columns(model.spec.graph, dataset, DataOptions.of(options), model.preparation, note)
        options = Namespace(**vars(options) | {"columns": [], "ignore": []})  # they are the model's now
        dataset, future = split_future(dataset, model.spec.graph, model.preparation, options.generate, note)
    prime = _examples(model, dataset, options, note)
    batch = Examples({name: x[None] for name, x in prime.x.items()}, {}) if prime.is_series else prime
    made = _continuations(model, batch, future.given if future else {}, options)
    results = {name: array[0] if prime.is_series else array for name, array in made.items()}
    if is_picture(options.output):
        ((name, values),) = results.items()
        draw_forecast(options.output, model, model.spec.graph.layers[name], values, None, dataset, prime, options.theme)
    elif dataset.steps is None:
        _deliver_rows(model, results, prime.is_series, options, _kept(dataset, future, options))
    else:
        rows = {name: array.reshape(-1, *array.shape[2:]) for name, array in made.items()}
        _deliver_rows(model, rows, True, options, _kept(dataset, future, options))


def _continuations(model: Model, batch: Examples, given: Mapping[str, Array], options: Namespace) -> dict[str, Array]:
    """Each sequence goes on from its own last step, so those of each length are run together."""
    lengths = np.full(len(batch), next(iter(batch.x.values())).shape[1]) if batch.lengths is None else batch.lengths
    parts = []
    for length in np.unique(lengths):
        rows = lengths == length
        prime = {name: x[rows, : int(length)] for name, x in batch.x.items()}
        made = _generated(model, prime, options, {name: x[rows] for name, x in given.items()})
        parts.append(made if isinstance(made, dict) else dict.fromkeys(batch.x.keys() - given.keys(), made))
    places = lengths.argsort(kind="stable").argsort()
    return {name: np.concatenate([part[name] for part in parts])[places] for name in parts[0]}


def _kept(dataset: Dataset, future: Future | None, options: Namespace) -> list[ColumnGroup]:
    """The name of each sequence, and the columns of `--keep`: as the `future` has them, or as they would go on."""
    if options.keep and not isinstance(dataset.inputs, Table):
        raise ZooError(f"`--keep` goes on with a column of a table, and {dataset.path} is not one")
    by = dataset.by
    sequences = [slice(None)] if dataset.steps is None else [slice(rows[0], rows[-1] + 1) for rows in dataset.steps]
    names = dict.fromkeys([*by, *dataset.column_names(options.keep)])
    if future:
        return [columns_of(name, np.array(list(future.table.cells(name)), object)) for name in names]
    blocks = []
    for name in names:
        cells: list[str] = []
        for rows in sequences:
            past = list(dataset.table.cells(name)[rows])
            if not (later := past[-1:] * options.generate if name in by else continued(past, options.generate)):
                hint = "it must rise in even steps, as whole numbers or as dates such as 2024-01-31"
                raise ZooError(f"cannot tell how the column {quoted(name)} of {dataset.path} goes on", hint=hint)
            cells += later
        blocks.append(columns_of(name, np.array(cells, object)))
    return blocks


def _generated(model: Model, prime: object, options: Namespace, given: Mapping[str, Array] | None = None) -> Any:
    return model.generate(
        prime,
        options.generate,
        given=given,
        until=_end_token(model, options),
        temperature=1.0 if options.temperature is None else options.temperature,
        top_k=options.top_k,
        top_p=options.top_p,
        seed=options.seed or 0,
    )


def _deliver_rows(
    model: Model,
    results: Mapping[str, Array],
    are_like_input: bool,
    options: Namespace,
    kept: Sequence[ColumnGroup] = (),
) -> None:
    """Delivers generated rows. If they `are_like_input`, they get the column names of the training table."""
    graph = model.spec.graph
    schema = Schema.of(model.preparation)
    blocks = list(kept)
    for name, values in results.items():
        states = schema.states(name) if roles.takes_tokens(graph.layers[name]) else None
        titles = schema.titles(graph, graph.layers[name]) if are_like_input else []
        values = np.array(states, object)[values] if states else values
        blocks.append(columns_of(name, values, titles, model.preparation.scaling.get(name)))
    deliver([(results, lambda: blocks)], options.output)
