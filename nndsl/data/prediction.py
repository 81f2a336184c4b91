"""Runs a model over examples, a slice at a time, so that memory stays small and progress can be shown."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from nndsl.data.dataset import Dataset
from nndsl.data.preprocessing import Examples
from nndsl.data.protocol import ModelLike
from nndsl.data.roles import rows_at_once, visible
from nndsl.data.tables.schema import Schema
from nndsl.data.windows import windows_ending_at
from nndsl.errors import ZooError
from nndsl.graph.expressions import PAIR
from nndsl.graph.ir import Graph, Layer
from nndsl.graph.styles import Random
from nndsl.graph.synapses import synapse_layer, synapse_value
from nndsl.memory import check_memory
from nndsl.runtime.fetches import fetches_for
from nndsl.runtime.settling import reconstructs
from nndsl.tensor.program import Array
from nndsl.training.progress import Report, quiet

TOKENS_AT_ONCE = 2**13  # with padding: a deep stack reuses its memory, and needs many rows to pay for its weights
Run = Callable[[int, int], Mapping[str, Array]]  # gives the results for the rows from a start to an end
Blocks = Iterator[tuple[slice, Mapping[str, Array]]]  # rows in their order, and the results for them
Streams = Callable[[tuple[str, ...]], Any]  # gives the stream that reads these layers


def layers_read(graph: Graph, read: Sequence[str]) -> dict[str, Layer]:
    """The layer behind each name in `read`, or the outputs."""
    wanted = fetches_for(graph, [layer.name for layer in graph.inputs], read or None)
    return {name: graph.layers[layer] for name, (layer, _) in zip(wanted.names, wanted.values, strict=True)}


def as_trained(model: ModelLike, examples: Examples, read: Sequence[str]) -> Examples:
    """To a network that gives one answer a sequence and was not trained on windows, a series is one sequence."""
    graph = model.spec.graph
    is_whole_series = examples.is_series and not Schema.of(model.preparation).window
    if not (is_whole_series and pools_time(graph, layers_read(graph, read))):
        return examples
    if any(not graph.layers[name].per_step for name in examples.y):
        raise ZooError("this network gives one answer for a whole sequence, but there is a target for each step")
    x, y = ({name: array[None] for name, array in arrays.items()} for arrays in (examples.x, examples.y))
    return Examples(x, y)


def predict(model: ModelLike, examples: Examples, read: Sequence[str] = (), report: Report = quiet) -> dict[str, Array]:
    return gathered(blocks(model, examples, read, report), len(examples))


def gathered(parts: Blocks, count: int) -> dict[str, Array]:
    """The results for all `count` rows together."""
    results: dict[str, Array] = {}
    for rows, block in parts:
        for name, part in block.items():
            if name not in results:
                check_memory(count * part[0].nbytes, f"the values of `{name}`")
                results[name] = np.empty((count, *part.shape[1:]), part.dtype)
            results[name][rows] = part
    return results


def blocks(
    model: ModelLike,
    examples: Examples,
    read: Sequence[str] = (),
    report: Report = quiet,
    first: int = 0,
    streams: Streams | None = None,
    **settling: Any,
) -> Blocks:
    """One row of each result for each row of the examples, which in a series is a step.

    `settling` replaces options of the spec's `settle` line, for the visible layers that are read. `first` is the index
    that the first example has in its file. If a series comes in chunks, `streams` gives each the same stream.
    """
    layers = layers_read(model.spec.graph, read)
    return _in_blocks(*_runner(model, examples, layers, settling, streams), len(examples), report, first)


def sequence_blocks(
    model: ModelLike, x: Mapping[str, Array], steps: int, read: Sequence[str], report: Report
) -> Blocks:
    """The same for the steps of one sequence. `x` has its inputs with no axis for the batch, and may be empty."""
    return _in_blocks(*_step_runner(model, x, steps, read, None), steps, report, 0)


def _in_blocks(run: Run, size: int, count: int, report: Report, first: int) -> Blocks:
    for start in range(0, count, size):
        end = min(start + size, count)
        results = _located(run, start, end, first + start)
        report(end - start, "running")
        yield slice(start, end), results


def runs_in_file_order(dataset: Dataset, examples: Examples) -> bool:
    """Whether it is a series whose results can be written as they come, since its file did not have to be sorted."""
    return examples.is_series and (dataset.places is None or bool((np.diff(dataset.places) > 0).all()))


def stretch_of(dataset: Dataset, steps: slice) -> Dataset:
    """Of such a series, what `by_file_row` and kept columns need for these steps."""
    if dataset.places is None:
        return dataset
    first, last = dataset.places.searchsorted([steps.start, steps.stop])
    table = dataset.table.take(np.arange(steps.start, steps.stop))
    return replace(dataset, inputs=table, places=dataset.places[first:last] - steps.start)


def by_file_row(graph: Graph, dataset: Dataset, results: Mapping[str, Array]) -> dict[str, Array] | None:
    """For a table over time, a result for each row of its file. None if there is only one for each sequence."""
    layers = layers_read(graph, list(results))
    if dataset.places is None or any(len(values) != len(dataset) for values in results.values()):
        return None
    if dataset.steps is None:
        return {name: values[dataset.places] for name, values in results.items()}
    if not any(layer.per_step for layer in layers.values()):
        return None
    sequences = np.searchsorted(dataset.steps[:, 0], dataset.places, "right") - 1
    steps = sequences, dataset.places - dataset.steps[sequences, 0]
    return {name: values[steps if layers[name].per_step else sequences] for name, values in results.items()}


def _located(run: Run, start: int, end: int, index: int) -> Mapping[str, Array]:
    try:
        return run(start, end)
    except ZooError as error:
        error.message += f", counting from index {index:,}" if index else ""
        raise


def _runner(
    model: ModelLike,
    examples: Examples,
    layers: Mapping[str, Layer],
    settling: Mapping[str, Any],
    streams: Streams | None,
) -> tuple[Run, int]:
    """A `Run`, and how many rows to give it at once. A series runs as sliding windows, as a stream, or whole."""
    graph = model.spec.graph
    names = list(layers)
    usual = {"steps": 1} if reconstructs(graph) else {}

    def by_rows(rows: Examples) -> dict[str, Array]:
        settled = [name for name in names if name in visible(graph)]
        others = [name for name in names if name not in settled]
        found = dict(model(rows.x, rows.lengths, read=others)) if others else {}
        found |= model.settle(rows.x, **{**usual, **settling}).states if settled else {}
        return {name: found[name] for name in names}

    if not examples.is_series:
        steps = max((x.shape[1] for name, x in examples.x.items() if graph.layers[name].per_step), default=1)
        size = rows_at_once(graph, steps)
        if not any(layer.per_step for layer in layers.values()) and model.preparation.tokenizer:
            size = max(size, TOKENS_AT_ONCE // steps)
        return lambda start, end: by_rows(examples.take(slice(start, end))), size
    if pools_time(graph, layers):
        window = Schema.of(model.preparation).window or len(examples)

        def by_windows(start: int, end: int) -> dict[str, Array]:
            ends = np.arange(start, end)
            found = by_rows(windows_ending_at(examples, graph, ends, window))
            last = np.arange(len(ends)), np.minimum(ends, window - 1)
            return {name: array[last] if layers[name].per_step else array for name, array in found.items()}

        return by_windows, rows_at_once(graph, window)
    return _step_runner(model, examples.x, len(examples), names, streams)


def _step_runner(
    model: ModelLike, x: Mapping[str, Array], steps: int, read: Sequence[str], streams: Streams | None
) -> tuple[Run, int]:
    """A long sequence goes through one stream in blocks. A short one, or one that cannot, takes a single call."""
    graph = model.spec.graph
    stream = streams(tuple(read)) if streams else None
    size = rows_at_once(graph, 1, _inner_values(graph, read))
    if not stream and steps > size and len(x) == len(graph.inputs):
        with suppress(ZooError):  # a network that reads later steps cannot be streamed
            stream = model.stream(read=read)

    def run(start: int, end: int) -> dict[str, Array]:
        given = {name: array[None, start:end] if stream else array[None] for name, array in x.items()}
        length = None if any(graph.layers[name].per_step for name in x) else end - start
        found = stream.run(given or None, steps=length) if stream else model(given or None, read=read, steps=length)
        return {name: array[0] for name, array in found.items()}

    return run, size if stream else steps


def _inner_values(graph: Graph, read: Sequence[str]) -> int:
    """About how many numbers a step of the values in `read` has. A synapse's may be far larger than all the layers."""
    total = 0
    for name, value in fetches_for(graph, [layer.name for layer in graph.inputs], read).values:
        layer = graph.layers[name]
        share = 1.0
        if found := synapse_value(graph, value):
            c, value = found
            layer = synapse_layer(c, graph.layers)
            if isinstance(c.style, Random) and set(PAIR) <= set(layer.cell.axes_of[value]):
                share = c.style.share or 1  # which is 0 where each pair has its own chance
        if value != "out" and value in layer.cell.axes_of:
            total += round(share * math.prod(size or 1 for size in layer.shape_of(value) or ()))
    return total


def pools_time(graph: Graph, layers: Mapping[str, Layer]) -> bool:
    """Whether an output, or one of these layers, has one value for a whole sequence."""
    return not all(layer.per_step for layer in (*graph.outputs, *layers.values()))
