"""The image models: ViT, DINOv2, and ResNet as transformers and timm name it."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from nndsl.errors import ZooError
from nndsl.hub.encoders import ACTIVATIONS
from nndsl.hub.labels import answer_of, labels_of
from nndsl.hub.photos import photo_settings
from nndsl.hub.recipe import Recipe, Special, Take
from nndsl.hub.repository import Repository
from nndsl.tensor.program import Array

SHARED_MODULES = {
    "patching": "embeddings.patch_embeddings.projection",
    "blocks.#.query": "encoder.layer.#.attention.attention.query",
    "blocks.#.key": "encoder.layer.#.attention.attention.key",
    "blocks.#.value": "encoder.layer.#.attention.attention.value",
    "blocks.#.merge": "encoder.layer.#.attention.output.dense",
    "features": "layernorm",
}
VIT_MODULES = SHARED_MODULES | {
    "blocks.#.norm1": "encoder.layer.#.layernorm_before",
    "blocks.#.norm2": "encoder.layer.#.layernorm_after",
    "blocks.#.up": "encoder.layer.#.intermediate.dense",
    "blocks.#.down": "encoder.layer.#.output.dense",
    "head": "classifier",
}
DINOV2_MODULES = SHARED_MODULES | {
    "blocks.#.norm1": "encoder.layer.#.norm1",
    "blocks.#.norm2": "encoder.layer.#.norm2",
    "blocks.#.up": "encoder.layer.#.mlp.fc1",
    "blocks.#.down": "encoder.layer.#.mlp.fc2",
}
LAYER_SCALES = {
    "blocks.#.mixed.scale": "encoder.layer.#.layer_scale1.lambda1",
    "blocks.#.summed.scale": "encoder.layer.#.layer_scale2.lambda1",
}
POSITIONS = "embeddings.position_embeddings"
CUBIC = -0.75  # the parameter of Keys's kernel in PyTorch's bicubic interpolation
TIMM_RESNETS = {  # whether its blocks are bottlenecks, and how many each stage has
    "resnet18": (False, (2, 2, 2, 2)),
    "resnet26": (True, (2, 2, 2, 2)),
    "resnet34": (False, (3, 4, 6, 3)),
    "resnet50": (True, (3, 4, 6, 3)),
    "resnet101": (True, (3, 4, 23, 3)),
    "resnet152": (True, (3, 8, 36, 3)),
}
BATCH_COUNTS = r".*\.num_batches_tracked"


def vit(repository: Repository) -> Recipe:
    config = repository.config
    params = _transformer_params(repository, 16, 1e-12) | {"inner": config.size("intermediate_size", 3072)}
    side = config.size("image_size", 224)
    if (shape := photo_settings(repository).shape)[1:] != (side, side):
        raise ZooError(f"{config.file} has an `image_size` of {side}, but its photos are made {shape[2]} x {shape[1]}")
    special = {"led.token": _class_token, "embedded.table": lambda take: take(POSITIONS)[0]}
    if repository.architecture == "ViTModel":
        return Recipe("vit", "ViTFeatures", params, VIT_MODULES, special, "vit.", r"pooler\..*")
    params |= {"classes": len(labels_of(config)), "answer": answer_of(config)}
    return Recipe("vit", "ViT", params, VIT_MODULES, special, "vit.", r"pooler\..*")


def dinov2(repository: Repository) -> Recipe:
    config = repository.config
    config.require(use_swiglu_ffn=False)
    inner = int(config.size("hidden_size", 768) * config.positive("mlp_ratio", 4))
    params = _transformer_params(repository, 14, 1e-6) | {"inner": inner}
    rows, columns = [side // config.size("patch_size", 14) for side in photo_settings(repository).shape[1:]]
    special: Special = {
        **LAYER_SCALES,
        "led.token": _class_token,
        "embedded.table": partial(resized_positions, rows, columns),
    }
    return Recipe("dinov2", "DINOv2", params, DINOV2_MODULES, special, "dinov2.", r"embeddings\.mask_token")


def _transformer_params(repository: Repository, patch: int, epsilon: float) -> dict[str, object]:
    config = repository.config
    config.require(qkv_bias=True)
    _, height, width = shape = photo_settings(repository).shape
    patch = config.size("patch_size", patch)
    return {
        "image": list(shape),
        "patch": patch,
        "places": 1 + (height // patch) * (width // patch),
        "width": config.size("hidden_size", 768),
        "depth": config.size("num_hidden_layers", 12),
        "heads": config.size("num_attention_heads", 12),
        "activation": config.choice("hidden_act", ACTIVATIONS, "gelu"),
        "epsilon": config.positive("layer_norm_eps", epsilon),
    }


def _class_token(take: Take) -> Array:
    return take("embeddings.cls_token").ravel()


def resized_positions(rows: int, columns: int, take: Take) -> Array:
    """DINOv2 was trained on larger photos than it is given, so its square of positions is interpolated: here, once."""
    table = take(POSITIONS)[0].astype(np.float64)
    side = math.isqrt(len(table) - 1)
    square = table[1:].reshape(side, side, -1)
    resized = np.einsum("ia,jb,abc->ijc", _bicubic(side, rows), _bicubic(side, columns), square, optimize=True)
    return np.concatenate([table[:1], resized.reshape(rows * columns, -1)])


def _bicubic(before: int, after: int) -> Array:
    """The (after, before) matrix of PyTorch's bicubic interpolation, with `align_corners=False` and no antialiasing."""
    centres = (np.arange(after) + 0.5) * before / after - 0.5
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    x = np.abs(taps - centres[:, None])
    weights = np.where(x <= 1, ((CUBIC + 2) * x - CUBIC - 3) * x * x + 1, CUBIC * (((x - 5) * x + 8) * x - 4))
    matrix = np.zeros((after, before))
    np.add.at(matrix, (np.arange(after)[:, None], taps.clip(0, before - 1)), weights)
    return matrix


def resnet(repository: Repository) -> Recipe:
    config = repository.config
    config.require(hidden_act="relu", downsample_in_first_stage=False, downsample_in_bottleneck=False)
    is_bottleneck = config.choice("layer_type", {"basic": False, "bottleneck": True}, "bottleneck")
    first = config.size("embedding_size", 64)
    widths = config.get("hidden_sizes", list[int], [256, 512, 1024, 2048])
    if not widths or widths != [widths[0] * 2**stage for stage in range(4)] or (widths[0] == first) == is_bottleneck:
        hint = "there are four, each twice the one before; the first equals `embedding_size` for basic blocks alone"
        raise config.unsupported("hidden_sizes", hint)
    depths = config.get("depths", list[int], [3, 4, 6, 3])
    if len(depths) != 4 or min(depths) < 2:
        raise config.unsupported("depths", "there are four stages, of at least two blocks each")
    modules = {
        "conv": "embedder.embedder.convolution",
        "norm": "embedder.embedder.normalization",
        "head": "classifier.1",
    }
    for name, (stage, block, unit) in _units(is_bottleneck, depths).items():
        module = f"encoder.stages.{stage}.layers.{block}.{'shortcut' if unit is None else f'layer.{unit}'}"
        modules |= {f"{name}.conv": f"{module}.convolution", f"{name}.norm": f"{module}.normalization"}
    params = {"width": widths[0], "answer": answer_of(config)} | ({"first": first} if is_bottleneck else {})
    return _resnet(repository, is_bottleneck, depths, params, modules)


def timm_resnet(repository: Repository) -> Recipe:
    config = repository.config
    config.require(model_args={}, global_pool="avg")
    is_bottleneck, depths = TIMM_RESNETS[repository.architecture]
    modules = {"conv": "conv1", "norm": "bn1", "head": "fc"}
    for name, (stage, block, unit) in _units(is_bottleneck, depths).items():
        conv, norm = ("downsample.0", "downsample.1") if unit is None else (f"conv{unit + 1}", f"bn{unit + 1}")
        modules |= {
            f"{name}.conv": f"layer{stage + 1}.{block}.{conv}",
            f"{name}.norm": f"layer{stage + 1}.{block}.{norm}",
        }
    return _resnet(repository, is_bottleneck, list(depths), {}, modules)


def _resnet(
    repository: Repository, is_bottleneck: bool, depths: list[int], params: dict[str, object], modules: dict[str, str]
) -> Recipe:
    params = params | {f"depth{stage}": depth for stage, depth in enumerate(depths, 1)}
    params |= {"image": list(photo_settings(repository).shape), "classes": len(labels_of(repository.config))}
    return Recipe(
        "resnet", "BottleneckResNet" if is_bottleneck else "ResNet", params, modules, {}, "resnet.", BATCH_COUNTS
    )


def _units(is_bottleneck: bool, depths: Sequence[int]) -> dict[str, tuple[int, int, int | None]]:
    """Each convolution with its norm, by its name in the spec: its stage, block and place (None for a skip)."""
    units: dict[str, tuple[int, int, int | None]] = {}
    for stage, depth in enumerate(depths):
        entries = [f"entry{stage + 1}"] if stage or is_bottleneck else []
        blocks = entries + [f"stage{stage + 1}.{copy}" for copy in range(depth - len(entries))]
        units |= {f"{name}.skip": (stage, 0, None) for name in entries}
        for block, name in enumerate(blocks):
            units |= {
                f"{name}.{letter}": (stage, block, unit) for unit, letter in enumerate("abc"[: 2 + is_bottleneck])
            }
    return units
