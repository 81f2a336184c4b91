"""The networks that choose which steps to read learn tasks that cannot be solved without that choice."""

import numpy as np

from benchmarks.zoo.structured import unseen_trees_right
from benchmarks.zoo.trial import Trial


def test_the_transformer_learns_to_repeat_and_keeps_it_up_past_its_training_length():
    """Each row repeats five random tokens, so the next is known only by looking four steps back."""
    model, random = Trial().compile("transformer", width=32, context=8), np.random.default_rng(0)
    phrases = random.integers(10, size=(4020, 5))
    model.fit(np.tile(phrases[20:], 5))
    following = model.generate(np.tile(phrases[:20], 2), 1000, temperature=0)
    assert np.mean(following == np.tile(phrases[:20], 200)) > 0.95


def test_the_recursive_network_evaluates_unseen_trees():
    assert unseen_trees_right(Trial(), 6000, 300) >= 0.98
