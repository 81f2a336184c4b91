"""A weight that a threshold cuts off from every gradient is refused, and not left silently at its start."""

import pytest
from numerics import changed, copied, normal

import nndsl

X, Y = normal(8, 3), normal(8, 2)
DECLARATIONS = """
cell fires { ports v; out = v > 1 }
cell rounds { ports v; out = floor(v) }
cell gated { ports gate, signal; out = where(gate > 0, signal, 0) }
cell cut { ports v; param level = 0; out = v * (v > level) }
cell winner { ports v; out = -v == max(-v) }
cell surrogate { ports v; out = spike(v - 1) }
cell draws { ports v; out = spike(sigmoid(v) - uniform()) }
cell penalised { ports v; out = v > 1; penalty v ^ 2 }
function wrong(prediction, target) = prediction * target < 0
network Critic { x: input[3] -> y: output[1] }
"""


def model_of(statements):
    return nndsl.parse(f"{DECLARATIONS} network N {{ x: input[3] {statements} }}").compile("reference")


@pytest.mark.parametrize(
    ("statements", "weight", "cause"),
    [
        ("-> h: fires[4] -> y: output[2]", "`x->h`", "`>` in `h`"),
        ("-> g: hidden[4](leaky_relu) -> h: fires[4] -> y: output[2]", "`x->g`", "`>` in `h`"),
        ("-> h: hidden[4](step) -> y: output[2]", "`x->h`", "`step` in `h`"),
        ("-> y: output[2](sign)", "`x->y`", "`sign` in `y`"),
        ("-> h: binary[4] -> y: output[2]", "`x->h`", "`bernoulli` in `h`"),
        ("-> h: rounds[4] -> y: output[2]", "`x->h`", "`floor` in `h`"),
        ("-> h: gated[4] -> y: output[2]", "`x->h` at the port `gate`", "`where` in `h`"),
        ("-> h: cut[4] -> y: output[2]", "`h.level`", "`>` in `h`"),
        ("-> y: output[2](loss=wrong)", "`x->y`", "a threshold in the loss"),
        ("-> h: fires[4] -> y: output[2]; train ridge; train backprop", "`x->h`", "`>` in `h`"),
    ],
)
def test_it_is_refused_before_any_weight_moves(statements, weight, cause):
    model = model_of(statements)
    before = copied(model.weights)
    with pytest.raises(nndsl.ZooError, match=f"no gradient reaches {weight}, since {cause} has no slope") as error:
        model.fit(X, Y)
    assert "spike(" in error.value.hint
    assert not changed(model.weights, before)


@pytest.mark.parametrize(
    ("statements", "moves"),
    [
        ("-> h: surrogate[4] -> y: output[2]", True),
        ("-> h: draws[4] -> y: output[2]", True),
        ("-> h: penalised[4] -> y: output[2]", True),
        ("-[distance]-> h: winner[4] -> y: output[2]; train kmeans; train backprop", True),
        ("-[fixed]-> h: fires[4] -> y: output[2]", False),
        ("-> h: fires[4] -> y: output[2]; train backprop(on=[y])", False),
    ],
)
def test_each_way_out_trains(statements, moves):
    model = model_of(statements)
    before = copied(model.weights)
    model.fit(X, Y)
    assert "y.bias" in changed(model.weights, before)
    assert ("x->h" in changed(model.weights, before)) == moves


@pytest.mark.parametrize(("cell", "is_refused"), [("fires", True), ("surrogate", False)])
def test_a_generator_behind_a_threshold_is_refused(cell, is_refused):
    players = f"-> real: Critic; z: noise[2] -> made: {cell}[3] -> fake: Critic(tied=real)"
    model = model_of(f"{players}; train adversarial(real=real, fake=fake)")
    before = copied(model.weights)
    if is_refused:
        with pytest.raises(nndsl.ZooError, match="no gradient reaches `z->made`, since `>` in `made` has no slope"):
            model.fit(X)
    else:
        model.fit(X)
    assert ("z->made" in changed(model.weights, before)) != is_refused
