"""A stream runs any number of steps as blocks of one job, in which only what keeps state goes step by step."""

import numpy as np
import pytest
from exported import data_for, nudged
from numerics import assert_close, normal

import nndsl
from nndsl.backends.cpu import backend
from nndsl.backends.cpu.jobs.job import CpuJob
from nndsl.passes.primitives import RingCopy

NETWORKS = [
    "x: input[3] -> h: lstm[9] -> g: gru[35] -> y: output[2]; h -> y",
    "x: input[3] -> h: hidden[5] -> y: output[2]; x -[delayed(2)]-> h; h -[delayed(6)]-> y",
    "x: tokens[5] -> h: hidden[8] -[attention(2, causal=true)]-> g: binary[8] -[average]-> y: output",
]


def model_of(statements, target="cpu", **options):
    return nudged(nndsl.parse(f"network N {{ {statements} }}").compile(target, **options))


def in_pieces(model, data, ends):
    stream = model.stream()
    pieces = zip(*(np.split(array, ends, 1) for array in data.values()), strict=True)
    return np.concatenate([stream.run(dict(zip(data, piece, strict=True))) for piece in pieces], 1)


@pytest.mark.parametrize("statements", NETWORKS)
def test_blocks_change_no_bit_and_stay_in_bounds(statements, monkeypatch, eager_threads):
    monkeypatch.setenv("NNDSL_CHECKED", "1")
    monkeypatch.setattr(backend, "MOST_BLOCK_STEPS", 4)
    for rows in 1, 11:
        reference = model_of(statements, "reference")
        data = data_for(reference.spec.graph, rows, {None: (23, None)}, 0)
        stepwise = in_pieces(model_of(statements, threads=1), data, range(1, 23))
        assert_close(stepwise, in_pieces(reference, data, []))
        np.testing.assert_array_equal(in_pieces(model_of(statements, threads=3), data, [1, 3, 13, 14, 18]), stepwise)


@pytest.mark.parametrize("window", ["", ", window=3", ", window=40"])
def test_attention_takes_a_block_at_once_while_its_cache_grows_or_wraps(window, monkeypatch):
    monkeypatch.setenv("NNDSL_CHECKED", "1")
    statements = f"x: input[4] -[attention(2, causal=true{window})]-> h: hidden -> g: gru[3] -> y: output[2]"
    x = {"x": normal(2, 330, 4)}
    found = in_pieces(model_of(statements, threads=1), x, [9, 10, 13, 21, 100, 101, 290, 295])
    assert_close(found, model_of(statements, "reference")(x))


@pytest.mark.parametrize("rows", [1, 5])
def test_a_new_length_writes_no_tables_and_a_read_out_is_not_in_the_scan(rows, monkeypatch):
    model = model_of(NETWORKS[0], threads=2)
    x = normal(rows, 700, 3)
    wanted = model(x)
    stream = model.stream()
    found = [stream.run(x[:, :5])]
    monkeypatch.setattr(CpuJob, "__init__", lambda *_: pytest.fail("wrote a job"))
    found += [stream.run(piece) for piece in np.split(x[:, 5:], [1, 2, 66, 130, 137, 437], 1)]
    np.testing.assert_array_equal(np.concatenate(found, 1), wanted)
    plan = stream._compiled.executable.listing("plan")
    assert plan.count("scan forward") == 2
    assert "\n  stage, storing" in plan.rpartition("scan forward")[2]


def test_heads_share_one_cache_and_threads_share_the_heads(eager_threads):
    network = nndsl.parse("""cell grouped {
      axes group = 2, head = 3, key = 70
      ports q[group, head, key], k[group, key], v[group, key]
      out[group, head, key] = attend(q / 8, k, v, over=key)
    }
    network N { x: input[3] -> h: grouped -[identity]-> y: output }""")
    x = normal(1, 30, 3)
    wanted = network.compile("reference")(x)
    model = network.compile(threads=2)
    stream = model.stream()
    assert_close(np.concatenate([stream.run(piece) for piece in np.split(x, [20, 21, 23], 1)], 1), wanted)
    (compiled,) = model.engine._compiled.values()
    rings = [x.type.channels for x in compiled.executable._module.program.tensors if isinstance(x.primitive, RingCopy)]
    assert rings == [2 * 70] * 2
