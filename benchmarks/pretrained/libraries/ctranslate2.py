"""CTranslate2, in those of the precisions that it has on this processor."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import ctranslate2
import numpy as np
from ctranslate2 import specs
from scipy.special import softmax

from benchmarks.libraries.runner import Runner
from benchmarks.pretrained.rows import Decoding, Prompt
from benchmarks.pretrained.sources import config_of, short, weights_of


def write_model(name: str, folder: Path) -> None:
    """As CTranslate2's converter writes a Llama, in float32. A token's name is its number.

    That converter needs transformers, which cannot be installed beside the `tokenizers` that nndsl needs.
    """
    config = config_of(name)
    weights = {key.removesuffix(".weight"): np.float32(weight) for key, weight in weights_of(name).items()}
    spec = specs.TransformerDecoderModelSpec.from_config(
        config["num_hidden_layers"],
        config["num_attention_heads"],
        activation=specs.Activation.SWISH,
        ffn_glu=True,
        rms_norm=True,
        rotary_dim=0,  # all of a head
        rotary_interleave=False,
        rotary_base=config["rope_theta"],
        num_heads_kv=config["num_key_value_heads"],
    )
    decoder = spec.decoder
    decoder.scale_embeddings = False
    decoder.embeddings.weight = decoder.projection.weight = weights["model.embed_tokens"]
    decoder.layer_norm.gamma = weights["model.norm"]
    for number, layer in enumerate(decoder.layer):
        block = f"model.layers.{number}"
        attention = layer.self_attention
        attention.layer_norm.gamma = weights[f"{block}.input_layernorm"]
        attention.linear[0].weight = np.concatenate([weights[f"{block}.self_attn.{x}_proj"] for x in "qkv"])
        attention.linear[1].weight = weights[f"{block}.self_attn.o_proj"]
        layer.ffn.layer_norm.gamma = weights[f"{block}.post_attention_layernorm"]
        layer.ffn.linear_0.weight = weights[f"{block}.mlp.gate_proj"]
        layer.ffn.linear_0_noact.weight = weights[f"{block}.mlp.up_proj"]
        layer.ffn.linear_1.weight = weights[f"{block}.mlp.down_proj"]
    spec.register_vocabulary(list(map(str, range(config["vocab_size"]))))
    spec.config.unk_token = "0"
    spec.config.bos_token = str(config["bos_token_id"])
    spec.config.eos_token = str(config["eos_token_id"])
    spec.config.layer_norm_epsilon = config["rms_norm_eps"]
    spec.validate()
    spec.optimize()
    folder.mkdir()
    spec.save(str(folder))


def setups(row: Prompt, threads: int) -> Iterator[Runner]:
    if row.precision not in ctranslate2.get_supported_compute_types("cpu"):
        return
    path = row.sources.converted(f"{short(row.model)}.ct2", partial(write_model, row.model))
    generator = ctranslate2.Generator(str(path), compute_type=row.precision, intra_threads=threads)
    prompt = list(map(str, row.ids[0]))

    def generate(**options: bool) -> ctranslate2.GenerationResult:
        """Left out of the result, the prompt takes one batched pass."""
        options |= {"include_prompt_in_result": False}
        return generator.generate_batch([prompt], max_length=row.steps, end_token=[], **options)[0]

    if isinstance(row, Decoding):
        yield Runner(generate, generate().sequences_ids[0])
    else:
        yield Runner(generate, softmax(np.array(generate(return_logits_vocab=True).logits[0][0]).ravel()))
