"""Writes layers as statements, and their formulas as functions and cells."""

import re
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count

import numpy as np

from nndsl.onnx.importing.elementwise import FORMULAS, TANH_GELU
from nndsl.onnx.importing.merging import NORMS
from nndsl.onnx.importing.net import Arrow, Layer, numbers, substituted
from nndsl.tensor.program import Array

STANDARD = {
    "x": "linear",
    "leaky_relu(x, 0.01)": "leaky_relu",
    "elu(x, 1)": "elu",
    "x * sigmoid(x)": "silu",
    "sigmoid(x) * x": "silu",
    "x * sigmoid(1 * x)": "silu",
    "x * (erf(x / 1.4142135) + 1) * 0.5": "gelu",
    "x * (0.5 * (erf(x / 1.4142135) + 1))": "gelu",
    "x * 0.5 * (erf(x / 1.4142135) + 1)": "gelu",
}
LAYERNORM = re.compile(r"\(x - mean\(x\)\) / sqrt\(mean\(\(x - mean\(x\)\) \^ 2\) \+ ([-.\de]+)\) \* scale \+ shift")
WELL_KNOWN = {"clip(0.16666667 * x + 0.5, 0, 1)": "hard_sigmoid", "x * clip(0.16666667 * x + 0.5, 0, 1)": "hard_swish"}
WELL_KNOWN |= {"x ^ 2": "square", "clip(x, 0, 6)": "relu6", TANH_GELU.format("x").replace("**", "^"): "tanh_gelu"} | {
    formula.format("x", **defaults): re.sub("(?<=.)(?=[A-Z])", "_", name).lower()
    for name, (formula, defaults) in FORMULAS.items()
    if name in ("Softsign", "Mish", "HardSwish", "HardSigmoid", "Selu")
}


@dataclass
class Declarations:
    """The functions and cells of a file. Equal ones are declared once."""

    texts: dict[str, str] = field(default_factory=dict)
    _names: dict[tuple[str, str], str] = field(default_factory=dict)

    def declared(self, kind: str, wish: str, body: str) -> str:
        if (kind, body) not in self._names:
            name = next(name for n in count(1) if (name := wish + f"_{n}" * (n > 1)) not in self.texts)
            self._names[kind, body], self.texts[name] = name, f"{kind} {name}{body}"
        return self._names[kind, body]

    def activation(self, formula: str) -> str:
        if plain := re.fullmatch(r"(\w+)\(x\)", formula):
            return plain[1]
        wish = WELL_KNOWN.get(formula, "leaky_unit" if formula.startswith("leaky_relu(x,") else "curve")
        return STANDARD.get(formula) or self.declared("function", wish, f"(x) = {formula}")

    def cell(self, wish: str, lines: str) -> str:
        return self.declared("cell", wish, f" {{\n{textwrap.indent(lines, '  ')}\n}}")


def settle_names(layer: Layer) -> None:
    """Names the variables of a formula as its cell will, and writes in the constants that are one number."""
    if not layer.formula:
        return
    terms = {name: numbers(values) for name, values in layer.params.items() if not layer.cell and _is_literal(values)}
    params = [name for name in layer.params if name not in terms and not layer.cell]
    order = sorted(layer.ports, key=lambda name: re.search(rf"\b{name}\b", layer.formula).start())  # type: ignore[union-attr]
    terms |= {name: "x" if len(order) == 1 else f"x{n}" for n, name in enumerate(order, 1)}
    for name in params:
        wish = "shift" if re.search(rf"[-+] {name}\b(?! [*/])", layer.formula) else "scale"
        terms[name] = next(term for n in count(1) if (term := wish + str(n) * (n > 1)) not in terms.values())
    layer.formula = re.sub(r"(?<=\d)\.0\b", "", substituted(layer.formula, terms)).replace("**", "^")
    layer.ports = {terms[name]: layer.ports[name] for name in order}
    if not layer.cell:
        layer.params = {terms[name]: np.broadcast_to(layer.params[name], layer.shape[:1]) for name in params}
    if norm := LAYERNORM.fullmatch(layer.formula):
        layer.cell, layer.formula, layer.purpose = "layernorm", "x", "norm"
        layer.arguments = [f"epsilon={norm[1]}"] * (norm[1] != "1e-05")


def _is_literal(values: Array) -> bool:
    return values.size == 1 and bool(np.isfinite(values).all())


def declaration(layer: Layer, declarations: Declarations, size: Callable[[int], str] = str, ends: bool = False) -> str:
    """What follows the layer's name. If it `ends` a network, it is an output."""
    styles = {arrow.style.partition("(")[0] for arrow in layer.arrows}
    cell, arguments = layer.cell, list(layer.arguments)
    if layer.has_activation or cell in NORMS:
        is_pool = not styles & {"full", "random"} and (layer.is_linear or styles != {"identity"})
        cell = cell or (
            "output" if ends else "kernel" if styles & {"conv", "deconv"} else "pool" if is_pool else "hidden"
        )
        if not layer.is_linear or cell == "hidden":
            arguments.insert(0, declarations.activation(layer.formula))
    elif not cell:
        lines = [
            f"ports {', '.join(layer.ports)}",
            *(f"param {name} = {int('scale' in name)}" for name in layer.params),
        ]
        wish = "product" if layer.formula == "x1 * x2" else "combined" if len(layer.ports) > 1 else "scaled"
        cell = declarations.cell(wish, "\n".join([*lines, f"out = {layer.formula}"]))
    elif layer.definition:
        cell = declarations.cell(cell, layer.definition)
    if any(arrow.weight is not None for arrow in layer.arrows) and all(p.bias is None for p in layer.ports.values()):
        arguments.append("bias=false")
    arguments += ["backward=true"] * layer.backward
    reshapes = any(arrow.style == "identity" and arrow.source.shape != layer.shape for arrow in layer.arrows)
    whole = reshapes or not styles or styles & {"full", "random"}
    shape = layer.shape if whole else layer.shape[:1] if styles & {"conv", "deconv"} else ()
    return cell + f"[{', '.join(map(size, shape))}]" * bool(shape) + f"({', '.join(arguments)})" * bool(arguments)


@dataclass(frozen=True)
class Entry:
    """A layer or a block to declare. Each of its `arrows` is the source's name, the arrow, and the port if not all."""

    name: str
    declaration: str
    arrows: Sequence[tuple[str, str, str]]


def arrows_into(layer: Layer, names: Mapping[Layer, str]) -> list[tuple[str, str, str]]:
    routes = {tuple(arrow.route for arrow in port.arrows) for port in layer.ports.values()}
    to_all = len(layer.ports) == 1 or (len(routes) == 1 and all(arrow.weight is not None for arrow in layer.arrows))
    return [
        (
            names[arrow.source] + f".{arrow.value}" * (arrow.value != "out"),
            _arrow(arrow, layer),
            f".{name}" * (not to_all),
        )
        for name, port in list(layer.ports.items())[: 1 if to_all else None]
        for arrow in port.arrows
    ]


def _arrow(arrow: Arrow, target: Layer) -> str:
    is_plain = arrow.style == ("identity" if target.cell in NORMS else "full")
    words = [arrow.style] * (not is_plain) + ["fixed"] * arrow.fixed
    return f"-[{', '.join(words)}]->" if words else "->"


def statements(entries: Sequence[Entry]) -> Iterator[str]:
    """A chain goes on for as long as each layer reads the one before, and nothing else."""
    previous = ""
    for entry in entries:
        whole = sorted((item for item in entry.arrows if not item[2]), key=lambda item: item[0] != previous)
        lead = "" if not whole else f"  {whole[0][1]} " if whole[0][0] == previous else f"{whole[0][0]} {whole[0][1]} "
        yield _remarked(f"  {lead}{entry.name}: {entry.declaration}")
        others = [item for item in entry.arrows if item not in whole[:1]]
        yield from (_remarked(f"  {source} {arrow} {entry.name}{port}") for source, arrow, port in others)
        previous = "" if others else entry.name


def _remarked(line: str) -> str:
    return line + "  # the weight holds a fixed map, not a random one" * ("-[random(" in line)
