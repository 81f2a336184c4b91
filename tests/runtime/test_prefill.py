"""`generate` in an open loop, as large networks run: the prime in blocks, and the head only where it is wanted."""

import math

import numpy as np
import pytest
from numerics import assert_close, normal

import nndsl
from nndsl.backends.reference import ReferenceExecutable
from nndsl.runtime import feedback, generation
from nndsl.tensor.contractions import Product

TRANSFORMER = """x: tokens[11] -> e: hidden[8] -[attention(2, causal=true)]-> a: hidden[8]
    e -[identity]-> a -> y: output(softmax, target=next(x))"""
TOKENS = np.arange(26).reshape(2, 13) * 7 % 11
NETWORKS = {
    "attention": (TRANSFORMER, TOKENS, {"top_k": 4}),
    "greedy": (TRANSFORMER, TOKENS, {"temperature": 0}),
    "no state": ("x: tokens[11] -> y: output(softmax, target=next(x))", TOKENS, {"until": 3}),
    "a delay in the head": (
        "x: input[2, 3] -[identity, delayed(2)]-> y: output(target=next(x)); x -> y",
        normal(2, 9, 2, 3),
        {},
    ),
    "further ahead": ("x: input[2] -> h: gru[3] -> y: output(target=next(x, 3))", normal(2, 11, 2), {}),
    "known inputs": (
        "x: input[1] -> h: lstm[3] -> y: output(target=next(x)); z: input[2] -> h; z -> y",
        {"x": normal(2, 4, 1), "z": normal(2, 4, 2)},
        {"given": {"z": normal(2, 6, 2)}},
    ),
    "a context": (
        """s: input[2](clock=source) -> e: gru[4] -[attention(2, causal=false, query=h)]-> c: hidden[4] -> y
        x: tokens[11] -> h: gru[4] -> y: output(softmax, target=next(x))""",
        TOKENS,
        {"given": {"s": normal(2, 5, 2)}},
    ),
}


def generated(monkeypatch, is_open, target, name, steps=6):
    monkeypatch.setattr(generation, "WEIGHTS_WORTH_AN_OPEN_LOOP", 0 if is_open else math.inf)
    statements, prime, options = NETWORKS[name]
    model = nndsl.parse(f"network Test {{ {statements} }}").compile(target, threads=1)
    return model.generate(prime, steps, seed=1, **options)


@pytest.mark.parametrize(
    ("target", "name"), [*(("reference", name) for name in NETWORKS), ("cpu", "attention"), ("cuda", "greedy")]
)
def test_an_open_loop_makes_what_a_closed_one_does(monkeypatch, target, name):
    monkeypatch.setattr(generation, "WORK_IN_A_CALL", 1)
    monkeypatch.setattr(feedback, "LEAST_PREFILL_STEPS", 10)  # so that the prime takes two calls
    found, wanted = generated(monkeypatch, True, target, name), generated(monkeypatch, False, "reference", name)
    assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
    assert_close(found.astype(float), wanted)


def test_the_prime_is_one_call_and_the_head_runs_once_for_each_new_step(monkeypatch):
    calls, run = [], ReferenceExecutable.run

    def counted(executable, inputs, extents, *rest):
        widths = {x.type.channels for x in executable.program.tensors if isinstance(x.primitive, Product)}
        calls.append((extents.steps, 11 in widths))
        return run(executable, inputs, extents, *rest)

    monkeypatch.setattr(ReferenceExecutable, "run", counted)
    generated(monkeypatch, True, "reference", "attention", steps=3)
    assert calls[0] == (13, False)
    assert [steps for steps, has_logits in calls if has_logits] == [1, 1, 1]


def test_no_steps(monkeypatch):
    assert generated(monkeypatch, True, "reference", "attention", steps=0).shape == (2, 0)
