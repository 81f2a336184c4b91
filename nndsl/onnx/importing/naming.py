"""Names for layers: those of the file where they mean something, else what the layer does."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from nndsl.onnx.importing.net import Layer

LONGEST_NAME = 40
MEANINGLESS = re.compile(
    r"(node_.*|onnx_.*|val_\d+|n\d+|.*_output_\d+|(Identity|Parameter|Constant|Convolution|Pooling|Times|Plus|Input)_?\d*|[\d_]*)",
    re.IGNORECASE,
)
WEIGHT = re.compile(r"(.+)[./](weight|kernel|embeddings|gamma)\w*(:\d+)?")


def identifier(text: str) -> str:
    name = "_".join(re.findall(r"[^\W_]+", re.sub(r":\d+$", "", text)))[-LONGEST_NAME:].lstrip("_")
    return name if name.isidentifier() else f"layer{name}" if f"layer{name}".isidentifier() and name else ""


def of_tensor(name: str) -> str:
    plain = "_".join(re.findall(r"[^\W_]+", re.sub(r":\d+$", "", name)))
    return "" if MEANINGLESS.fullmatch(plain) and plain != "input" else identifier(plain)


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


def unique(wishes: Sequence[str]) -> list[str]:
    """Numbers the names that several want."""
    counts, names = Counter(wishes), []
    taken, numbers = {wish for wish in wishes if counts[wish] == 1}, Counter[str]()
    for wish in wishes:
        name = wish
        while counts[wish] > 1 and (name == wish or name in taken):
            numbers[wish] += 1
            name = f"{wish}{'_' * wish[-1].isdigit()}{numbers[wish]}"
        taken.add(name)
        names.append(name)
    return names


def wish(layer: Layer) -> str:
    usual = "y" if layer.is_output else layer.purpose.lower() or "x"
    return "back_" * (layer.backward and bool(layer.loops)) + (layer.name or usual)
