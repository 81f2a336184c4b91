"""Operator fusion: joins the layers that single nodes made into those that a person would write."""

import ast
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from nndsl.onnx.importing.ir import NORMS, VARIABLE, DraftArrow, DraftLayer, DraftPort, live, substituted

LONGEST_FORMULA = 300  # characters


def fused(layers: Sequence[DraftLayer]) -> list[DraftLayer]:
    """Rewrites each layer until no rule applies, and drops the layers that no output needs."""
    outputs = [layer for layer in layers if layer.is_output]
    layers = live(layers, outputs)
    uses = Counter(arrow.source for layer in layers for arrow in layer.arrows)
    for layer in layers:
        while not layer.cell and (_share_ports(layer, uses) or _inline_source(layer, uses) or _fold_addition(layer)):
            pass
        if layer.has_axes:
            _inline_projections(layer, uses)
    return live(layers, outputs)


def _share_ports(layer: DraftLayer, uses: Counter[DraftLayer]) -> bool:
    """Merges two ports that copy the same layer."""
    copies: dict[object, str] = {}
    for name, port in layer.ports.items():
        arrow, *others = port.arrows
        if not others and arrow.weight is None and copies.setdefault(arrow.route, name) != name:
            layer.formula = substituted(layer.formula, {name: copies[arrow.route]})
            del layer.ports[name]
            uses[arrow.source] -= 1
            return True
    return False


def _inline_source(layer: DraftLayer, uses: Counter[DraftLayer]) -> bool:
    """Inlines a layer that only this one reads, if both run forwards."""
    for name, port in () if layer.backward else layer.ports.items():
        for arrow in port.arrows:
            source = arrow.source
            is_alike = source.shape == layer.shape and source.clock is layer.clock
            is_copy = is_alike and arrow.value == "out" and arrow.style == "identity" and not arrow.delay
            if not is_copy or uses[source] > 1 or source.backward or any(other.fixed for other in source.arrows):
                continue
            if "mean(" in layer.formula and "mean(" not in source.formula and _reads(layer)[name] > 1:
                continue  # a norm that was spelt out stays a layer of its own
            is_alone = len(layer.ports) == 1
            if _inline_arrows(port, arrow) or (len(port.arrows) == 1 and _inline_formula(layer, name, source)):
                if is_alone and (layer.purpose.istitle() or not layer.purpose):  # so far, that of an activation
                    layer.purpose = source.purpose
                if source.name and not (layer.name and (layer.is_output or len(port.arrows) > 1)):
                    layer.name = source.name
                return True
    return False


def _inline_projections(layer: DraftLayer, uses: Counter[DraftLayer]) -> None:
    """The dense layers that only feed a port, such as attention's queries, become the arrows into that port."""
    for port in layer.ports.values():
        (arrow,) = port.arrows
        is_dense = all(other.style == "full" and not other.fixed for other in arrow.source.arrows)
        if is_dense and uses[arrow.source] == 1 and not arrow.source.backward:
            _inline_arrows(port, arrow)


def _inline_arrows(port: DraftPort, arrow: DraftArrow) -> bool:
    """Replaces the copy of a linear layer by the arrows into that layer."""
    inner = arrow.source.ports.get(arrow.source.formula)
    if arrow.source.cell or not inner or not _can_join(port, inner):
        return False
    place = port.arrows.index(arrow)
    port.arrows[place : place + 1] = inner.arrows
    _add_bias(port, inner)
    return True


def _inline_formula(layer: DraftLayer, name: str, source: DraftLayer) -> bool:
    """Substitutes the source's formula for the port that copies it."""
    if source.cell:
        if source.cell not in NORMS or not source.is_linear or not layer.has_activation or layer.is_output:
            return False
    elif layer.is_output and not source.has_activation:
        return False
    elif len(layer.ports) > 1 and any(arrow.style != "identity" for arrow in source.arrows):
        return False  # a layer in its own right
    formula = substituted(layer.formula, {name: source.formula})
    if len(formula) > LONGEST_FORMULA:
        return False
    del layer.ports[name]
    layer.formula = formula
    layer.cell = source.cell
    layer.arguments = source.arguments
    layer.ports |= source.ports
    layer.params = source.params | layer.params
    return True


def _fold_addition(layer: DraftLayer) -> bool:
    """A port adds up all that reaches it, so the sum of two is one port, and an added constant is its bias."""
    once = {name for name, count in _reads(layer).items() if count == 1}
    for term in ast.walk(ast.parse(layer.formula)):
        match term:
            case ast.BinOp(ast.Name(left), ast.Add(), ast.Name(right)) if {left, right} <= once:
                kept, other = (left, right) if left in layer.ports else (right, left)
                port = layer.ports.get(kept)
                if port and other in layer.ports and _can_join(port, layer.ports[other]):
                    added = layer.ports.pop(other)
                elif port and other in layer.params and port.learns:
                    added = DraftPort([], np.broadcast_to(layer.params.pop(other), layer.shape[:1]))
                else:
                    continue
                port.arrows += added.arrows
                if port.learns and len(layer.ports) == 1:
                    layer.purpose = "conv" if len(layer.shape) > 1 else "dense"
                _add_bias(port, added)
                formula = substituted(layer.formula, {})
                layer.formula = substituted(re.sub(rf"\b{left} \+ {right}\b", kept, formula), {})
                return True
    return False


def _reads(layer: DraftLayer) -> Counter[str]:
    return Counter(VARIABLE.findall(layer.formula))


def _can_join(port: DraftPort, other: DraftPort) -> bool:
    """Two arrows between the same ends would need names."""
    return not {arrow.route[:3] for arrow in port.arrows} & {arrow.route[:3] for arrow in other.arrows}


def _add_bias(port: DraftPort, other: DraftPort) -> None:
    if other.bias is not None:
        port.bias = other.bias if port.bias is None else port.bias + other.bias
