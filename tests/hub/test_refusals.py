"""Whatever would change a model's results is refused by name."""

import json
import sys

import checkpoints
import numpy as np
import pytest

import nndsl
from nndsl import ZooError

LLAMA, GPT2, BERT, VIT, RESNET = (
    checkpoints.llama,
    checkpoints.gpt2,
    checkpoints.bert,
    checkpoints.vit,
    checkpoints.resnet,
)
PREPROCESSOR = "preprocessor_config.json"


def sentences():
    return checkpoints.bert(pooling="mean")


@pytest.mark.parametrize(
    ("make", "file", "change", "words"),
    [
        (LLAMA, "config.json", {"architectures": ["MistralForCausalLM"]}, "architecture `MistralForCausalLM`"),
        (LLAMA, "config.json", {"architectures": None}, "lacks `architectures`"),
        (LLAMA, "config.json", {"auto_map": {"AutoModel": "code.Model"}}, "`auto_map`.*\n.*never run"),
        (LLAMA, "tokenizer_config.json", {"auto_map": {"AutoTokenizer": ["code.T"]}}, "`auto_map`"),
        (LLAMA, "config.json", {"quantization_config": {"bits": 4}}, "`quantization_config`"),
        (LLAMA, "config.json", {"rope_scaling": {"rope_type": "llama3"}}, "`rope_scaling`.*llama3"),
        (LLAMA, "config.json", {"rope_parameters": {"rope_type": "yarn"}}, "`rope_type`.*yarn"),
        (LLAMA, "config.json", {"hidden_act": "gelu"}, "`hidden_act`.*gelu"),
        (LLAMA, "config.json", {"attention_bias": True}, "`attention_bias`"),
        (LLAMA, "config.json", {"hidden_size": "16) -> x"}, "`hidden_size` in .* cannot be read"),
        (LLAMA, "config.json", {"num_hidden_layers": 0}, "`num_hidden_layers` .* at least 1"),
        (LLAMA, "config.json", {"num_hidden_layers": 3}, "lack `layers.2.input_layernorm.weight`"),
        (LLAMA, "config.json", {"num_hidden_layers": 1}, "no place for: `layers.1."),
        (LLAMA, "config.json", {"num_key_value_heads": 3}, "with the sizes in .*config.json"),
        (LLAMA, "config.json", {"head_dim": 5}, "`head_dim`"),
        (LLAMA, "config.json", {"intermediate_size": 8}, r"must be \[8, 16\], and `layers.0.mlp.gate_proj.weight` is"),
        (LLAMA, "config.json", {"vocab_size": 9}, "tokenizer has 62 tokens, and its weights only 9"),
        (LLAMA, "tokenizer.json", {"model": {"type": "Other"}}, "tokenizer cannot be read"),
        (GPT2, "config.json", {"scale_attn_by_inverse_layer_idx": True}, "`scale_attn_by_inverse_layer_idx`"),
        (GPT2, "config.json", {"activation_function": "swish"}, "`activation_function`.*swish"),
        (BERT, "config.json", {"position_embedding_type": "relative_key"}, "`position_embedding_type`"),
        (BERT, "config.json", {"architectures": ["BertForTokenClassification"]}, "`BertForTokenClassification`"),
        (BERT, "config.json", {"id2label": {"1": "a", "2": "b"}}, "must number its labels from 0"),
        (BERT, "tokenizer_config.json", {"tokenizer_class": "BertJapaneseTokenizer"}, "BertJapaneseTokenizer"),
        (BERT, "tokenizer_config.json", {"split_special_tokens": True}, "`split_special_tokens`"),
        (BERT, "added_tokens.json", {"covid": 13}, "lacks the token `covid`"),
        (sentences, "sentence_bert_config.json", {"tokenizer_args": {"model_max_length": 4}}, "`tokenizer_args`"),
        (sentences, "1_Pooling/config.json", {"pooling_mode_max_tokens": True}, "pooling_mode_max_tokens"),
        (sentences, "modules.json", [{"path": "2", "type": "sentence_transformers.models.Dense"}], "`Dense`"),
        (sentences, "config_sentence_transformers.json", {"default_prompt_name": "query"}, "`default_prompt_name`"),
        (VIT, PREPROCESSOR, {"size": 16}, "`image_size` of 12"),
        (VIT, PREPROCESSOR, {"size": {"shortest_edge": 12}}, "photos need one size"),
        (VIT, PREPROCESSOR, {"do_center_crop": True, "crop_size": 14}, "more than their size"),
        (VIT, PREPROCESSOR, {"image_std": 0}, "no scaling of pixels"),
        (VIT, PREPROCESSOR, {"image_processor_type": "DonutImageProcessor"}, "DonutImageProcessor"),
        (RESNET, "config.json", {"downsample_in_bottleneck": True}, "`downsample_in_bottleneck`"),
        (RESNET, "config.json", {"hidden_sizes": [8, 8, 8, 8]}, "`hidden_sizes`"),
        (RESNET, "config.json", {"architecture": "resnet50d"}, "architecture `resnet50d`"),
    ],
)
def test_a_setting_is_refused_by_name(make, file, change, words, tmp_path):
    checkpoint = make()
    usual = checkpoint.files.get(file, {})
    checkpoint.files[file] = usual + change if isinstance(change, list) else usual | change
    with pytest.raises(ZooError, match=words):
        nndsl.from_pretrained(checkpoint.write(tmp_path), "reference")


def test_only_safetensors_of_floats_inside_the_folder_are_read(tmp_path):
    checkpoint = LLAMA()
    checkpoint.tensors["model.norm.weight"] = np.ones(checkpoints.WIDTH, np.int8)
    with pytest.raises(ZooError, match=r"`norm\.weight` .* holds int8"):
        nndsl.from_pretrained(checkpoint.write(tmp_path))
    (tmp_path / "model.safetensors").rename(tmp_path / "pytorch_model.bin")
    with pytest.raises(ZooError, match=r"has no model\.safetensors\n.*pickled weights"):
        nndsl.from_pretrained(tmp_path)
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"a": "../other.safetensors"}}))
    with pytest.raises(ZooError, match="outside it"):
        nndsl.from_pretrained(tmp_path)


def test_a_tied_head_may_be_stored_only_as_a_copy(tmp_path):
    checkpoint = GPT2()
    checkpoint.tensors["lm_head.weight"] = checkpoint.tensors["transformer.wte.weight"].copy()
    assert "embedding" in nndsl.from_pretrained(checkpoint.write(tmp_path / "same"), "reference").weights
    checkpoint.tensors["lm_head.weight"] += 1
    with pytest.raises(ZooError, match=r"`lm_head\.weight` differs"):
        nndsl.from_pretrained(checkpoint.write(tmp_path / "other"), "reference")


def test_what_is_no_model_is_named(tmp_path):
    with pytest.raises(ZooError, match=r"has no config\.json"):
        nndsl.from_pretrained(tmp_path)
    (tmp_path / "config.json").write_text("{")
    with pytest.raises(ZooError, match="is not JSON"):
        nndsl.from_pretrained(tmp_path)
    with pytest.raises(ZooError, match="is not a folder"):
        nndsl.from_pretrained(tmp_path / "config.json")
    with pytest.raises(ZooError, match="not a path"):
        nndsl.from_pretrained(None)


def test_a_name_is_served_from_the_hubs_cache_with_no_network(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    checkpoint = BERT()
    checkpoint.write(tmp_path / "models--us--tiny/snapshots" / (commit := "a" * 40))
    (refs := tmp_path / "models--us--tiny/refs").mkdir()
    (refs / "main").write_text(commit)
    for revision in (None, commit):
        model = nndsl.from_pretrained("us/tiny", "reference", revision=revision)
        np.testing.assert_allclose(model(["a very good films"])[0], checkpoint(checkpoint.example))
    with pytest.raises(ZooError, match="us/absent is no folder, and cannot be downloaded"):
        nndsl.from_pretrained("us/absent")


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(ZooError, match="needs the extra `hub`"):
        nndsl.from_pretrained("us/tiny")
