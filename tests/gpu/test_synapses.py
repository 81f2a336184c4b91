"""A synapse's outputs, gradients and streams on CUDA."""

from gpu.test_networks import translated  # noqa: F401
from numerics import assert_close, normal
from plastic import NETWORKS, assert_agrees_with_the_reference, model_of
from sampling import cases


@cases("name", NETWORKS, ["pair delays"])
def test_cuda_gives_what_the_reference_gives(name, translated):  # noqa: F811
    assert_agrees_with_the_reference(name, "cuda", ragged=True)


@cases("name", ["oja", "stdp", "pair delays"], ["oja"])
def test_a_stream_keeps_the_weight(name):
    x = normal(2, 3, 4)
    streams = [model_of(name, target).stream() for target in ("cuda", "reference")]
    assert_close(*(stream.run(x) for stream in streams))
    for key, wanted in streams[1].state.items():
        assert_close(streams[0].state[key], wanted, key)
