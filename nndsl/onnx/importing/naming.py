"""Names for layers: those of the file where they mean something, else what the layer does."""

import re
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from itertools import count, takewhile

from nndsl.onnx.importing.ir import DraftLayer

LONGEST_NAME = 40
MEANINGLESS = re.compile(
    r"(node_.*|onnx_.*|val_\d+|n\d+|.*_output_\d+|(Identity|Parameter|Constant|Convolution|Pooling|Times|Plus|Input)_?\d*|[\d_]*)",
    re.IGNORECASE,
)
WEIGHT = re.compile(r"(.+)[./](weight|kernel|embeddings|gamma)\w*(:\d+)?")


def _snake(text: str) -> str:
    """Its words joined by underscores, without TensorFlow's `:0`."""
    return "_".join(re.findall(r"[^\W_]+", re.sub(r":\d+$", "", text)))


def identifier(text: str) -> str:
    name = _snake(text)
    return name if name.isidentifier() else f"layer{name}" if f"layer{name}".isidentifier() and name else ""


def shortened(name: str) -> str:
    """The last words of a long name."""
    tail = name[-LONGEST_NAME - 1 :].partition("_")[2] or name[-LONGEST_NAME:]
    return name if len(name) <= LONGEST_NAME else identifier(tail) or "layer"


def common_start(names: Iterable[str]) -> str:
    """The words that these names all begin with, short of the last word of any."""
    return "_".join(_common(name.split("_")[:-1] for name in names))


def common_end(names: Iterable[str]) -> str:
    return "_".join(_common(name.split("_")[::-1] for name in names)[::-1])


def _common(sequences: Iterable[Sequence[str]]) -> list[str]:
    return [same[0] for same in takewhile(lambda words: len(set(words)) == 1, zip(*sequences, strict=False))]


def of_tensor(name: str) -> str:
    plain = _snake(name)
    return "" if MEANINGLESS.fullmatch(plain) and plain != "input" else shortened(identifier(plain))


def of_node(name: str, operator: str, inputs: Iterable[str]) -> str:
    """As in `/layer1/layer1.0/conv1/Conv`, `model/dense_2/MatMul` or `dense_2`; or from a weight, as `fc1.weight`."""
    scopes = [part for part in name.split("/") if part]
    if scopes and re.fullmatch(rf"({operator}|BiasAdd|Conv2D)_?\d*", scopes[-1]):
        scopes.pop()
    if not name.startswith("/"):
        scopes = scopes[-1:] if ":" not in name else []
    scopes = [scope for n, scope in enumerate(scopes) if not "".join(scopes[n + 1 : n + 2]).startswith(scope + ".")]
    if scopes and not MEANINGLESS.fullmatch(scopes[-1]):
        return identifier("_".join(scopes))
    return next((identifier(found[1]) for found in map(WEIGHT.fullmatch, inputs) if found), "")


def of_layer(layer: DraftLayer) -> str:
    name = shortened(layer.name) or ("y" if layer.is_output else layer.purpose.lower() or "x")
    return f"back_{name}" if layer.backward and layer.loops else name


def of_packed_output(source: DraftLayer) -> str:
    """For one of several layers that an output packs together."""
    if source.purpose not in ("final", "first", "memory"):
        return f"{of_layer(source)}_out"
    arrow = next(source.arrows)
    return f"{of_layer(arrow.source)}_{'memory' if arrow.value != 'out' else 'state'}"


def unique(names: Sequence[str]) -> list[str]:
    """Numbers the names that occur more than once, as `dense1` or `fc1_1`."""
    single = {name for name, uses in Counter(names).items() if uses == 1}
    result: list[str] = []
    taken = set(single)
    for name in names:
        stem = f"{name}_" if name[-1].isdigit() else name
        result.append(name if name in single else first_free((f"{stem}{n}" for n in count(1)), taken))
        taken.add(result[-1])
    return result


def first_free(candidates: Iterable[str], taken: Container[str]) -> str:
    return next(name for name in candidates if name not in taken)
