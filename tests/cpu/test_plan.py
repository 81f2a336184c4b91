"""What is fused with what."""

import re

import pytest
from numerics import assert_close, normal

import nndsl
from nndsl.backends.cpu.target import host_target
from nndsl.lower import programs
from nndsl.lower.forward import Mode
from nndsl.passes.legalization import legalize
from nndsl.passes.primitives import Update
from nndsl.schedule.fusion import make_plan
from nndsl.tensor.contractions import Outer, Product
from nndsl.training.rules import backprop, train_lines, trainers_for


def plan_of(text, training=False):
    model = nndsl.parse(text).compile("reference")
    layout = model.weights.layout
    if training:
        ((_, trainer),) = trainers_for(layout, train_lines(model.spec, {}), 0)
        return make_plan(legalize(backprop._step(layout, Mode(training=True), trainer.optimizer, None)))
    return make_plan(legalize(programs.inference(layout, Mode(), [("y", "out")])))


def test_a_step_of_an_lstm_is_one_stage_that_stores_only_its_state():
    (phase,) = plan_of("network N { x: input[8] -> h: lstm[32] -> y: output[2] }").phases
    ((stage,),) = (step.stages for step in phase.steps if step.direction)
    assert [type(tensor.primitive) for tensor in stage.sums] == [Product] * 8
    assert len(stage.stored) == 2


def test_the_optimizer_runs_on_the_product_that_gives_the_gradient():
    plan = plan_of("network N { x: input[8] -> h: hidden[32](relu) -> y: output[2] }", training=True)
    stages = [stage for stage in plan.stages if any(isinstance(tensor.primitive, Outer) for tensor in stage.sums)]
    assert [[type(tensor.primitive) for tensor in stage.stored] for stage in stages] == [[Update] * 3] * 2


def test_forward_and_backward_are_one_phase_unless_the_batch_is_averaged():
    def row_phases(cell):
        plan = plan_of(f"network N {{ x: input[8] -> h: gru[8] -> n: {cell} -> y: output[2] }}", training=True)
        return sum(phase.by_rows for phase in plan.phases)

    assert row_phases("layernorm") == 1 < row_phases("batchnorm")


def test_repeated_blocks_add_no_kernels():
    def kernels(depth):
        model = nndsl.load("residual", {"depth": depth}).compile()
        model.bind_shapes({"x": [4], "y": [3]})
        compiled = model.engine.compiled(backprop.differentiation, model.weights.layout, Mode(training=True))
        return compiled.executable.listing("source").count("@cfunc")

    assert kernels(3) == kernels(30)


@pytest.mark.parametrize(
    "equations",
    [
        "out = x + a * b + mean(c)",
        "out = x * where(b, a, c) + b",
        "running m = batch_mean(x) * a; out = x * a + b + c",
        "running m = a; out = x * a + b + c",
    ],
)
def test_no_update_is_seen_by_another_of_the_same_step(equations):
    cell = f"cell mixed {{ ports x; param a = 1; param b = 2; param c = 3; {equations} }}"
    network = nndsl.parse(cell + "network N { x: input[2] -> h: mixed[3] -> y: output[2] }")
    model, reference = network.compile(), network.compile("reference")
    for each in (model, reference):
        each.fit(normal(4, 2), normal(4, 2, seed=1), epochs=3, optimizer="sgd(0.01)")
    for key, weight in reference.weights.items():
        assert_close(model.weights[key], weight, key)


def cpu_listing(statements, stage):
    model = nndsl.parse(f"network N {{ {statements} }}").compile()
    compiled = model.engine.compiled(programs.inference, model.weights.layout, Mode(), (("y", "out"),))
    return compiled.executable.listing(stage)


def test_a_bias_and_a_relu_need_no_equations():
    chain = "x: input[20] -> h: hidden[20]({}) -> y: output[20](softmax)"
    assert "'epilogue'" not in cpu_listing(chain.format("relu"), "source")
    assert "'epilogue'" in cpu_listing(chain.format("tanh"), "source")


def test_a_small_cell_has_a_kernel_for_a_lone_row():
    assert "'gemv'" in cpu_listing("x: input[8] -> h: lstm[32] -> y: output[20]", "source")
    assert "'gemv'" not in cpu_listing("x: input[8] -> h: lstm[320] -> y: output[20]", "source")


@pytest.mark.parametrize(("units", "in_waves"), [(200, True), (10_000, False)])
def test_a_sparse_weight_is_shuffled_only_where_its_entries_lie_close(units, in_waves):
    plan = cpu_listing(f"x: input[{units}] -[random({20 / units})]-> y: output[{units}]", "plan")
    assert ("permutedsparse" in plan) == (in_waves and host_target(4).can_permute)


@pytest.mark.parametrize(("sources", "targets", "groups"), [(72, 48, 24), (24, 88, 8)])
def test_groups_are_one_product(sources, targets, groups):
    plan = cpu_listing(f"x: input[{sources}, 9, 9] -[conv(4, groups={groups})]-> y: output[{targets}]", "plan")
    assert len(re.findall(r"= (product|grouped|blockdiagonal|splitk)", plan)) == 1
