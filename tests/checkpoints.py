"""Tiny models in the hub's layout, each with a forward pass in NumPy that follows its paper and knows nothing of nndsl.

A forward pass asks for each tensor by name and shape, and so makes the checkpoint that it then runs.
"""

import json
import string
import zlib
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import numpy as np
import safetensors.numpy
from scipy.special import erf, softmax

WIDTH, INNER, HEADS, DEPTH, POSITIONS = 16, 24, 4, 2, 24
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "good", "bad", "film", "##s", "very", "!", ","]
LETTERS = ["<s>", "</s>", "▁", "\n", "<0xC3>", "<0xA9>", *string.ascii_letters, *"?:,."]
CHAT = "{% for m in messages %}{{ bos_token }}{{ m.role }}:{{ m.content }}\n{% endfor %}"
CHAT += "{% if add_generation_prompt %}a:{% endif %}"
SIZES = {"hidden_size": WIDTH, "intermediate_size": INNER, "num_attention_heads": HEADS, "num_hidden_layers": DEPTH}


class Tensors(dict):
    """Their values are exact in bfloat16, so that a file of any type holds the same."""

    def __call__(self, name, *shape, mean=0.0, spread=0.4):
        if name not in self:
            values = mean + spread * np.random.default_rng(zlib.crc32(name.encode())).standard_normal(shape, np.float32)
            self[name] = values.astype(ml_dtypes.bfloat16).astype(np.float32)
        return self[name].astype(float)

    def linear(self, x, name, units, bias=True):
        return x @ self(f"{name}.weight", units, x.shape[-1]).T + (self(f"{name}.bias", units) if bias else 0)

    def layer_norm(self, x, name, epsilon):
        normal = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + epsilon)
        return normal * self(f"{name}.weight", WIDTH, mean=1) + self(f"{name}.bias", WIDTH)

    def conv(self, x, name, channels, size, stride, padding):
        weight = self(f"{name}.weight", channels, len(x), size, size, spread=(len(x) * size * size) ** -0.5)
        return np.tensordot(weight, windows(x, size, stride, padding), ((1, 2, 3), (0, 3, 4)))

    def batch_norm(self, x, name):
        starts = {"weight": 1, "bias": 0, "running_mean": 0, "running_var": 1}
        scale, shift, mean, variance = (self(f"{name}.{k}", len(x), mean=at, spread=0.1) for k, at in starts.items())
        self[f"{name}.num_batches_tracked"] = np.array(7)
        return ((x.T - mean) / np.sqrt(variance + 1e-5) * scale + shift).T


@dataclass
class Checkpoint:
    """`forward(tensors, example)` gives the output for one row of tokens, or for one photo of 0 to 255."""

    forward: object
    files: dict
    example: np.ndarray

    def __post_init__(self):
        self.tensors = Tensors()
        self(self.example)

    def __call__(self, x):
        return self.forward(self.tensors, np.asarray(x))

    def write(self, folder, **config):
        files = self.files | {"config.json": self.files["config.json"] | config}
        for name, content in files.items():
            (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
        safetensors.numpy.save_file(self.tensors, Path(folder, "model.safetensors"))
        return folder


def windows(x, size, stride, padding, fill=0):
    padded = np.pad(x, [(0, 0), (padding, padding), (padding, padding)], constant_values=fill)
    return np.lib.stride_tricks.sliding_window_view(padded, (size, size), (1, 2))[:, ::stride, ::stride]


def gelu(x):
    return x * (1 + erf(x / 2**0.5)) / 2


def relu(x):
    return np.maximum(x, 0)


def heads_of(x, count=HEADS):
    return x.reshape(len(x), count, -1).swapaxes(0, 1)


def attention(q, k, v, causal=False):
    scores = q @ k.swapaxes(1, 2) / np.sqrt(q.shape[2])
    scores = np.where(np.tri(q.shape[1], dtype=bool), scores, -np.inf) if causal else scores
    return np.hstack(softmax(scores, 2) @ v)


def letter_files(config):
    """A SentencePiece-like tokenizer: a space belongs to the next word, and `é` takes two tokens."""
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    decoders = [
        {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
    ]
    tokenizer = {
        "version": "1.0",
        "added_tokens": [{"id": number, "content": LETTERS[number], **flags} for number in range(2)],
        "normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
        "model": {"type": "BPE", "vocab": {x: n for n, x in enumerate(LETTERS)}, "merges": []},
        "decoder": {
            "type": "Sequence",
            "decoders": [*decoders, {"type": "Strip", "content": " ", "start": 1, "stop": 0}],
        },
    }
    return {
        "config.json": config | {"vocab_size": len(LETTERS), "bos_token_id": 0, "eos_token_id": 1},
        "tokenizer.json": tokenizer,
        "tokenizer_config.json": {"chat_template": CHAT, "bos_token": {"content": "<s>"}},
    }


def llama(tied=True):
    def rms_norm(w, x, name):
        return x / np.sqrt((x**2).mean(1, keepdims=True) + 1e-3) * w(f"{name}.weight", WIDTH, mean=1)

    def rotated(x):
        turned = (x[..., :3] + 1j * x[..., 3:]) * np.exp(1j * np.outer(range(x.shape[1]), 50 ** (-np.arange(3) / 3)))
        return np.concatenate([turned.real, turned.imag], 2)

    def forward(w, tokens):
        embedding = w("model.embed_tokens.weight", len(LETTERS), WIDTH)
        x = embedding[tokens]
        for at in (f"model.layers.{n}" for n in range(DEPTH)):
            h = rms_norm(w, x, f"{at}.input_layernorm")
            q, k, v = (
                heads_of(w.linear(h, f"{at}.self_attn.{name}_proj", 6 * count, False), count).repeat(HEADS // count, 0)
                for name, count in (("q", HEADS), ("k", 2), ("v", 2))
            )
            x = x + w.linear(attention(rotated(q), rotated(k), v, True), f"{at}.self_attn.o_proj", WIDTH, False)
            h = rms_norm(w, x, f"{at}.post_attention_layernorm")
            gate, up = (w.linear(h, f"{at}.mlp.{name}_proj", INNER, False) for name in ("gate", "up"))
            x = x + w.linear(gate / (1 + np.exp(-gate)) * up, f"{at}.mlp.down_proj", WIDTH, False)
        head = embedding if tied else w("lm_head.weight", len(LETTERS), WIDTH)
        return softmax(rms_norm(w, x, "model.norm") @ head.T, 1)

    config = SIZES | {
        "architectures": ["LlamaForCausalLM"],
        "num_key_value_heads": 2,
        "head_dim": 6,
        "rms_norm_eps": 1e-3,
    }
    config |= {"tie_word_embeddings": True, "rope_theta": 50} if tied else {"rope_parameters": {"rope_theta": 50}}
    return Checkpoint(forward, letter_files(config), np.array([0, 9, 2, 30, 9, 7, 61]))


def gpt2(positions=POSITIONS):
    def conv1d(w, x, name, units):
        return x @ w(f"{name}.weight", x.shape[1], units) + w(f"{name}.bias", units)

    def forward(w, tokens):
        embedding = w("transformer.wte.weight", len(LETTERS), WIDTH)
        x = embedding[tokens] + w("transformer.wpe.weight", positions, WIDTH)[: len(tokens)]
        for at in (f"transformer.h.{n}" for n in range(DEPTH)):
            w(f"{at}.attn.bias", 1, 1, 2, 2)
            qkv = np.split(conv1d(w, w.layer_norm(x, f"{at}.ln_1", 1e-5), f"{at}.attn.c_attn", 3 * WIDTH), 3, 1)
            x = x + conv1d(w, attention(*map(heads_of, qkv), True), f"{at}.attn.c_proj", WIDTH)
            h = conv1d(w, w.layer_norm(x, f"{at}.ln_2", 1e-5), f"{at}.mlp.c_fc", 4 * WIDTH)
            h = h * (1 + np.tanh(np.sqrt(2 / np.pi) * (h + 0.044715 * h**3))) / 2
            x = x + conv1d(w, h, f"{at}.mlp.c_proj", WIDTH)
        return softmax(w.layer_norm(x, "transformer.ln_f", 1e-5) @ embedding.T, 1)

    config = {"architectures": ["GPT2LMHeadModel"], "n_embd": WIDTH, "n_head": HEADS, "n_layer": DEPTH}
    return Checkpoint(forward, letter_files(config | {"n_positions": positions}), np.array([0, 9, 2, 30, 9, 7, 61]))


BERT_PARTS = "attention.self.query attention.self.key attention.self.value attention.output.dense "
BERT_PARTS += "attention.output.LayerNorm intermediate.dense output.dense output.LayerNorm"
DISTIL_PARTS = "attention.q_lin attention.k_lin attention.v_lin attention.out_lin "
DISTIL_PARTS += "sa_layer_norm ffn.lin1 ffn.lin2 output_layer_norm"
BERT_HEADS = {
    "Bert": ("bert.pooler.dense", np.tanh, "classifier"),
    "Roberta": ("classifier.dense", np.tanh, "classifier.out_proj"),
    "DistilBert": ("pre_classifier", relu, "classifier"),
}


def bert(family="Bert", pooling=None):
    """A classifier; or, with a `pooling`, a model of sentence-transformers, which normalises the mean."""
    prefix = "" if pooling else f"{family.lower()}."
    is_distilled = family == "DistilBert"
    offset = 2 * (family == "Roberta")

    def forward(w, tokens):
        x = w(f"{prefix}embeddings.word_embeddings.weight", len(WORDS), WIDTH)[tokens]
        x = x + w(f"{prefix}embeddings.position_embeddings.weight", POSITIONS, WIDTH)[offset:][: len(tokens)]
        x = x if is_distilled else x + w(f"{prefix}embeddings.token_type_embeddings.weight", 2, WIDTH)[0]
        x = w.layer_norm(x, f"{prefix}embeddings.LayerNorm", 1e-12)
        for n in range(DEPTH):
            at = f"{prefix}{'transformer' if is_distilled else 'encoder'}.layer.{n}."
            *qkv, out, norm1, up, down, norm2 = (
                at + part for part in (DISTIL_PARTS if is_distilled else BERT_PARTS).split()
            )
            seen = attention(*(heads_of(w.linear(x, name, WIDTH)) for name in qkv))
            x = w.layer_norm(x + w.linear(seen, out, WIDTH), norm1, 1e-12)
            x = w.layer_norm(x + w.linear(gelu(w.linear(x, up, INNER)), down, WIDTH), norm2, 1e-12)
        if pooling:
            w.linear(x, "pooler.dense", WIDTH)
            return x[0] if pooling == "cls" else x.mean(0) / np.linalg.norm(x.mean(0))
        pooler, activation, head = BERT_HEADS[family]
        return softmax(w.linear(activation(w.linear(x[0], pooler, WIDTH)), head, 3))

    config = {"dim": WIDTH, "hidden_dim": INNER, "n_heads": HEADS, "n_layers": DEPTH} if is_distilled else dict(SIZES)
    config |= {"vocab_size": len(WORDS), "max_position_embeddings": POSITIONS}
    config |= {"architectures": [family + ("Model" if pooling else "ForSequenceClassification")]}
    config |= {"id2label": {"2": "mixed", "0": "bad", "1": "good"}}
    files = {"config.json": config, "vocab.txt": "\n".join(WORDS) + "\n"}
    if pooling:
        kinds = ["Transformer", "Pooling", *["Normalize"] * (pooling == "mean")]
        files |= {
            "modules.json": [
                {"path": f"{n}_{x}", "type": f"sentence_transformers.models.{x}"} for n, x in enumerate(kinds)
            ],
            "1_Pooling/config.json": {"pooling_mode_mean_tokens": True}
            if pooling == "mean"
            else {"pooling_mode": "cls"},
            "sentence_bert_config.json": {"max_seq_length": 8},
        }
    return Checkpoint(forward, files, np.array([2, 5, 10, 6, 8, 9, 3]))


def photo(side):
    return np.random.default_rng(0).integers(256, size=(3, side, side))


MEAN, STD = [0.4, 0.5, 0.6], [0.2, 0.3, 0.25]
NORMALISED = {"image_mean": MEAN, "image_std": STD}


def normalised(pixels):
    return ((pixels.T / 255 - MEAN) / STD).T


def vit(architecture="ViTForImageClassification"):
    """DINOv2's table is for 1 x 1 patches here, so that any interpolation of it repeats that row."""
    is_dino = architecture == "Dinov2Model"
    prefix = "vit." * architecture.endswith("Classification")
    parts = (
        "norm1 norm2 mlp.fc1 mlp.fc2" if is_dino else "layernorm_before layernorm_after intermediate.dense output.dense"
    )

    def forward(w, pixels):
        name = f"{prefix}embeddings.patch_embeddings.projection"
        x = w.conv(normalised(pixels), name, WIDTH, 4, 4, 0).reshape(WIDTH, -1).T + w(f"{name}.bias", WIDTH)
        x = np.vstack([w(f"{prefix}embeddings.cls_token", 1, 1, WIDTH)[0], x])
        table = w(f"{prefix}embeddings.position_embeddings", 1, 2 if is_dino else 10, WIDTH)[0]
        x = x + (table.repeat([1, 9], 0) if is_dino else table)
        for at in (f"{prefix}encoder.layer.{n}" for n in range(DEPTH)):
            norm1, norm2, up, down = (f"{at}.{part}" for part in parts.split())
            scales = [w(f"{at}.layer_scale{n}.lambda1", WIDTH) if is_dino else 1 for n in (1, 2)]
            h = w.layer_norm(x, norm1, 1e-4)
            qkv = (heads_of(w.linear(h, f"{at}.attention.attention.{x}", WIDTH)) for x in ("query", "key", "value"))
            x = x + scales[0] * w.linear(attention(*qkv), f"{at}.attention.output.dense", WIDTH)
            x = x + scales[1] * w.linear(gelu(w.linear(w.layer_norm(x, norm2, 1e-4), up, INNER)), down, WIDTH)
        features = w.layer_norm(x[0], f"{prefix}layernorm", 1e-4)
        return softmax(w.linear(features, "classifier", 3)) if prefix else features

    config = SIZES | {"architectures": [architecture], "patch_size": 4, "image_size": 4 if is_dino else 12}
    config |= {"layer_norm_eps": 1e-4, "mlp_ratio": 1.5, "id2label": {"0": "crane", "1": "cat", "2": "crane"}}
    cropped = {"image_processor_type": "BitImageProcessor", "size": {"shortest_edge": 14}, "crop_size": 12}
    files = {"config.json": config, "preprocessor_config.json": NORMALISED | (cropped if is_dino else {"size": 12})}
    return Checkpoint(forward, files, photo(12))


def resnet(layout="bottleneck"):
    """Of transformers with `basic` or `bottleneck` blocks, or timm's `resnet18`, whose widths are fixed."""
    is_timm = layout == "resnet18"
    first = 64 if is_timm else 4
    widths = [first * (2 if layout == "bottleneck" else 1) * 2**stage for stage in range(4)]
    depths = [2, 2, 2, 2] if is_timm else [2, 3, 2, 2]

    def unit(w, x, names, channels, size, stride):
        conv, norm = names[0] if is_timm else (f"resnet.{names[1]}.{x}" for x in ("convolution", "normalization"))
        return w.batch_norm(w.conv(x, conv, channels, size, stride, size // 2), norm)

    def forward(w, pixels):
        x = relu(unit(w, normalised(pixels), (("conv1", "bn1"), "embedder.embedder"), first, 7, 2))
        x = windows(x, 3, 2, 1, -np.inf).max((3, 4))
        for stage, block in [(n, copy) for n, depth in enumerate(depths) for copy in range(depth)]:
            at, within = f"layer{stage + 1}.{block}", f"encoder.stages.{stage}.layers.{block}"
            width, stride = widths[stage], 2 if stage and not block else 1
            narrow = [(width // 4, 1, 1), (width // 4, 3, stride), (width, 1, 1)]
            h = x
            for n, sizes in enumerate(narrow if layout == "bottleneck" else [(width, 3, stride), (width, 3, 1)]):
                h = unit(
                    w, relu(h) if n else h, ((f"{at}.conv{n + 1}", f"{at}.bn{n + 1}"), f"{within}.layer.{n}"), *sizes
                )
            if len(x) != width:
                x = unit(w, x, ((f"{at}.downsample.0", f"{at}.downsample.1"), f"{within}.shortcut"), width, 1, stride)
            x = relu(x + h)
        features = x.mean((1, 2))
        name = "fc" if is_timm else "classifier.1"
        return softmax(w(f"{name}.weight", 3, len(x), spread=0.2 / len(x) ** 0.5) @ features + w(f"{name}.bias", 3))

    if is_timm:
        settings = {"input_size": [3, 8, 8], "crop_pct": 0.7, "interpolation": "bilinear", "mean": MEAN, "std": STD}
        config = {"architecture": layout, "num_classes": 3, "pretrained_cfg": settings}
        return Checkpoint(forward, {"config.json": config}, photo(8))
    config = {"architectures": ["ResNetForImageClassification"], "model_type": "resnet", "layer_type": layout}
    config |= {"embedding_size": first, "hidden_sizes": widths, "depths": depths, "num_labels": 3}
    return Checkpoint(
        forward, {"config.json": config, "preprocessor_config.json": NORMALISED | {"size": 40}}, photo(40)
    )
