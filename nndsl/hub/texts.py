"""Reads a model's tokenizer, and the settings that go with it."""

import json
from collections.abc import Mapping
from typing import Any

from nndsl.errors import ZooError, error_context
from nndsl.files import read_text
from nndsl.graph.ir import Graph
from nndsl.hub.repository import Repository, Settings
from nndsl.runtime.inputs.tokenizer import Tokenizer

BERT_TOKENS = {
    "unk_token": "[UNK]",
    "cls_token": "[CLS]",
    "sep_token": "[SEP]",
    "pad_token": "[PAD]",
    "mask_token": "[MASK]",
}
OVERRIDES = {  # for each setting, the part of a tokenizer.json, its type, and the field
    "do_lower_case": ("normalizer", "BertNormalizer", "lowercase"),
    "strip_accents": ("normalizer", "BertNormalizer", "strip_accents"),
    "tokenize_chinese_chars": ("normalizer", "BertNormalizer", "handle_chinese_chars"),
    "add_prefix_space": ("pre_tokenizer", "ByteLevel", "add_prefix_space"),
}
BERT_NORMALIZER = {"clean_text": True, "handle_chinese_chars": True, "strip_accents": None, "lowercase": True}
WORD_PIECE = {"continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
CONVERSION_HINT = "transformers writes a tokenizer.json: `AutoTokenizer.from_pretrained(name).save_pretrained(folder)`"
BERT_TOKENIZERS = [f"{family}Tokenizer{kind}" for family in ("Bert", "DistilBert") for kind in ("", "Fast")]


def tokenizer_of(repository: Repository, graph: Graph) -> Tokenizer | None:
    """None for a folder that has only the weights: that model takes the numbers of tokens."""
    settings = repository.settings("tokenizer_config.json")
    if settings.values.get("auto_map"):
        raise settings.unsupported("auto_map", "it asks for code from the repository, which is never run")
    settings.require(split_special_tokens=False)
    has_settings = bool(settings.values)
    settings = _with_older_files(repository, settings)
    if repository.file("tokenizer.json"):
        parts = repository.settings("tokenizer.json", is_required=True).values
    elif path := repository.file("vocab.txt"):
        parts = _word_pieces(read_text(path), settings)
    elif has_settings:
        raise ZooError(f"{repository.name} has no tokenizer.json", hint=CONVERSION_HINT)
    else:
        return None
    definition = json.dumps(_overridden(parts, settings), separators=(",", ":"))
    (layer,) = graph.inputs
    if graph.outputs[0].ahead:
        tokenizer = _for_generation(repository, definition, settings, layer.sizes[0])
    else:
        tokenizer = Tokenizer(definition, _longest(repository, settings, layer.longest or 1))
    with error_context(repository.name):
        if tokenizer.size > layer.sizes[0]:
            raise ZooError(f"its tokenizer has {tokenizer.size:,} tokens, and its weights only {layer.sizes[0]:,}")
    return tokenizer


def _with_older_files(repository: Repository, settings: Settings) -> Settings:
    """Before `tokenizer_config.json` listed the special and the added tokens, each had a file of their own."""
    if "added_tokens_decoder" in settings.values:
        return settings
    special = repository.settings("special_tokens_map.json").values
    added = {str(n): {"content": token} for token, n in repository.settings("added_tokens.json").values.items()}
    return Settings({**settings.values, **special, "added_tokens_decoder": added}, settings.file)


def _overridden(parts: Mapping[str, Any], settings: Settings) -> dict[str, Any]:
    """Where the two files disagree, transformers goes by `tokenizer_config.json`."""
    parts = dict(parts)
    for name, (part, kind, field) in OVERRIDES.items():
        value = settings.get(name, bool, None)
        if value is not None and isinstance(parts.get(part), dict) and parts[part].get("type") == kind:
            parts[part] = parts[part] | {field: value}
    return parts


def _longest(repository: Repository, settings: Settings, positions: int) -> int:
    """As sentence-transformers cuts texts."""
    settings.require(truncation_side="right")
    sentences = repository.settings("sentence_bert_config.json")
    sentences.require(do_lower_case=False, tokenizer_args={}, processing_kwargs={})
    repository.settings("config_sentence_transformers.json").require(default_prompt_name=None, truncate_dim=None)
    own = int(min(settings.positive("model_max_length", positions), positions))  # which is 1e30 where there is none
    return min(sentences.size("max_seq_length", own), positions)


def _for_generation(repository: Repository, definition: str, settings: Settings, count: int) -> Tokenizer:
    generation = repository.settings("generation_config.json")
    source = generation if generation.values.get("eos_token_id") is not None else repository.config
    ends: int | list[int] = source.get("eos_token_id", int | list[int], [])
    ends = [end for end in ([ends] if isinstance(ends, int) else ends) if 0 <= end < count]
    start: int = generation.get("bos_token_id", int, repository.config.get("bos_token_id", int, -1))
    templates: str | list[dict[str, str]] = settings.get("chat_template", str | list[dict[str, str]], [])
    if path := repository.file("chat_template.jinja"):
        templates = read_text(path)
    if not isinstance(templates, str):
        templates = next((each.get("template", "") for each in templates if each.get("name") == "default"), "")
    first = start if 0 <= start < count else None
    return Tokenizer(definition, None, first, tuple(ends), templates or None, _special_tokens(settings))


def _special_tokens(settings: Settings) -> dict[str, str]:
    """Each is a text, or an object with that as its `content`."""
    given = {name: value for name, value in settings.values.items() if name.endswith("_token")}
    texts = {name: value.get("content") if isinstance(value, dict) else value for name, value in given.items()}
    return {name: text for name, text in texts.items() if isinstance(text, str)}


def _word_pieces(vocabulary: str, settings: Settings) -> dict[str, Any]:
    """The `tokenizer.json` of BERT's tokenizer, for the older models that have only its list of tokens."""
    settings.choice("tokenizer_class", dict.fromkeys(BERT_TOKENIZERS), BERT_TOKENIZERS[0])
    settings.require(do_basic_tokenize=True, never_split=[])
    numbers = {token: number for number, token in enumerate(vocabulary.removesuffix("\n").split("\n"))}
    named = BERT_TOKENS | _special_tokens(settings)
    first, last, unknown = named["cls_token"], named["sep_token"], named["unk_token"]
    added: dict[str, dict[str, Any]] = settings.get("added_tokens_decoder", dict[str, dict[str, Any]], {})
    whole = {str(token.get("content")) for token in added.values()}
    whole.update(settings.get("additional_special_tokens", list[str], []))
    if missing := {first, last, unknown, *whole} - numbers.keys():
        raise ZooError(f"the vocab.txt beside {settings.file} lacks the token `{min(missing)}`", hint=CONVERSION_HINT)
    whole.update(named.values())
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False) | {"special": True}
    return {
        "version": "1.0",
        "added_tokens": [{"id": numbers[x], "content": x, **flags} for x in numbers if x in whole],
        "normalizer": {"type": "BertNormalizer", **BERT_NORMALIZER},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "model": {"type": "WordPiece", "vocab": numbers, "unk_token": unknown, **WORD_PIECE},
        "post_processor": {"type": "BertProcessing", "cls": [first, numbers[first]], "sep": [last, numbers[last]]},
    }
