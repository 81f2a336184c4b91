"""Spikes as events, against the reference, which touches every pair at every step."""

import copy
from functools import cache

import numpy as np
import pytest
from numerics import assert_close, dense
from sampling import cases

import nndsl
from nndsl.backends.cpu.codegen.bounds import ACCESSES, bounds_table
from nndsl.lower.forward import Mode
from nndsl.lower.programs import inference
from nndsl.passes import events
from nndsl.passes.event_primitives import EventProduct, EventUpdate

CELLS = """
cell lif(drive=0.12) {
  ports x
  start v = uniform()
  u = 0.9 * v@1 + x + 2 * drive * uniform()
  out = u >= 1
  v = where(out, 0, u)
}
cell source(chance=0.05) { out = where(uniform() > chance + 0 * time, 0, 1) }
synapse in_turn {
  before = 0.9 * before@1 + pre
  after = 0.8 * after@1 + post
  w = clip(clip(w@1 - 0.01 * pre * after, 0, 0.1) + 0.01 * post * before, 0, 0.1)
}
synapse depressing { w = where(pre, 0.9 * w@1, w@1) }
synapse scaled {
  param rate = uniform(0, 0.01)
  w = w@1 + rate * post * (pre - 0.1) + 0.001 * pre * (uniform() - post.v)
}
synapse fading { w = 0.99 * w@1 + 0.01 * pre * post }
synapse pushed_out { w = clip(w@1, 0, 0.05) + 0.01 * pre * post }
synapse normalised { v = w@1 + 0.01 * pre * post; w = v / (sum(v, source) + 0.1) }
synapse eligible { e = 0.9 * e@1 + pre * post; w = w@1 + 0.01 * e * post }
"""
STATIC = "random(0.3), init=uniform(-0.1, 0.1)"
PLASTIC = "random(0.3), init=uniform(-0.02, 0.12)"  # some start outside the synapses' bounds


def loop(arrow, units=131):
    return f"y: lif[{units}](bias=false) -[{arrow}]-> y; y -[one_to_one, fixed]-> out: output(bias=false)"


def chain(arrow, source="a: source[150]"):
    return f"{source} -[{arrow}]-> y: lif[101](bias=false) -[identity]-> out: output"


# Each with its event-driven products, and the gates of each event-driven update.
NETWORKS = {
    "loop": (loop(f"{STATIC}, delayed"), 1, []),
    "long delay": (loop(f"{STATIC}, delayed(5)"), 1, []),
    "delay for each pair": (loop(f"{STATIC}, delayed(uniform(1, 7))"), 1, []),
    "bands and segments": (loop("random(0.004), delayed(2), init=0.02", 4300), 1, []),
    "no loop": (chain(STATIC), 1, []),
    "image": (chain(STATIC, "a: source[3, 7, 7]"), 1, []),
    "beside a dense arrow": (loop(f"{STATIC}, delayed") + "; n: noise[3] -[init=0.02]-> y", 1, []),
    "read-out": (f"a: source[150] -[{STATIC}]-> y: lif[101](bias=false) -> out: output[3]", 2, []),
    "counted": (f"y: lif[131](bias=false) -[{STATIC}, delayed]-> y; y -[average]-> out: output", 1, []),
    "stdp": (loop(f"{PLASTIC}, delayed, stdp(0.001, 0.001, top=0.02)"), 1, [2]),
    "stdp with delays": (loop(f"{PLASTIC}, delayed(uniform(2, 4)), stdp(0.001, 0.001, top=0.02)"), 1, [2]),
    "two plastic arrows": (
        chain(f"{PLASTIC}, in_turn") + f"; a -[{PLASTIC}, stdp(top=0.1)]-> z: lif[101] -[identity]-> out",
        2,
        [2, 2],
    ),
    "a plastic arrow from an image": (chain(f"{PLASTIC}, in_turn", "a: source[3, 7, 7]"), 1, [2]),
    "two clips": (chain(f"{PLASTIC}, in_turn"), 1, [2]),
    "within": (chain(f"{PLASTIC}, depressing, within(-0.02, 0.12)"), 1, [1]),
    "params and draws": (chain(f"{PLASTIC}, scaled"), 1, [2]),
    "oja": (chain(f"{PLASTIC}, oja"), 1, [1]),
    "beside a small plastic arrow": (loop(f"{STATIC}, delayed") + "; a: source[2] -[random(0.9), fading]-> y", 1, []),
    "decay": (chain(f"{PLASTIC}, fading"), 0, []),
    "a clip that may act later": (chain(f"{PLASTIC}, pushed_out"), 0, []),
    "normalisation": (chain(f"{PLASTIC}, normalised"), 0, []),
    "eligibility": (chain(f"{PLASTIC}, eligible"), 0, []),
    "rates": (f"n: noise[150] -[{STATIC}]-> y: lif[101](bias=false) -[identity]-> out: output", 0, []),
}
SAMPLE = [
    "two plastic arrows",
    "delay for each pair",
    "bands and segments",
    "stdp",
    "params and draws",
    "beside a small plastic arrow",
]


@cache
def network(name):
    return nndsl.parse(f"{CELLS}network N {{ {NETWORKS[name][0]} }}")


@pytest.fixture(autouse=True)
def small_networks_too(monkeypatch):
    monkeypatch.setattr(events, "FEWEST_PAIRS", 2**12)


@pytest.fixture
def checked(monkeypatch):
    monkeypatch.setenv("NNDSL_CHECKED", "1")


@pytest.mark.parametrize("name", NETWORKS)
def test_the_compiler_finds_where_an_update_is_zero(name):
    layout = network(name).compile("reference").engine.weights.layout
    found = [x.primitive for x in events.drive_by_events(inference(layout, Mode(), [("out", "out")])).tensors]
    products = sum(isinstance(x, EventProduct) for x in found)
    assert (products, [len(x.gates) for x in found if isinstance(x, EventUpdate)]) == NETWORKS[name][1:]


@cases("name", NETWORKS, SAMPLE)
@pytest.mark.usefixtures("checked")
def test_events_give_the_reference_results(name):
    """In float64, so that no rounding moves a spike."""
    wanted, found = (
        network(name).compile(target, dtype="float64")(lengths=[40, 33], read=["y", "y.u", "out"])
        for target in ("reference", "cpu")
    )
    assert 0.01 < wanted["y"].mean() < 0.5
    for key in wanted:
        assert_close(found[key], wanted[key], key)


@cases("name", ["delay for each pair", "stdp", "stdp with delays", "two clips"], ["delay for each pair", "stdp"])
def test_a_streams_state_is_read_and_set_as_on_the_reference(name):
    def run(target):
        stream = network(name).compile(target, dtype="float64").stream(read="y.u")
        first = stream.run(steps=30)["y.u"]
        state = dict(stream.state)
        stream.state.update({key: np.flip(x, -1) * 2 if key[-2:] in (".w", "ut") else x for key, x in state.items()})
        return {"first": first, "second": copy.copy(stream).run(steps=9)["y.u"], **state}

    wanted, found = run("reference"), run("cpu")
    assert found.keys() == wanted.keys()
    for key in wanted:
        assert_close(found[key], wanted[key], key)


@pytest.mark.usefixtures("checked")
def test_online_training_on_given_spikes_keeps_the_reference_weights():
    text = f"{CELLS}network N {{ {chain(f'{PLASTIC}, in_turn', 'a: input[150]')}; train online(epochs=2) }}"
    spikes = np.random.default_rng(0).random((2, 20, 150)) < 0.05
    models = [nndsl.parse(text).compile(target, dtype="float64") for target in ("reference", "cpu")]
    before = dense(models[0].weights["a->y"])
    for model in models:
        model.fit(spikes)
    wanted, found = (dense(model.weights["a->y"]) for model in models)
    assert np.abs(wanted - before.clip(0, 0.1)).max() > 0.01
    assert_close(found, wanted)


@pytest.mark.parametrize(
    ("arrow", "units"),
    [
        ("random(0.002), delayed(2), init=uniform(0, 0.02), stdp(top=0.02)", 30000),
        ("random(0.004), delayed, init=uniform(-0.02, 0.02)", 16000),  # each thread lists its band while others read
    ],
)
def test_threads_change_no_bit(arrow, units):
    text = f"{CELLS}network N {{ {loop(arrow, units)} }}"
    alone, *others = (nndsl.parse(text).compile(threads=n)(steps=40, read="y.u")["y.u"] for n in (1, 2, 5))
    assert all(np.array_equal(alone, other) for other in others)


@pytest.mark.usefixtures("checked")
def test_a_step_costs_by_the_units_and_the_synapses_that_fired():
    """Loads and stores are counted, so no clock is needed."""

    def accesses(density, chance):
        arrow = f"random({density}), init=0.001, stdp(top=0.001)"
        text = f"a: source[1000]({chance}) -[{arrow}]-> y: lif[1000](0, bias=false) -[identity]-> out: output"
        stream = nndsl.parse(f"{CELLS}network N {{ {text} }}").compile(threads=1).stream()
        stream.step()
        before = bounds_table()[ACCESSES, 0]
        stream.run(steps=50)
        return (bounds_table()[ACCESSES, 0] - before) / 50

    silent = accesses(0.02, 0)
    assert accesses(0.2, 0) < 1.1 * silent < 2000
    assert 0.01 * 200_000 < accesses(0.2, 0.01) - silent < 10 * 0.01 * 200_000


def test_a_spike_that_is_nan_reaches_its_targets_alone():
    text = "cell fire { ports x; role input; out = spike(x + 0 * time) }"
    text += f"network N {{ a: fire[150] -[{STATIC}]-> y: output[101] }}"
    x = np.full((1, 2, 150), -1.0)
    x[0, 1, 7] = np.nan
    model = nndsl.parse(text).compile()
    assert np.array_equal(np.isnan(model(x)[0]), [np.zeros(101), dense(model.weights["a->y"])[:, 7] != 0])
