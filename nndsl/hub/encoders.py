"""The text encoders: BERT, RoBERTa and DistilBERT, which share one spec, with their heads and sentence pooling."""

from dataclasses import replace
from typing import Any

import numpy as np

from nndsl.errors import ZooError, listing
from nndsl.hub.labels import answer_of, labels_of
from nndsl.hub.recipe import Recipe, Special, Take
from nndsl.hub.repository import Repository, Settings
from nndsl.tensor.program import Array

ACTIVATIONS = {"gelu": "gelu", "relu": "relu"}
EMBEDDINGS = {"embedding": "embeddings.word_embeddings", "norm": "embeddings.LayerNorm", "head": "classifier"}
POSITIONS = "embeddings.position_embeddings.weight"
BERT_MODULES = EMBEDDINGS | {
    "blocks.#.query": "encoder.layer.#.attention.self.query",
    "blocks.#.key": "encoder.layer.#.attention.self.key",
    "blocks.#.value": "encoder.layer.#.attention.self.value",
    "blocks.#.merge": "encoder.layer.#.attention.output.dense",
    "blocks.#.norm1": "encoder.layer.#.attention.output.LayerNorm",
    "blocks.#.up": "encoder.layer.#.intermediate.dense",
    "blocks.#.down": "encoder.layer.#.output.dense",
    "blocks.#.norm2": "encoder.layer.#.output.LayerNorm",
    "pooler": "pooler.dense",
}
ROBERTA_MODULES = BERT_MODULES | {"pooler": "classifier.dense", "head": "classifier.out_proj"}
DISTILBERT_MODULES = EMBEDDINGS | {
    "blocks.#.query": "transformer.layer.#.attention.q_lin",
    "blocks.#.key": "transformer.layer.#.attention.k_lin",
    "blocks.#.value": "transformer.layer.#.attention.v_lin",
    "blocks.#.merge": "transformer.layer.#.attention.out_lin",
    "blocks.#.norm1": "transformer.layer.#.sa_layer_norm",
    "blocks.#.up": "transformer.layer.#.ffn.lin1",
    "blocks.#.down": "transformer.layer.#.ffn.lin2",
    "blocks.#.norm2": "transformer.layer.#.output_layer_norm",
    "pooler": "pre_classifier",
}
SPARE = r"embeddings\.(position|token_type)_ids|(pooler|cls|lm_head|vocab_(transform|layer_norm|projector))\..*"
"""Constants, and the heads that served in pre-training."""
POOLINGS = {"mean": "Bert", "cls": "BertFirstToken"}
POOLING_FLAGS = {"pooling_mode_mean_tokens": "mean", "pooling_mode_cls_token": "cls"}


def bert(repository: Repository) -> Recipe:
    config = repository.config
    config.require(position_embedding_type="absolute", is_decoder=False, add_cross_attention=False)
    params = {
        "vocabulary": config.size("vocab_size", 30522),
        "longest": config.size("max_position_embeddings", 512),
        "width": config.size("hidden_size", 768),
        "depth": config.size("num_hidden_layers", 12),
        "inner": config.size("intermediate_size", 3072),
        "heads": config.size("num_attention_heads", 12),
        "activation": config.choice("hidden_act", ACTIVATIONS, "gelu"),
        "epsilon": config.positive("layer_norm_eps", 1e-12),
    }
    special: Special = {"embedded.table": POSITIONS, "embedded.bias": _first_segment}
    return _headed(repository, Recipe("bert", "", params, BERT_MODULES, special, "bert.", SPARE), "tanh")


def roberta(repository: Repository) -> Recipe:
    """Its positions count from just after the number of the padding token."""
    recipe = bert(repository)
    first = repository.config.get("pad_token_id", int, 1) + 1
    params = {**recipe.params, "longest": repository.config.size("max_position_embeddings", 512) - first}
    special = {**recipe.special, "embedded.table": lambda take: take(POSITIONS)[first:]}
    return replace(recipe, params=params, modules=ROBERTA_MODULES, special=special, prefix="roberta.")


def distilbert(repository: Repository) -> Recipe:
    config = repository.config
    width = config.size("dim", 768)
    params = {
        "vocabulary": config.size("vocab_size", 30522),
        "longest": config.size("max_position_embeddings", 512),
        "width": width,
        "depth": config.size("n_layers", 6),
        "inner": config.size("hidden_dim", 3072),
        "heads": config.size("n_heads", 12),
        "activation": config.choice("activation", ACTIVATIONS, "gelu"),
    }
    special: Special = {"embedded.table": POSITIONS, "embedded.bias": _no_segment}
    return _headed(repository, Recipe("bert", "", params, DISTILBERT_MODULES, special, "distilbert.", SPARE), "relu")


def _first_segment(take: Take) -> Array:
    """A single text is all of the first token type, so that embedding is a bias."""
    return np.asarray(take("embeddings.token_type_embeddings.weight")[0])


def _no_segment(take: Take) -> Array:
    return np.zeros(take(POSITIONS).shape[1:], np.float32)


def _headed(repository: Repository, recipe: Recipe, pooler: str) -> Recipe:
    """A classifier keeps its head. Any other gives sentence vectors, by its own pooling or else as the tokens' mean."""
    if repository.architecture.endswith("ForSequenceClassification"):
        config = repository.config
        head = {"pooler": pooler, "classes": len(labels_of(config)), "answer": answer_of(config)}
        return replace(recipe, network="BertClassifier", params={**recipe.params, **head})
    modules = _sentence_modules(repository)
    pooling = _pooling(repository.settings(f"{modules['Pooling']}/config.json", True)) if modules else "mean"
    scaled = "unit_length" if "Normalize" in modules else "linear"
    return replace(recipe, network=POOLINGS[pooling], params={**recipe.params, "scaled": scaled})


def _sentence_modules(repository: Repository) -> dict[str, str]:
    """The folder of each module of sentence-transformers, by its class."""
    listed = Settings({"modules": repository.json("modules.json")}, f"{repository.name}/modules.json")
    entries = [Settings(entry, listed.file) for entry in listed.get("modules", list[dict[str, Any]], [])]
    kinds = [entry.get("type", str) for entry in entries]
    classes = [kind.rpartition(".")[2] if kind.startswith("sentence_transformers.") else kind for kind in kinds]
    if classes not in ([], ["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"]):
        hint = "only `Transformer`, `Pooling` and then `Normalize` are"
        raise ZooError(f"{listed.file} has the modules {listing(classes)}, which are not supported", hint=hint)
    return {name: entry.get("path", str) for name, entry in zip(classes, entries, strict=True)}


def _pooling(settings: Settings) -> str:
    """Newer files name the mode, and older ones have a flag for each."""
    settings.require(include_prompt=True)
    flags = [name for name, value in settings.values.items() if name.startswith("pooling_mode_") and value]
    modes = settings.get("pooling_mode", str | list[str], [POOLING_FLAGS.get(flag, flag) for flag in flags])
    modes = [modes] if isinstance(modes, str) else modes
    if len(modes) != 1 or modes[0] not in POOLINGS:
        message = f"{settings.file} pools by {listing(modes) or 'nothing'}, which is not supported"
        raise ZooError(message, hint=f"only one of {listing(POOLINGS)} is")
    return str(modes[0])
