"""The language models: GPT-2 and Llama. Defaults are those that transformers gives a setting which is left out."""

from dataclasses import replace

from nndsl.hub.recipe import Recipe
from nndsl.hub.repository import Repository

GPT2_ACTIVATIONS = {"gelu_new": "tanh_gelu", "gelu_pytorch_tanh": "tanh_gelu", "gelu": "gelu", "relu": "relu"}
GPT2_MODULES = {
    "embedding": "wte",
    "blocks.#.norm1": "h.#.ln_1",
    "blocks.#.qkv": "h.#.attn.c_attn",
    "blocks.#.merge": "h.#.attn.c_proj",
    "blocks.#.norm2": "h.#.ln_2",
    "blocks.#.up": "h.#.mlp.c_fc",
    "blocks.#.down": "h.#.mlp.c_proj",
    "features": "ln_f",
}
LLAMA_MODULES = {
    "embedding": "embed_tokens",
    "blocks.#.norm1": "layers.#.input_layernorm",
    "blocks.#.query": "layers.#.self_attn.q_proj",
    "blocks.#.key": "layers.#.self_attn.k_proj",
    "blocks.#.value": "layers.#.self_attn.v_proj",
    "blocks.#.merge": "layers.#.self_attn.o_proj",
    "blocks.#.norm2": "layers.#.post_attention_layernorm",
    "blocks.#.gate": "layers.#.mlp.gate_proj",
    "blocks.#.up": "layers.#.mlp.up_proj",
    "blocks.#.down": "layers.#.mlp.down_proj",
    "features": "norm",
    "head": "lm_head",
}


def gpt2(repository: Repository) -> Recipe:
    config = repository.config
    config.require(
        scale_attn_weights=True,
        scale_attn_by_inverse_layer_idx=False,
        add_cross_attention=False,
        tie_word_embeddings=True,
    )
    width = config.size("n_embd", 768)
    params = {
        "vocabulary": config.size("vocab_size", 50257),
        "longest": config.size("n_positions", 1024),
        "width": width,
        "depth": config.size("n_layer", 12),
        "inner": config.size("n_inner", 4 * width),
        "heads": config.size("n_head", 12),
        "activation": config.choice("activation_function", GPT2_ACTIVATIONS, "gelu_new"),
        "epsilon": config.positive("layer_norm_epsilon", 1e-5),
    }
    spare = r"h\.\d+\.attn\.(masked_)?bias"  # the causal mask
    special = {"embedded.table": "wpe.weight"}
    return Recipe(
        "gpt2", "GPT2", params, GPT2_MODULES, special, "transformer.", spare, is_transposed=True, tied="wte.weight"
    )


def llama(repository: Repository) -> Recipe:
    config = repository.config
    config.require(rope_scaling=None, rope_interleaved=False, attention_bias=False, mlp_bias=False, hidden_act="silu")
    rope = config.part("rope_parameters")  # where transformers 5 keeps what were `rope_scaling` and `rope_theta`
    rope.require(rope_type="default", type="default", partial_rotary_factor=1)
    config.require(partial_rotary_factor=1)
    width = config.size("hidden_size", 4096)
    heads = config.size("num_attention_heads", 32)
    params = {
        "vocabulary": config.size("vocab_size", 32000),
        "width": width,
        "depth": config.size("num_hidden_layers", 32),
        "inner": config.size("intermediate_size", 11008),
        "groups": config.size("num_key_value_heads", heads),
        "heads": heads,
        "head_size": config.size("head_dim", width // heads),
        "base": rope.positive("rope_theta", config.positive("rope_theta", 10000)),
        "epsilon": config.positive("rms_norm_eps", 1e-6),
    }
    if params["head_size"] % 2:
        raise config.unsupported("head_dim", "rotary positions turn pairs of channels, so a head's size is even")
    recipe = Recipe("llama", "UntiedLlama", params, LLAMA_MODULES, {}, "model.", r".*\.rotary_emb\.inv_freq")
    is_tied = config.get("tie_word_embeddings", bool, False)
    return replace(recipe, network="Llama", tied="embed_tokens.weight") if is_tied else recipe
