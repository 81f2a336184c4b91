"""`nndsl run` for a model that was trained on pairs of texts: it writes a text for each source."""

import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

from nndsl.cli import reports, resolve
from nndsl.cli.attention import draw_weights
from nndsl.cli.results import check_output, deliver, is_picture
from nndsl.cli.terminal import note, one_line, show, show_json
from nndsl.data import pairs
from nndsl.data.dataset import DataOptions, LoadContext
from nndsl.data.writers.results import columns_of, kept_columns
from nndsl.errors import ZooError
from nndsl.model import Model
from nndsl.runtime.fetches import fetches_for
from nndsl.runtime.inputs.preparation import END, START
from nndsl.tensor.program import Array
from nndsl.training.progress import progress

NAMES = {START: "start", END: "end"}


def translate(model: Model, options: Namespace) -> None:
    _check_request(model, options)
    resolve.load_weights(model, options)
    context = LoadContext.of(model.spec.graph, DataOptions.of(options), model.preparation, note)
    if options.text:
        dataset = pairs.from_texts(Path("--text"), options.text, context)
    else:
        dataset = pairs.read_pairs(options.input, context)
    sources, *targets = pairs.texts_of(dataset)
    given = {"steps": options.generate} | {name: vars(options)[name] for name in ("temperature", "top_k", "top_p")}
    decoding = {name: value for name, value in given.items() if value is not None} | {"seed": options.seed or 0}
    if options.top_k or options.top_p:
        decoding.setdefault("temperature", 1.0)
    if options.read:
        _draw_attention(model, sources[:1], options, decoding)
        return
    kept = kept_columns(dataset, options.keep, len(dataset), False)
    with progress(len(sources)) as report:
        found = pairs.translated(model, sources, note, report, **decoding)
    column = model.preparation.texts[pairs.sides(model.spec.graph)[1]].column
    score = pairs.exact_match(found, targets[0]) if targets else None
    scores = {column: score} if score else {}
    document: dict[str, Any] = {"rows": len(found)}
    if options.text and not (options.output or options.json):
        show("\n".join(map(one_line, found)))
    else:
        piece = {column: found.astype(str)}, lambda: [*kept, columns_of(column, found)]
        deliver([piece], options.output, document if options.json else None)
    sys.stdout.flush()
    if options.json:
        show_json(document | {"scores": reports.scores_as_json(scores)})
    elif score:
        print(score, file=sys.stdout if options.output else sys.stderr)  # rows stay a table


def _check_request(model: Model, options: Namespace) -> None:
    if not (options.text or options.input):
        raise ZooError("this model translates a text, and none is given", hint="give `--text TEXT` or `--input FILE`")
    for name in ("prime", "until", "sweeps"):
        if vars(options)[name] is not None:
            raise ZooError(f"this model translates whole texts, so it takes no `--{name}`")
    graph = model.spec.graph
    is_attention = options.read and fetches_for(graph, pairs.sides(graph), options.read).key_clocks
    if (options.read or is_picture(options.output)) and not (is_attention and is_picture(options.output)):
        hint = "write `--read LAYER.attention -o FILE.png`, or call the model in Python"
        raise ZooError("of a model that translates, only an attention can be read, and only as a picture", hint=hint)
    if options.output:
        inputs = [*resolve.files_of(options.spec, model.spec), options.input, options.weights]
        resolve.check_destination(options.output, inputs)
        check_output(options.output, max(1, len(options.read)), False)


def _draw_attention(model: Model, sources: Array, options: Namespace, decoding: dict[str, Any]) -> None:
    """Each step of the translation is named after the character that it writes, and as a key after the one it reads."""
    graph = model.spec.graph
    source, target = pairs.sides(graph)
    sources = pairs.known_characters(model.preparation.texts[source], sources, note)
    if not sources[0]:
        raise ZooError("the first text is empty, so there is no attention to draw")
    (text,) = pairs.translated(model, sources, note, **decoding)
    x = {
        source: model.preparation.rows_of(source, sources)[0],
        target: model.preparation.rows_of(target, [START + text])[0],
    }
    fetches = fetches_for(graph, x, name := options.read[0])
    main = graph.layers[target].clock
    queries = text + END if fetches.clocks[name] == main else sources[0]
    keys = START + text if fetches.key_clocks[name] == main else sources[0]
    labels = ([NAMES.get(letter, letter) for letter in side] for side in (queries, keys))
    draw_weights(options.output, name, np.asarray(model(x, read=name)[name][0]), *labels, theme=options.theme)
