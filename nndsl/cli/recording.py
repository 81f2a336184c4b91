"""`nndsl run` as a recorder: it draws values over time, or writes their spikes or some of their units, as they come."""

from argparse import Namespace
from collections.abc import Iterable, Iterator, Mapping
from fractions import Fraction
from itertools import chain

from nndsl.cli.arguments import RECORDING, records
from nndsl.cli.results import deliver, is_forecast, is_picture
from nndsl.cli.terminal import note, say
from nndsl.data import audio, prediction, roles
from nndsl.data.dataset import Dataset
from nndsl.data.preprocessing import Examples
from nndsl.data.recording import Recording, StepLength, Stretch
from nndsl.data.tables.schema import Schema
from nndsl.data.tables.time_index import TimeIndex
from nndsl.data.writers.files import check_format
from nndsl.data.writers.records import event_pieces, step_pieces
from nndsl.data.writers.wav import is_wav
from nndsl.draw.activity.view import draw_activity
from nndsl.draw.charts import check_chart_format
from nndsl.errors import ZooError, counted, listing
from nndsl.graph.synapses import synapse_value
from nndsl.model import Model
from nndsl.runtime.fetches import fetches_for
from nndsl.tensor.program import Array
from nndsl.training.progress import Report, progress

MOST_DRAWN = 12  # values in one picture, which is then over a metre high
Chunks = Iterable[tuple[Dataset, Examples]]


def can_record(model: Model, options: Namespace) -> bool:
    """Whether all that is read has the same steps, and is no attention's weights."""
    graph = model.spec.graph
    fetches = fetches_for(graph, [layer.name for layer in graph.inputs], options.read or None)
    return len(fetches.clocks) == len(fetches.names) and len({*fetches.clocks.values()}) == 1 and not fetches.key_clocks


def is_forecast_read(model: Model, options: Namespace) -> bool:
    return any(is_forecast(model.spec.graph, name) for name in _names(model, options))


def is_recorded(model: Model, options: Namespace) -> bool:
    """If an option asks for it; or for a picture, unless that is of one forecast or of one layer of images."""
    if records(options):
        if not can_record(model, options):
            message = f"{RECORDING} are for units over time, not {listing(_names(model, options))}"
            raise ZooError(message, hint="`--read` layers or values that have the same steps")
        return True
    if not is_picture(options.output) or options.generate or options.sample or not can_record(model, options):
        return False
    graph = model.spec.graph
    (name, layer), *others = prediction.layers_read(graph, options.read).items()
    are_images = len(layer.shape or ()) > 1 or roles.original(graph, layer) in Schema.of(model.preparation).images
    return bool(others or options.steps or synapse_value(graph, name)) or not (are_images or is_forecast(graph, name))


def check_recording_output(options: Namespace, count: int) -> None:
    path = options.output
    if options.events and (is_picture(path) or path.suffix.lower() == ".npy"):
        raise ZooError(f"`--events` makes a table, which {path} cannot hold", hint="write a `.csv` or an `.npz` file")
    if is_wav(path):
        raise ZooError(f"{path} takes every sample, so {RECORDING} are not for it")
    if not is_picture(path):
        check_format(path, count)
    elif count > MOST_DRAWN:
        raise ZooError(f"{path} can show {MOST_DRAWN} values, not {count}", hint="choose some with `--read`")
    elif options.labels:
        raise ZooError("a picture over time has no score, so it takes no `--labels`", hint="run once for each")
    else:
        check_chart_format(path)


def record_steps(model: Model, options: Namespace) -> None:
    _record_sequence(model, options, {}, options.steps, None)


def record_data(model: Model, options: Namespace, chunks: Chunks, rows: int | None) -> None:
    """The chunks of a file that has so many `rows`. Of several sequences, a picture shows the first."""
    graph = model.spec.graph
    rest = iter(chunks)
    dataset, given = first = next(rest)
    rows = rows or len(given)
    examples = prediction.as_trained(model, given, options.read)
    if examples.is_series:
        steps = rows if dataset.sample_rate else len(examples)
        with progress(steps) as report:
            stretches = _series(model, options, chain([first], rest), report)
            _deliver(model, options, stretches, steps, dataset.axis)
        return
    count = 1 if given.is_series else rows
    if is_picture(options.output) and count > 1:
        note(f"drew the first of {counted(count, 'sequence')}")
    is_single = is_picture(options.output) or count == 1
    if is_single and len(graph.clocks) < 2 and all(layer.per_step for layer in graph.inputs):
        x = {name: array[0, : _length(examples, 0)] for name, array in examples.x.items()}
        _record_sequence(model, options, x, min(map(len, x.values())), dataset.axis if given.is_series else None)
        return
    with progress(1 if is_single else count) as report:
        parts = [(dataset, examples.take(slice(1)))] if is_single else chain([first], rest)
        head = next(stretches := _sequences(model, options, parts, is_single, report))
        steps = max(map(len, head.values.values())) if is_single or examples.lengths is None else examples.lengths.max()
        _deliver(model, options, chain([head], stretches), int(steps), None)


def _record_sequence(
    model: Model, options: Namespace, x: Mapping[str, Array], steps: int, axis: TimeIndex | None
) -> None:
    with progress(steps) as report:
        blocks = prediction.sequence_blocks(model, x, steps, _names(model, options), report)
        _deliver(model, options, (Stretch(part.start, values) for part, values in blocks), steps, axis)


def _series(model: Model, options: Namespace, chunks: Chunks, report: Report) -> Iterator[Stretch]:
    streams = audio.streams_for(model, options.input)
    for dataset, examples in chunks:
        for steps, values in prediction.blocks(model, examples, _names(model, options), report, dataset.start, streams):
            yield Stretch(dataset.start + steps.start, values)


def _sequences(model: Model, options: Namespace, chunks: Chunks, is_single: bool, report: Report) -> Iterator[Stretch]:
    for dataset, examples in chunks:
        for rows, block in prediction.blocks(model, examples, _names(model, options), report, dataset.start):
            for place, row in enumerate(range(rows.start, rows.stop)):
                values = {name: array[place, : _length(examples, row)] for name, array in block.items()}
                yield Stretch(0, values, None if is_single else dataset.start + row)


def _length(examples: Examples, row: int) -> int | None:
    return None if examples.lengths is None else int(examples.lengths[row])


def _names(model: Model, options: Namespace) -> list[str]:
    return list(prediction.layers_read(model.spec.graph, options.read))


def _deliver(
    model: Model, options: Namespace, stretches: Iterable[Stretch], steps: int, axis: TimeIndex | None
) -> None:
    """`steps` is the length of the longest sequence."""
    graph = model.spec.graph
    dt = None if options.dt is None else StepLength.of(options.dt)
    if not dt and (rate := model.preparation.sample_rate):
        dt = StepLength(Fraction(1000, rate), "ms")
    recording = Recording(_names(model, options), dict(options.units), options.skip or 0, dt)
    recording.check_steps(steps)
    if not is_picture(options.output):
        deliver((event_pieces if options.events else step_pieces)(recording, stretches), options.output)
        return
    schema = Schema.of(model.preparation)
    titles = {name: schema.titles(graph, graph.layers[name]) for name in recording.names if name in graph.layers}
    summaries = recording.summaries(stretches, steps, titles)
    draw_activity(options.output, graph.title or graph.name, summaries, recording.timebase(steps, axis), options.theme)
    if shaded := [summary.name for summary in summaries if summary.is_spikes and summary.marks is None]:
        note(f"the spikes of {listing(shaded)} are too many to mark one by one; `--units` and `--skip` choose fewer")
    say(f"wrote {counted(steps - recording.skip, 'step')} to {options.output}")
