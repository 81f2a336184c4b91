"""Truncated draws and grouped attention on the device."""

import numpy as np
from numerics import assert_close, normal
from passes.test_pipeline import GROUPED
from runtime.test_generate_options import LOGITS, check_frequencies, with_logits

import nndsl


def test_top_k_and_top_p_draw_as_on_the_reference():
    options = {"top_k": 5, "top_p": 0.57, "seed": 0}
    found, wanted = (with_logits(x, LOGITS).generate([[0], [1]], 3, **options) for x in ("cuda", "reference"))
    assert np.array_equal(found, wanted)


def test_tied_classes_are_drawn_alike():
    check_frequencies("cuda", LOGITS, 32, 1, top_k=3)


def test_grouped_heads_stream_from_one_cache():
    network = nndsl.parse(GROUPED + "network N { x: input[3] -> h: grouped -[identity]-> y: output }")
    x = normal(1, 3, 3)
    assert_close(network.compile("cuda").stream().run(x), network.compile("reference")(x))
