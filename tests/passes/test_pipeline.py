"""No single pass changes what the interpreter computes."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from numerics import assert_close, normal
from random_cells import CELL_SEEDS, cell_case
from random_networks import SEEDS, case
from sampling import seeds

import nndsl
from nndsl.cli.programs import Recorder, compile_inference, compile_training
from nndsl.passes.pipeline import CUDA_PASSES, after_each, cpu_passes, run_passes, show_passes
from nndsl.tensor.interpreter import Interpreter
from nndsl.tensor.leaves import Variable
from nndsl.tensor.program import Extents, InvalidProgram

PASSES = cpu_passes(lanes=16, can_permute=True)
EXTENTS = Extents(steps=4, batch=3)
IMAGE = "x: input[35, 14, 13]"
POOLED = "x: input[1, 13, 14] -[conv(5)]-> h: kernel[7](relu) -[maxpool(2)]-> p: pool -> y: output[3]"
OUTER = "cell outer { axes key = 6; ports k[key], v; m = tanh(m@1 + k * v); out = sum(m * k, key) }\n"
GROUPED = """cell grouped {
  axes group = 2, head = 3, key = 4
  ports q[group, head, key], k[group, key], v[group, key]
  out[group, head, key] = attend(q, k, v, over=key)
}
"""
SPIKES = "x: input[70] -[one_to_one]-> s: spiking"
TRIGGERS = [
    ("drive_by_events", f"{SPIKES} -[random(0.9), delayed(uniform(1, 3))]-> y: output[267]"),
    ("drive_by_events", f"{SPIKES} -[random(0.9), stdp]-> h: spiking[67](threshold=0) -[identity]-> y: output"),
    ("expand_stacks", "x: input[5] -[random(0.9), delayed(uniform(1, 3))]-> y: output[4]"),
    ("sink_unpooling", POOLED),
    ("fold_norms", "x: input[5, 7, 7] -[conv(2)]-> h: kernel[20](linear) -> n: batchnorm(relu) -> y: output[3]"),
    ("share_keys", "x: input[3] -> h: grouped -> y: output[2]"),
    ("pick_last_early", "x: input[3] -> h: hidden[40] -> n: layernorm -[last]-> y: output"),
    ("winograd", f"{IMAGE} -[conv(3)]-> h: kernel[40](relu) -[conv(3, padding=1)]-> y: output[33]"),
    ("deconv_to_conv", "x: input[5, 9, 8] -[deconv(4, 1, 1)]-> y: output[32]"),
    ("fuse_conv_pool", POOLED),
    ("fuse_conv_pool", "x: input[1, 13, 14] -[conv(5)]-> h: kernel[3](linear) -[avgpool(3, 2)]-> y: output"),
    ("split_loops", "x: input[3] -> h: lstm[9] -> y: output[20]"),
    ("split_k", "x: input[37] -> y: output[3]"),
    ("merge_conv_groups", "x: input[15, 4, 5] -[conv(2, groups=3)]-> y: output[39](relu)"),
    ("keep_input_planar", "x: input[3, 11, 10] -[conv(4, 2)]-> y: output[19]"),
    ("permute_sparse", "x: input[50] -> h: hidden[60](tanh) -[random(0.3)]-> y: output[45]"),
    ("concatenate_takes", "x: input[15, 4, 5] -[conv(2, groups=3)]-> y: output[39](relu)"),
    ("hoist_weight_only", "x: input[37] -> y: output[3]"),
    ("legalize", "x: input[3] -> h: lstm[5] -> y: output[2]"),
    ("rematerialize", "x: input[3] -> h: outer[5] -> y: output[2]"),
]


def programs_of(text, shapes=None):
    """Those of a call and of a step of training."""
    engine = Recorder(nndsl.parse(OUTER + GROUPED + text).spec, "reference", None, 0)
    layout = engine.sized(shapes or {})
    compile_inference(engine, layout)
    if layout.graph.weights:
        compile_training(engine, layout)
    return [compiled.program for compiled in engine.built]


def results_of(program, original):
    """The outputs and new variables. Data has both signs; variables are positive, as variances and moments must be."""
    random = np.random.default_rng(0)
    inputs = {
        name: random.normal(size=EXTENTS.of(x.type)) if x.type.size > 1 else np.full(EXTENTS.of(x.type), 2.0)
        for name, x in original.inputs.items()
    }
    types = {x.primitive.name: x.type for x in original.tensors if isinstance(x.primitive, Variable)}
    variables = {name: random.uniform(0.1, 1, type_[2:]) / type_.positions for name, type_ in types.items()}
    outputs = Interpreter(program).run(inputs, variables, EXTENTS)
    return dict(zip(program.outputs, outputs, strict=True)) | {name: variables[name] for name in original.updates}


def passes_that_change(original, passes=PASSES):
    wanted, before, changing = results_of(original, original), original, set()
    for name, after in after_each(passes, original):
        if after.prologue != before.prologue or [x.primitive for x in after.tensors] != [
            x.primitive for x in before.tensors
        ]:
            changing.add(name)
            found = results_of(after, original)
            assert found.keys() == wanted.keys()
            for key, values in wanted.items():
                assert_close(found[key], values, f"{key}, after {name}")
        before = after
    return changing


@pytest.mark.parametrize(("name", "statements"), TRIGGERS)
def test_a_pass_changes_the_program_but_not_its_results(name, statements):
    programs = programs_of(f"network N {{ {statements} }}")
    passes = PASSES if any(each.func.__name__ == name for each in PASSES) else CUDA_PASSES
    assert name in set().union(*(passes_that_change(program, passes) for program in programs))


@pytest.mark.parametrize("statements", dict.fromkeys(statements for _, statements in TRIGGERS))
def test_the_kernels_of_a_rewritten_program_agree_with_the_reference(statements):
    network = nndsl.parse(f"{OUTER}{GROUPED}network N {{ {statements} }}")
    graph = network.spec.graph
    x = normal(*[2] * (1 + graph.sequential), *graph.inputs[0].sizes)
    assert_close(network.compile()(x), network.compile("reference")(x))


def test_every_pass_has_a_trigger():
    """But for `narrow_products`, which rounds, and is tested in tests/cpu/test_precision.py."""
    assert {name for name, _ in TRIGGERS} == {each.func.__name__ for each in (*PASSES, *CUDA_PASSES)}


@pytest.mark.parametrize("seed", SEEDS[:28])
def test_random_networks_keep_their_results(seed):
    for program in programs_of(case(seed).text):
        assert "legalize" in passes_that_change(program)


@pytest.mark.parametrize("seed", seeds(CELL_SEEDS, [0, 14]))
def test_random_cells_keep_their_results(seed):
    for program in programs_of(cell_case(seed).text):
        assert "legalize" in passes_that_change(program)


def test_the_verifier_names_a_pass_that_breaks_a_rule():
    (program, _) = programs_of("network N { x: input[3] -> y: output[2] }")

    def reverse(given):
        return replace(given, tensors=given.tensors[::-1])

    with pytest.raises(InvalidProgram, match=r"in the pass reverse: .* not defined before it"):
        run_passes([partial(reverse)], program)


def test_the_listing_has_only_the_passes_that_changed_something():
    (program, _) = programs_of("network N { x: input[37] -> y: output[3] }")
    listing = show_passes(PASSES, program)
    headings = [line.removeprefix("# after ") for line in listing.splitlines() if line.startswith("# after ")]
    assert headings == ["lowering", "split_k", "hoist_weight_only", "legalize"]
    assert "prologue {" in listing
