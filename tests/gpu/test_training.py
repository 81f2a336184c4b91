"""What `fit` adds to the rules: holdouts, weights, data in pieces, and resuming."""

import numpy as np
import pytest
from numerics import assert_close, changed, copied, normal

import nndsl

NETWORK = nndsl.parse("""network N {
  x: input[3] -> y: output[2](softmax)
  train backprop(adam(0.3), epochs=3, batch=4, schedule=cosine, warmup=1)
}""")
X, CLASSES = normal(6, 3), np.arange(6) % 3 // 2


@pytest.mark.parametrize("kind", ["array", "memory map", "batches"])
def test_a_resumed_fit_ends_as_an_unbroken_one_and_as_the_reference(kind, tmp_path):
    np.save(tmp_path / "x.npy", X)
    options = {"patience": 2, "holdout": 0.3, "class_weight": "balanced", "y": CLASSES}
    options |= {
        "array": {"x": X},
        "memory map": {"x": np.load(tmp_path / "x.npy", mmap_mode="r")},
        "batches": {"x": [(X, CLASSES)], "y": None, "holdout": (X[:2], CLASSES[:2]), "class_weight": {1: 3}},
    }[kind]
    unbroken, resumed, path = NETWORK.compile("cuda"), NETWORK.compile("cuda"), tmp_path / "progress.safetensors"
    history, wanted = unbroken.fit(**options), NETWORK.compile("reference").fit(**options)
    assert_close([history.loss, history.holdout_loss], [wanted.loss, wanted.holdout_loss], dtype="float32")
    assert (history.holdout_score, history.best_epoch) == (wanted.holdout_score, wanted.best_epoch)
    NETWORK.compile("cuda").fit(**options, checkpoint=path, callback=lambda _: True)
    assert resumed.fit(**options, checkpoint=path, resume=True) == history
    assert not changed(resumed.weights, copied(unbroken.weights))


def test_images_are_augmented_as_on_the_reference():
    network = nndsl.parse("network N { x: input[1, 3, 3] -> y: output[2](softmax) }")
    options = {"x": normal(6, 1, 3, 3), "y": CLASSES, "epochs": 2, "batch": 3, "augment": "[flip, shift(1), crop(0.7)]"}
    found, wanted = (network.compile(target).fit(**options).loss for target in ("cuda", "reference"))
    assert_close(found, wanted, dtype="float32")


def test_ridge_takes_long_ragged_sequences_in_pieces(monkeypatch):
    network = nndsl.parse(
        "network N { u: input[2] -[fixed]-> r: leaky[3] -> y: output(target=next(u)); train ridge(1) }"
    )
    model, reference, u = network.compile("cuda"), network.compile("reference"), normal(2, 9, 2)
    reference.fit(u, lengths=[9, 6])
    monkeypatch.setattr("nndsl.training.trainer.VALUES_PER_BLOCK", 20)
    monkeypatch.setattr("nndsl.training.trainer.ROWS_AT_A_TIME", 4)
    model.fit(u, lengths=[9, 6])
    assert_close(model.weights["r->y"], reference.weights["r->y"])
