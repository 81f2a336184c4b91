"""Each family computes what its paper says, from a folder in the hub's layout."""

import json
from functools import partial

import checkpoints
import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from numerics import assert_close
from sampling import cases

import nndsl
from nndsl.errors import Source
from nndsl.hub.specs import family_specs
from nndsl.hub.vision import resized_positions
from nndsl.syntax.formatter import formatted

MODELS = {
    "llama": checkpoints.llama,
    "untied llama": partial(checkpoints.llama, tied=False),
    "gpt2": checkpoints.gpt2,
    "bert": checkpoints.bert,
    "roberta": partial(checkpoints.bert, "Roberta"),
    "distilbert": partial(checkpoints.bert, "DistilBert"),
    "mean": partial(checkpoints.bert, pooling="mean"),
    "cls": partial(checkpoints.bert, pooling="cls"),
    "vit": checkpoints.vit,
    "vit features": partial(checkpoints.vit, "ViTModel"),
    "dinov2": partial(checkpoints.vit, "Dinov2Model"),
    "bottleneck": checkpoints.resnet,
    "basic": partial(checkpoints.resnet, "basic"),
    "timm": partial(checkpoints.resnet, "resnet18"),
}


def check(name, target, folder):
    checkpoint = MODELS[name]()
    model = nndsl.from_pretrained(checkpoint.write(folder), target)
    x = checkpoint.example
    if x.ndim > 1:
        assert_close(model(x[None])[0], checkpoint(x))
    else:
        found = model(np.stack([x, x[::-1]]), [len(x), 4])
        assert_close(found[0], checkpoint(x))
        assert_close(found[1, :4] if found.ndim == 3 else found[1], checkpoint(x[::-1][:4]))
    assert len(model.spec.graph.layers["features"].shape) == 1


@pytest.mark.parametrize("name", MODELS)
def test_the_spec_and_its_names_give_the_forward_pass(name, tmp_path):
    check(name, "reference", tmp_path)


@cases("name", MODELS, sample=["llama"])
def test_so_do_the_kernels(name, tmp_path):
    check(name, "cpu", tmp_path)


def test_shards_of_bfloat16_with_legacy_names_give_the_same(tmp_path):
    checkpoint = checkpoints.bert()
    (checkpoint.write(tmp_path) / "model.safetensors").unlink()
    renamed = {x.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): x for x in checkpoint.tensors}
    shards = {name: f"part-{number % 2}.safetensors" for number, name in enumerate(renamed)}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    for file in set(shards.values()):
        part = {x: checkpoint.tensors[renamed[x]].astype(ml_dtypes.bfloat16) for x in shards if shards[x] == file}
        safetensors.numpy.save_file(part, tmp_path / file)
    model = nndsl.from_pretrained(tmp_path, "reference")
    assert_close(model(checkpoint.example[None])[0], checkpoint(checkpoint.example))

    (tmp_path / "part-1.safetensors").rename(tmp_path / "elsewhere")
    with pytest.raises(nndsl.ZooError, match=r"has no part-1\.safetensors"):
        nndsl.from_pretrained(tmp_path, "reference")


@pytest.mark.parametrize(
    ("config", "activation"),
    [({"problem_type": "multi_label_classification"}, "sigmoid"), ({"problem_type": "regression"}, "linear")],
)
def test_a_head_has_the_activation_of_its_problem(config, activation, tmp_path):
    model = nndsl.from_pretrained(checkpoints.bert().write(tmp_path, **config), "reference")
    found = model(["a film"], read=["label", "label.x"])
    assert_close(found["label"], found["label.x"] if activation == "linear" else 1 / (1 + np.exp(-found["label.x"])))
    assert bool(model.preparation.classes) == (activation == "sigmoid")


def test_positions_are_interpolated_by_the_cubic_kernel_of_pytorch():
    """Halfway between two samples, Keys's kernel with a = -3/4 weighs the four nearest -3, 19, 19 and -3, over 32."""
    square = np.random.default_rng(0).standard_normal((8, 8, 2))
    table = np.concatenate([[[5, 6]], square.reshape(64, 2)])
    halving = np.array([np.convolve(np.eye(8)[2 * at], [-3, 19, 19, -3]) for at in range(4)]) / 32
    halving = np.column_stack([halving[:, :2].sum(1), halving[:, 2:8], halving[:, 8:].sum(1)])  # the edges repeat
    found = resized_positions(4, 8, lambda _: table[None])
    assert_close(found, np.concatenate([[[5, 6]], np.tensordot(halving, square, 1).reshape(32, 2)]))


@pytest.mark.parametrize("name", family_specs())
def test_a_family_is_a_shipped_spec_in_the_usual_format(name):
    text = family_specs()[name].read_text(encoding="utf-8")
    assert formatted(Source(name, text)) == text
    assert "features" in nndsl.load(name, {} if name == "resnet" else {"depth": 1}).spec.graph.layers
