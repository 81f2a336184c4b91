"""Tests that go through many seeds, specs, sizes or processors run a sample of them, unless `--cases` asks for more."""

import pytest

wanted = "sample"
"""The value of `--cases`. It is set before any test is imported."""
VARIANTS = {
    *("autoencoder", "deep_feed_forward", "denoising_autoencoder", "extreme_learning", "inverse_graphics"),
    *("neural_turing_machine", "perceptron", "rnn", "sparse_autoencoder", "stacked_autoencoder", "support_vector"),
    *("balanced", "xlstm"),
}
"""The shipped specs that have the kinds of layer of some other."""


def sampled(every, sample):
    every, sample = list(every), list(sample)
    assert all(case in every for case in sample), "the sample has a case that the whole lacks"
    return sample if wanted == "sample" else every


def cases(names, every, sample, **options):
    """`pytest.mark.parametrize`, of which only the sample runs by default."""
    return pytest.mark.parametrize(names, sampled(every, sample), **options)


def beyond_the_sample(reason):
    """Marks a test that only `--cases all` runs, because one in the sample goes the same way."""
    return pytest.mark.skipif(wanted == "sample", reason=f"not in the sample: {reason}")


def seeds(every, sample):
    """For a generator that takes any seed, so that `--cases FIRST:END` may go beyond `every`."""
    return range(*map(int, wanted.split(":"))) if ":" in wanted else sampled(every, sample)
