"""A large ragged call sorts its rows, and each chunk of them stops at the end of its longest."""

import math

import numpy as np
import pytest
from exported import nudged
from numerics import assert_close, normal
from sampling import cases

import nndsl
from nndsl.backends.cpu import backend
from nndsl.backends.cpu.jobs.job import CpuJob

ENCODER = "x: input[3] -> e: hidden[8] -[attention(2, causal=false)]-> h: hidden[8] -[average]-> y: output"
BACKWARD = "x: input[3] -> h: hidden[5](backward=true) -> y: output[2]; h -[delayed(2)]-> h; h -[last]-> z: output"
NETWORKS = [
    ENCODER,
    BACKWARD,
    "x: input[3] -> h: gru[4] -> g: hidden[40] -> n: layernorm -[last]-> y: output",
    "x: input[3] -> h: hidden[40] -> g: hidden[3](backward=true) -[last]-> y: output; x -[identity]-> g",
    "x: input[3] -> h: gru[40] -> g: lstm[9](backward=true) -> y: output[2]",
    "x: input[3] -> h: hidden[4] -[delayed(3)]-> y: output[2](backward=true)",
    "x: input[3] -> h: hidden[2, 5, 5] -[conv(2)]-> k: kernel[4] -[average]-> y: output",
]
LENGTHS = np.array([3, 37, 1, 20, 7, 7, 33, 2, 11, 5, 18, 9, 1, 30, 4, 4, 26])


def model_of(statements, target="cpu", **options):
    return nudged(nndsl.parse(f"network N {{ {statements} }}").compile(target, **options))


def skip_padding(monkeypatch, skips):
    monkeypatch.setattr(backend, "CYCLES_WORTH_SORTING", 0 if skips else math.inf)
    monkeypatch.setattr(backend, "CYCLES_TO_SORT_A_VALUE", 0)


def results(model, x, lengths):
    return list(model(x, lengths, read=[layer.name for layer in model.spec.graph.results]).values())


@cases("statements", NETWORKS, NETWORKS[:2])
def test_skipped_padding_changes_no_bit(statements, monkeypatch, eager_threads, spy):
    monkeypatch.setenv("NNDSL_CHECKED", "1")
    x = np.where(np.arange(39)[:, None] < LENGTHS[:, None, None], normal(17, 39, 3), np.nan)
    skip_padding(monkeypatch, False)
    padded = results(model_of(statements, threads=1), x, LENGTHS)
    for found, wanted in zip(padded, results(model_of(statements, "reference"), x, LENGTHS), strict=True):
        assert_close(found, wanted)
    skip_padding(monkeypatch, True)
    runs = spy(backend.CpuExecutable, "_run_ragged")
    for threads, rows in (1, slice(None)), (3, slice(None)), (3, slice(3, 4)):
        model = model_of(statements, threads=threads)
        model(normal(17, 39, 3)[rows], np.full(17, 39)[rows])  # leaves values where the next call has padding
        for found, wanted in zip(results(model, x[rows], LENGTHS[rows]), padded, strict=True):
            np.testing.assert_array_equal(found, wanted[rows])
    assert len(runs) == 6


def test_new_lengths_write_no_tables_and_padding_is_left_alone(monkeypatch):
    monkeypatch.setenv("NNDSL_CHECKED", "1")
    skip_padding(monkeypatch, True)
    model, x = model_of(ENCODER, threads=1), normal(1, 64, 3)
    model(x, np.array([64]))
    monkeypatch.setattr(CpuJob, "__init__", lambda *_, **__: pytest.fail("wrote a job"))
    (workspace,) = (x.view(np.float32) for x in model.engine.backend.free_workspaces)

    def written(steps, length):
        workspace[:] = 12345
        model(x[:, :steps], np.array([length]))
        return np.sum(workspace != 12345)

    assert written(33, 5) == written(64, 5) < written(50, 50) / 2
