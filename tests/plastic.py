"""Synapses that use each part of the language, and networks that put one in each kind of place."""

from functools import cache
from types import SimpleNamespace

import numpy as np
from exported import data_for, nudged
from numerics import assert_close, assert_same_gradients, normal

import nndsl

DECLARATIONS = """
synapse shaped {
  param each = normal(0.1)
  param by_source[source] = (source + 1) / size(source)
  param by_target[target] = uniform(0.1, 0.2)
  param turned[source, target] = normal(0.1)
  fixed param one[] = 0.3
  w = (1 - one * by_target) * w@1 + each * pre * post * by_source + turned
}

synapse remembering {
  param first[target] = normal(1)
  start slow = first + source
  slow = 0.5 * slow@2 + pre@1 * post.x
  w = 0.8 * w@1 + 0.1 * w@3 + 0.1 * sin(slow + time) - 0.1 * post@2
}

synapse reducing {
  grown = w@1 + 0.2 * pre * post
  centred = grown - mean(grown, source) + 0.1 * mean(grown, target)
  w = centred / sqrt(sum(grown ^ 2, source)) + 0.1 * max(grown, target) + 0.1 * softmax(grown, source)
}

synapse scales {
  axes scale = 3
  param mix[scale, target] = normal(0.3)
  trace[source, scale, target] = trace@1 * (scale + 1) / 4 + pre * post
  total = sum(pre, source)
  w = 0.9 * w@1 + sum(mix * trace, scale) / 5 + trace[scale=source % 3] / 10 + total@1 / 50
}

synapse dividing { w = 0.5 * w@1 + 0.1 * pre * post / sqrt(sum(pre ^ 2, source) * sum(post ^ 2, target)) }
synapse hebbian(rate=0.2) { w = 0.9 * w@1 + rate * pre * post }
synapse peeking { w = 0.9 * w@1 + 0.2 * pre.c * post.inner - 0.1 * post }
synapse taught { w = w@1 + 0.1 * (post.target - post) * pre }
synapse noisy { w = w@1 + training * 0.1 * normal() + 0.1 * pre * post }

cell two_stage { ports x; inner = sin(x); out = tanh(inner + out@1 / 2) }
cell fast(rate=0.3) { ports x; loop out -[delayed, hebbian(rate)]-> x; out = tanh(x) }
network Inner { x: input[3] -[hebbian]-> y: output[3](tanh) }
"""
X, Y = "x: input[4](clock=t)", "y: output[3](tanh)"
NETWORKS = {
    "oja": f"{X} -[oja(0.1)]-> {Y}",
    "stdp": f"{X} -[random(0.6), stdp(0.1, 0.2), init=uniform(0.3, 0.7)]-> {Y}",
    **{
        f"{synapse} {style.partition('(')[0]}": f"{X} -[{style}, {synapse}]-> {Y}"
        for synapse in ("shaped", "remembering", "reducing", "scales", "dividing")
        for style in ("full", "random(0.6)")
    },
    "units with no pairs": f"{X} -[random(0.25), reducing]-> y: output[9](tanh)",
    "wide": "x: input[37](clock=t) -[oja(0.02)]-> h: hidden[21] -[random(0.3), shaped]-> y: output[19](tanh)",
    "one source": f"x: input[1](clock=t) -[shaped]-> {Y}",
    "one target": f"{X} -[random(0.6), remembering]-> y: output[1](tanh)",
    "one pair": "x: input[1](clock=t) -[random(1), scales]-> y: output[1](tanh)",
    "bounded": f"{X} -[hebbian(0.5), within(-0.9, 1), init=0]-> {Y}",
    "delayed": f"{X} -[delayed(2), hebbian]-> {Y}",
    "pair delays": f"{X} -[random(0.7), delayed(uniform(1, 3)), stdp(0.1, 0.2), init=uniform(0.3, 0.7)]-> {Y}",
    "pair delays and params": f"{X} -[random(0.7), delayed(1 + source % 2), shaped]-> {Y}",
    "delayed by an index": f"x: input[4] -[delayed(back), hebbian]-> {Y}; back: index",
    "self-loop": f"{X} -> h: hidden[5] -> {Y}; h -[delayed, random(0.5), hebbian]-> h",
    "loop line": f"{X} -> h: fast[5] -> {Y}",
    "other values": f"{X} -> a: lstm[3] -[peeking]-> b: two_stage[2] -> {Y}",
    "one port": f"{X} -> h: gru[3] -> {Y}; x -[hebbian]-> h.z",
    "backward": f"{X} -[remembering]-> y: output[3](tanh, backward=true)",
    "images": "x: input[2, 2, 3](clock=t) -[shaped]-> h: hidden[2, 2, 2] -[random(0.5), hebbian]-> y: output[2, 2]",
    "tokens": f"x: tokens[5](clock=t) -[hebbian]-> {Y}",
    "sub-networks": f"{X} -> h: hidden[3] -> body: 2 * Inner -> {Y}",
    "before last": f"{X} -[hebbian]-> h: hidden[3] -[last]-> end: pool -> {Y}",
    "after last": f"{X} -[last]-> end: pool -[hebbian]-> {Y}",
    "two clocks": f"s: input[2](clock=s) -[oja]-> e: hidden[4] -[last]-> end: pool -[hebbian]-> {Y}; {X} -> y",
    "taught": f"{X} -[taught]-> {Y}",
    "rls": f"{X} -[rls(2, 0.9)]-> {Y}",
    "teacher forcing": f"{X} -> h: hidden[3] -> {Y}; y -[delayed, hebbian]-> h",
    "spikes": f"{X} -> a: spiking[30](threshold=0.3) -[random(0.3), delayed(uniform(1, 2)), stdp(0.1, 0.2),"
    f" init=uniform(0.3, 0.7)]-> b: spiking[20] -> {Y}",
    "noisy": f"{X} -[noisy]-> {Y}",
}
NO_STREAM = {"backward", "two clocks"}
ROWS, STEPS = 3, 6
LENGTHS = np.array([6, 1, 4])


@cache
def network(statements):
    return nndsl.parse(f"{DECLARATIONS}\nnetwork Test {{\n{statements}\n}}")


def model_of(name, target="reference", **options):
    return nudged(network(NETWORKS[name]).compile(target, threads=1, **options))


def case(name, ragged=True):
    """With data and targets. In a ragged batch the padding is NaN."""
    graph = network(NETWORKS[name]).spec.graph
    lengths = LENGTHS if ragged else None
    x = data_for(graph, ROWS, dict.fromkeys(graph.clocks, (STEPS, lengths)), 0)
    output = graph.layers["y"]
    y = normal(*(ROWS, STEPS)[: 1 + output.per_step], *output.sizes)
    lengths = dict.fromkeys(x, lengths) if ragged and len(graph.clocks) > 1 else lengths
    return SimpleNamespace(x=x, y=y, lengths=lengths, seed=0, model=lambda target: model_of(name, target))


def assert_agrees_with_the_reference(name, target, ragged):
    given = case(name, ragged)
    model, reference = given.model(target), given.model("reference")
    assert_close(model(given.x, given.lengths), reference(given.x, given.lengths))
    found, wanted = (each.gradients(given.x, given.y, given.lengths)[1] for each in (model, reference))
    assert_same_gradients(found, wanted)
