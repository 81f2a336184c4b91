"""Audio effects: a dry recording is the input series, the wet one its target, and their channels are the features."""

import math
from collections.abc import Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from nndsl.data.dataset import Dataset, LoadContext
from nndsl.data.notes import Note
from nndsl.data.prediction import Streams
from nndsl.data.preprocessing import Examples
from nndsl.data.protocol import ModelLike
from nndsl.data.readers.sources import format_of, rereadable
from nndsl.data.readers.wav import WavFile
from nndsl.data.roles import chooses_class, supervised, takes_index, takes_tokens
from nndsl.errors import ZooError, counted
from nndsl.graph.ir import Graph, Layer
from nndsl.graph.validation import check_causal
from nndsl.tensor.program import Array
from nndsl.training.holdout import split

BLOCK = 2**16  # samples that `run` reads at a time
HOLDOUT = 0.1
WINDOW_SECONDS = 0.04  # its washout is then 10 ms, in which most of the filters in an amplifier or a pedal settle
WASHOUT_SHARE = 0.25
PRE_ROLL_SECONDS = 0.1
LATENCY_SAMPLES = 2**19  # about ten seconds, in which to look for a delay
USUAL_DELAY_SECONDS = 0.0005  # an effect's own filters delay the sound by about so much
CLEAR_PEAK = 20  # standard deviations; the largest of a million values of noise has about 5


def audio_chunks(path: Path, context: LoadContext, whole: bool) -> tuple[Iterator[Dataset], int]:
    """Blocks of a recording, with those of `--labels` as their targets; and its length."""
    source, output = _effect_layers(context.graph, path)
    dry = WavFile.of(path)
    if (rate := context.trained and context.trained.sample_rate) and rate != dry.rate:
        message = f"{path} has a sample rate of {dry.rate:,} Hz, and this model was trained at {rate:,} Hz"
        raise ZooError(message, hint=f"resample it to {rate:,} Hz: at another rate the effect would sound different")
    files = {source.name: dry}
    if context.options.labels:
        files[output.name] = wet = WavFile.of(rereadable(context.options.labels))
        _check_pair(dry, wet)
    for name, file in files.items():
        _check_channels(context.graph.layers[name], file)

    def chunk(samples: Array, *targets: Array) -> Dataset:
        if context.is_training and targets:
            _check_learnable(dry, samples, wet, targets[0], context.note)
        by_output = {output.name: targets[0]} if targets else {}
        return Dataset(path, {source.name: samples}, True, by_output, sample_rate=dry.rate)

    return map(chunk, *(file.blocks(dry.length if whole else BLOCK) for file in files.values())), dry.length


def _effect_layers(graph: Graph, path: Path) -> tuple[Layer, Layer]:
    """The input and the output of a network that turns each sample into another as it comes."""
    hint = "an effect is such as `dry: input -> h: gru[16] -> wet: output`"
    ends = (*graph.inputs, *graph.outputs)
    if len(graph.inputs) != 1 or len(graph.outputs) != 1 or not supervised(graph):
        cause = "does not have one input, and one output whose targets are given"
    elif not graph.sequential:
        cause = "has no time"
    elif any(not x.per_step or takes_tokens(x) or takes_index(x) for x in ends) or chooses_class(ends[1]):
        cause = "does not take and give a number at each step"
    else:
        try:
            check_causal(graph)
        except ZooError as error:
            raise ZooError(f"{error.message} through {path}", error.span, hint) from None
        return ends[0], ends[1]
    raise ZooError(f"{path} is audio, and `{graph.name}` {cause}", hint=hint)


def _check_pair(dry: WavFile, wet: WavFile) -> None:
    if dry.rate != wet.rate:
        message = f"{dry.path} has a sample rate of {dry.rate:,} Hz, and {wet.path} of {wet.rate:,} Hz"
        raise ZooError(message, hint="export both at one rate")
    if dry.channels != wet.channels:
        message = f"{dry.path} has {counted(dry.channels, 'channel')}, and {wet.path} has {wet.channels}"
        raise ZooError(message, hint="export both as mono, or both as stereo")
    if dry.length != wet.length:
        message = f"{dry.path} has {counted(dry.length, 'sample')}, and {wet.path} has {wet.length:,}"
        raise ZooError(message, hint="line the two up, and export the same stretch of both")


def _check_channels(layer: Layer, file: WavFile) -> None:
    if layer.shape not in (None, (None,), (file.channels,)):
        sizes = ", ".join(str(size or "?") for size in layer.shape or ())
        message = f"{file.path} has {counted(file.channels, 'channel')}, and `{layer.name}` has the size [{sizes}]"
        raise ZooError(message, hint="export it with a channel for each unit")


def _check_learnable(dry: WavFile, before: Array, wet: WavFile, after: Array, note: Note) -> None:
    """Refuses silence, and notes a pair that is not lined up."""
    for file, samples in (dry, before), (wet, after):
        if not samples.any():
            raise ZooError(f"{file.path} is silent, so there is nothing to learn from")
    lag = latency(before[:, 0], after[:, 0])
    if not 0 <= lag <= USUAL_DELAY_SECONDS * dry.rate:
        amount = f"{counted(abs(lag), 'sample')} {'behind' if lag > 0 else 'ahead of'}"
        cost = "is hard to learn" if lag > 0 else "cannot be learned"
        note(f"{wet.path} seems to be {amount} {dry.path}, which {cost}: line the two up")


def latency(dry: Array, wet: Array) -> int:
    """How many samples `wet` lags behind, or 0 if that is not clear.

    By GCC-PHAT: the cross-correlation of the phases alone, whose peak is sharp even for a held note.
    """
    start = max(0, int(np.abs(dry).argmax()) - LATENCY_SAMPLES // 2)
    parts = [samples[start : start + LATENCY_SAMPLES].astype(float) for samples in (dry, wet)]
    size = 2 * len(parts[0])
    # Without a taper, the cuts at both ends would be clicks that line up perfectly.
    before, after = (np.fft.rfft(part * np.hanning(len(part)), size) for part in parts)
    correlation = np.abs(np.fft.irfft(np.exp(1j * np.angle(after * before.conj())), size))
    peak = int(correlation.argmax())
    return (peak + size // 2) % size - size // 2 if correlation[peak] > CLEAR_PEAK / np.sqrt(size) else 0


def streams_for(model: ModelLike, path: Path | None) -> Streams | None:
    """If the file is audio, which is read in chunks: what gives each of them the same stream."""
    return cache(partial(rested_stream, model)) if path and format_of(path) == "audio" else None


def rested_stream(model: ModelLike, read: Sequence[str]) -> Any:
    """A stream after a pre-roll of silence. The state rests elsewhere than at zero, and its way there is a click."""
    (layer,) = model.spec.graph.inputs
    assert model.preparation.sample_rate
    samples = math.ceil(PRE_ROLL_SECONDS * model.preparation.sample_rate)
    stream = model.stream(read=read)
    stream.run(np.zeros((1, samples, *layer.sizes), np.float32))
    return stream


def training_length(model: ModelLike, recording: Examples, holdout: float) -> int:
    """The samples before the holdout, which the model then records as seen.

    Digital silence does not count. A holdout of it would have no score, and it is the same in every recording.
    """
    graph = model.spec.graph
    (dry,) = recording.x.values()
    audible = np.flatnonzero(dry.any(1))
    sound = recording.kept(audible)
    unseen = model.seen.unseen(graph, sound.x, sound.y, None, series=True) if holdout else None
    kept, held = split([dry], holdout, model.seed, in_order=True, among=audible, unseen=unseen)
    trained = sound.take(slice(len(kept)))
    model.seen.add_series(graph, trained.x, trained.y)
    return int(held[0]) if len(held) else len(dry)
