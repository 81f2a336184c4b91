"""Shares the columns of one table among a network's several inputs, or its several outputs."""

import math
import re
from collections.abc import Sequence
from itertools import islice

from nndsl.data.cells import name_key, quoted
from nndsl.data.layout import takes_tokens
from nndsl.errors import ZooError, listing
from nndsl.graph.ir import Layer


def named_after(layers: Sequence[Layer], names: Sequence[str]) -> dict[str, list[str]]:
    """For each layer `a`, the columns with names like `a`, `a_0`, `a[0]` or `a.width`: by their numbers, if any."""
    found: dict[str, list[str]] = {layer.name: [] for layer in layers}
    for name in names:
        owners = [owner for owner in found if re.match(rf"{re.escape(name_key(owner))}($|[ .:-])", name_key(name))]
        if owners:
            found[max(owners, key=len)].append(name)
    return {owner: sorted(share, key=_numbers_in) for owner, share in found.items()}


def shared(layers: Sequence[Layer], names: Sequence[str]) -> dict[str, list[str]]:
    """By their names if every layer has some, and else in order."""
    if len(layers) == 1:
        return {layers[0].name: list(names)}
    if all((found := named_after(layers, names)).values()):
        return found
    widths = [1 if len(names) == len(layers) else _width(layer) for layer in layers]
    if sum(widths) != len(names):
        first, message = layers[0].name, f"cannot tell which of {quoted(*names)} belong to which of {listing(found)}"
        hint = f"name each column after its layer, as in `{first}` or `{first}_0`, or list them in the layers' order"
        raise ZooError(message, hint=hint)
    remaining = iter(names)
    return {layer.name: list(islice(remaining, width)) for layer, width in zip(layers, widths, strict=True)}


def _numbers_in(name: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d{1,18}", name)]


def _width(layer: Layer) -> int:
    is_one = takes_tokens(layer) or layer.cell.final_function == "softmax"
    return 1 if is_one else math.prod(size or 1 for size in layer.shape or ())
