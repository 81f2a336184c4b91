"""Prints the draft network as `.zoo` text, and lists its weights under the keys that the text gives them.

Formulas become functions and cells. Blocks that repeat are outlined: printed once, as an inner network.
"""

import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import chain, count
from typing import Any, NamedTuple

import numpy as np

from nndsl.graph.ir import Graph
from nndsl.onnx.importing import naming
from nndsl.onnx.importing.elementwise import FORMULAS, TANH_GELU
from nndsl.onnx.importing.ir import NORMS, DraftLayer, call_text, finite, numbers, substituted
from nndsl.onnx.importing.regions import SeseRegion, regions_of, with_sides_first

BUILT_IN = {  # activations that the language has, by the formulas that exporters spell them with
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
# The names of functions that the spec must declare.
WELL_KNOWN = {"clip(0.16666667 * x + 0.5, 0, 1)": "hard_sigmoid", "x * clip(0.16666667 * x + 0.5, 0, 1)": "hard_swish"}
WELL_KNOWN |= {"x ^ 2": "square", "clip(x, 0, 6)": "relu6", TANH_GELU.format("x").replace("**", "^"): "tanh_gelu"} | {
    formula.format("x", **defaults): re.sub("(?<=.)(?=[A-Z])", "_", name).lower()
    for name, (formula, defaults) in FORMULAS.items()
    if name in ("Softsign", "Mish", "HardSwish", "HardSigmoid", "Selu")
}


class _Statement(NamedTuple):
    """The declaration of a layer or a block. Each arrow into it is its source, its text, and `.port` if it has one."""

    name: str
    declaration: str
    arrows: Sequence[tuple[str, str, str]]


class SpecPrinter:
    """`text` fills in `names`: the full name of each layer in the spec."""

    def __init__(self, layers: Sequence[DraftLayer]) -> None:
        self.layers = with_sides_first(layers)
        self.names: dict[DraftLayer, str] = {}
        self._entry_names: dict[tuple[DraftLayer, DraftLayer], str] = {}  # of a region's inputs, for a reader inside
        self._declared: dict[tuple[str, str], str] = {}  # the name of each function and cell, by kind and body
        self._networks: list[str] = []
        self._tie_uses = Counter(arrow.tie for layer in layers for arrow in layer.arrows if arrow.tie)
        self._tie_names: dict[object, str] = {}

    def text(self, file_name: str) -> str:
        for layer in self.layers:
            _name_variables(layer)
        items = _repetitions(self.layers, self._outline())
        wanted = [naming.of_layer(x) if isinstance(x, DraftLayer) else _shared_name(x) for x in items]
        named = list(zip(items, naming.unique(wanted), strict=True))
        outer = {item if isinstance(item, DraftLayer) else item[-1].layers[-1]: name for item, name in named}
        statements = []
        for item, name in named:
            if isinstance(item, DraftLayer):
                self.names[item] = name
                statements.append(_Statement(name, self._declaration(item, item.is_output), self._arrows(item, outer)))
                continue
            call = f"{len(item)} * {item[0].call}" if len(item) > 1 else item[0].call
            arrows = [(outer[source], "->", f".{own}") for source, own in item[0].sides.items()]
            statements.append(_Statement(name, call, [(outer[item[0].entry], "->", ".x" * bool(arrows)), *arrows]))
            for number, region in enumerate(item):
                path = f"{name}.{number}" if len(item) > 1 else name
                self.names |= {layer: f"{path}.{own}" for layer, own in zip(region.layers, region.names, strict=True)}
                for source, own in {region.entry: "x", **region.sides}.items():
                    self._entry_names |= {(source, layer): f"{path}.{own}" for layer in region.layers}
        declarations = [f"{kind} {name}{body}" for (kind, body), name in self._declared.items()]
        main = f"network {_heading(file_name)} {{\n{_chains(statements)}\n}}\n"
        return "\n\n".join([*declarations, *self._networks, main])

    def weights(self, graph: Graph) -> dict[str, Any]:
        """The weights of the `graph` that the text was compiled to."""
        layers = {name: layer for layer, name in self.names.items()}
        weights = {}
        for key, weight in graph.weights.items():
            layer = layers[weight.layer]
            connection = weight.connection
            if weight.kind == "bias":
                biases = ((layer.ports[port].bias, part.channels) for port, part in weight.parts.items())
                blocks = [np.zeros(channels) if bias is None else bias for bias, channels in biases]
            elif connection is None:
                blocks = [layer.params[name] for name in weight.parts]
            elif layer.loops and connection.source == connection.target:
                blocks = [layer.loops[connection.style.name, port] for port in connection.ports]
            else:
                blocks = [
                    arrow.weight
                    for port in connection.ports
                    for arrow in layer.ports[port].arrows
                    if self._entry_names.get((arrow.source, layer), self.names[arrow.source]) == connection.source
                    and (arrow.value, arrow.delay) == (connection.value, connection.delay)
                ]
            axis = int(connection is not None and connection.style.name == "deconv")
            weights[key] = blocks[0] if len(blocks) == 1 else np.concatenate(blocks, axis)
        return weights

    def _declare(self, kind: str, stem: str, body: str) -> str:
        """The name of a function or a cell. Equal ones are declared once."""
        if (kind, body) not in self._declared:
            numbered = (f"{stem}_{n}" for n in count(2))
            self._declared[kind, body] = naming.first_free(chain([stem], numbered), self._declared.values())
        return self._declared[kind, body]

    def _activation(self, formula: str) -> str:
        if plain := re.fullmatch(r"(\w+)\(x\)", formula):
            return plain[1]
        stem = WELL_KNOWN.get(formula, "leaky_unit" if formula.startswith("leaky_relu(x,") else "curve")
        return BUILT_IN.get(formula) or self._declare("function", stem, f"(x) = {formula}")

    def _cell(self, layer: DraftLayer) -> str:
        """The name of the layer's cell, which is declared unless it is a standard one."""
        if layer.cell and not layer.definition:
            return layer.cell
        stem = "product" if layer.formula == "x1 * x2" else "combined" if len(layer.ports) > 1 else "scaled"
        params = (f"param {name} = {int('scale' in name)}" for name in layer.params)
        body = layer.definition or "\n".join([f"ports {', '.join(layer.ports)}", *params, f"out = {layer.formula}"])
        parameters = call_text("", [argument.partition("=")[0] for argument in layer.arguments])
        return self._declare("cell", layer.cell or stem, f"{parameters} {{\n{textwrap.indent(body, '  ')}\n}}")

    def _declaration(self, layer: DraftLayer, is_output: bool, size_text: Callable[[int], str] = str) -> str:
        """What follows the layer's name: its cell, the sizes that its arrows do not imply, and its arguments."""
        styles = {arrow.style.partition("(")[0] for arrow in layer.arrows}
        is_dense = bool(styles & {"full", "random"})
        is_convolved = bool(styles & {"conv", "deconv"})
        if layer.has_activation:
            is_pool = not is_dense and (layer.is_linear or styles != {"identity"})
            cell = "output" if is_output else "kernel" if is_convolved else "pool" if is_pool else "hidden"
        else:
            cell = self._cell(layer)
        arguments = list(layer.arguments)
        if (layer.has_activation or cell in NORMS) and (not layer.is_linear or cell == "hidden"):
            arguments.insert(0, self._activation(layer.formula))
        if any(x.weight is not None for x in layer.arrows) and all(port.bias is None for port in layer.ports.values()):
            arguments.append("bias=false")
        if layer.backward:
            arguments.append("backward=true")
        reshapes = any(arrow.style == "identity" and arrow.source.shape != layer.shape for arrow in layer.arrows)
        is_stated = reshapes or is_dense or layer.has_axes or not styles
        shape = layer.shape if is_stated else layer.shape[:1] if is_convolved else ()
        return call_text(f"{cell}[{', '.join(map(size_text, shape))}]" if shape else cell, arguments)

    def _template(self, region: SeseRegion, names: Sequence[str]) -> tuple[str, list[int]]:
        """The body of a region's network, with `{0}` for the first size that it states and so on; and those sizes."""
        sizes: list[int] = []

        def placeholder(size: int) -> str:
            sizes.append(size)
            return f"{{{len(sizes) - 1}}}"

        inner = {region.entry: "x", **region.sides}
        statements = [_Statement(name, "input", []) for name in inner.values()]
        inner |= zip(region.layers, names, strict=True)
        last = region.layers[-1]
        for layer in region.layers:
            declaration = self._declaration(layer, layer is last, placeholder)
            statements.append(_Statement(inner[layer], declaration, self._arrows(layer, inner)))
        if not last.has_activation:
            statements.append(_Statement("y", "output", [(inner[last], "-[identity]->", "")]))
        return _chains(statements), sizes

    def _outline(self) -> dict[DraftLayer, SeseRegion]:
        """Declares a network for each template that several regions share. Gives those regions, by first layer."""
        by_template: dict[str, dict[SeseRegion, list[int]]] = defaultdict(dict)

        def anonymous(region: SeseRegion) -> tuple[str, list[int]]:
            return self._template(region, [f"n{n}" for n in range(len(region.layers))])

        for region in reversed(list(regions_of(self.layers, anonymous))):
            template, sizes = anonymous(region)
            by_template[template][region] = sizes
        groups = {next(iter(group)): group for group in by_template.values() if len(group) > 1}
        titles = naming.unique(list(map(_title, groups)))
        outlined = {}
        for (first, group), title in zip(groups.items(), titles, strict=True):
            has_own_output = first.layers[-1].has_activation
            hidden = first.layers[:-1] if has_own_output else first.layers
            ends = (naming.common_end(region.layers[n].name for region in group) for n in range(len(hidden)))
            own = [naming.shortened(end) or layer.purpose.lower() for end, layer in zip(ends, hidden, strict=True)]
            own = [x if x.isidentifier() and x not in ("x", "y", *first.sides.values()) else "h" for x in own]
            names = (*naming.unique(own), *["y"] * has_own_output)
            columns = list(zip(*group.values(), strict=True))  # each stated size, in all the regions
            varying = list(dict.fromkeys(column for column in columns if len(set(column)) > 1))
            parameters = dict(zip(varying, naming.unique(["width"] * len(varying)), strict=True))
            body = self._template(first, names)[0].format(*(parameters.get(column, column[0]) for column in columns))
            self._networks.append(f"network {call_text(title, list(parameters.values()))} {{\n{body}\n}}")
            for number, region in enumerate(group):
                call = call_text(title, [str(column[number]) for column in varying])
                outlined[region.layers[0]] = region._replace(call=call, names=names)
        return outlined

    def _arrows(self, layer: DraftLayer, names: Mapping[DraftLayer, str]) -> list[tuple[str, str, str]]:
        """Where all ports have weights on the same routes, one arrow stands for each route, and names no port."""
        routes = {tuple(arrow.route for arrow in port.arrows) for port in layer.ports.values()}
        to_all = len(layer.ports) == 1 or (len(routes) == 1 and all(x.weight is not None for x in layer.arrows))
        default_style = "identity" if layer.cell in NORMS else "full"
        texts = []
        for name, port in list(layer.ports.items())[: 1 if to_all else None]:
            for arrow in port.arrows:
                source = names[arrow.source] if arrow.value == "out" else f"{names[arrow.source]}.{arrow.value}"
                words = [arrow.style] * (arrow.style != default_style) + ["fixed"] * arrow.fixed
                words += [f"delayed({arrow.delay})"] * bool(arrow.delay) + self._tie(arrow.tie)
                texts.append((source, f"-[{', '.join(words)}]->" if words else "->", "" if to_all else f".{name}"))
        return texts

    def _tie(self, tie: object) -> list[str]:
        """The first of the arrows that share a weight names it."""
        if self._tie_uses[tie] < 2:
            return []
        if tie in self._tie_names:
            return [f"tied({self._tie_names[tie]})"]
        self._tie_names[tie] = f"shared{len(self._tie_names) or ''}"
        return [f"name={self._tie_names[tie]}"]


def _title(region: SeseRegion) -> str:
    if "memory" in region.sides.values():
        return "DecoderBlock"
    return "Down" if region.layers[-1].positions < region.entry.positions else "Block"


def _name_variables(layer: DraftLayer) -> None:
    """Names the variables of a formula as its cell will, and writes in the constants that are one number."""
    if not layer.formula:
        return
    own_params = {} if layer.cell else layer.params
    terms = {name: numbers(finite(x)) for name, x in own_params.items() if x.size == 1 and not np.isnan(x).any()}
    params = [name for name in own_params if name not in terms]
    ports = sorted(layer.ports, key=re.findall(r"\w+", layer.formula).index)
    terms |= {name: "x" if len(ports) == 1 else f"x{n}" for n, name in enumerate(ports, 1)}
    for name in params:
        stem = "shift" if re.search(rf"[-+] {name}\b(?! [*/])", layer.formula) else "scale"
        terms[name] = naming.first_free(chain([stem], (f"{stem}{n}" for n in count(2))), terms.values())
    layer.formula = re.sub(r"(?<=\d)\.0\b", "", substituted(layer.formula, terms)).replace("**", "^")
    layer.ports = {terms[name]: layer.ports[name] for name in ports}
    if not layer.cell:
        layer.params = {terms[name]: np.broadcast_to(layer.params[name], layer.shape[:1]) for name in params}
    if norm := LAYERNORM.fullmatch(layer.formula):
        layer.cell = "layernorm"
        layer.formula = "x"
        layer.purpose = "norm"
        layer.arguments = [] if norm[1] == "1e-05" else [f"epsilon={norm[1]}"]


def _heading(file_name: str) -> str:
    """The main network's name, which must differ from those of inner networks, and its title."""
    stem = file_name.rpartition(".")[0] or file_name
    name = "".join(word[:1].upper() + word[1:] for word in naming.shortened(naming.identifier(stem)).split("_"))
    name = name if name[:1].isupper() and not re.match("Block|Down|DecoderBlock", name) else f"Imported{name}"
    title = re.sub(r'(["\\])', r"\\\1", "".join(letter if letter.isprintable() else " " for letter in stem))
    return f'{name} "{title}"'


def _chains(statements: Sequence[_Statement]) -> str:
    """A chain goes on for as long as each layer reads the one before, and nothing else."""
    lines = []
    previous = ""
    for name, declaration, arrows in statements:
        lead = min((x for x in arrows if not x[2]), key=lambda x: x[0] != previous, default=None)
        start = "" if not lead else f"  {lead[1]} " if lead[0] == previous else f"{lead[0]} {lead[1]} "
        others = [f"  {source} {arrow} {name}{port}" for source, arrow, port in arrows if (source, arrow, port) != lead]
        lines += [f"  {start}{name}: {declaration}", *others]
        previous = "" if others else name
    remark = "  # the weight holds a fixed map, not a random one"
    return "\n".join(line + remark if "-[random(" in line else line for line in lines)


def _repetitions(
    layers: Sequence[DraftLayer], outlined: Mapping[DraftLayer, SeseRegion]
) -> list[DraftLayer | list[SeseRegion]]:
    """The layers outside regions, and between them each run of equal regions that feed only each other."""
    items: list[DraftLayer | list[SeseRegion]] = []
    inside = {layer for region in outlined.values() for layer in region.layers}
    readers: dict[DraftLayer, set[DraftLayer]] = defaultdict(set)
    for layer in layers:
        for arrow in layer.arrows:
            readers[arrow.source].add(layer)
    for layer in layers:
        if region := outlined.get(layer):
            run = items[-1]
            follows = isinstance(run, list) and run[-1].call == region.call and run[-1].layers[-1] is region.entry
            follows = follows and isinstance(run, list) and run[-1].sides == region.sides
            if isinstance(run, list) and follows and readers[region.entry] <= set(region.layers):
                run.append(region)
            else:
                items.append([region])
        elif layer not in inside:
            items.append(layer)
    return items


def _shared_name(run: Sequence[SeseRegion]) -> str:
    names = (layer.name for region in run for layer in region.layers if layer.name)
    return naming.shortened(naming.common_start(names)) or "block"
