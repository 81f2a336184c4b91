"""A `Recipe` says how a checkpoint becomes a model: the shipped spec, its parameters, and the names of its weights."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from nndsl.errors import Source, ZooError, listing
from nndsl.graph.ir import Graph, Weight
from nndsl.graph.modules import load_bundle, read_source
from nndsl.graph.spec import Spec
from nndsl.hub.specs import family_specs
from nndsl.syntax import tree
from nndsl.syntax.formatter import formatted
from nndsl.syntax.parser import parse_file
from nndsl.tensor.program import Array

TORCH_NAMES = {"scale": "weight", "shift": "bias", "mean": "running_mean", "variance": "running_var"}
LEGACY_NAMES = {"LayerNorm.gamma": "LayerNorm.weight", "LayerNorm.beta": "LayerNorm.bias"}
TIED_HEAD = "lm_head.weight"
COPY = re.compile(r"(?<=\.)\d+(?=\.)")
"""The number of a block in a stack. A table of names has `#` for it."""
Take = Callable[[str], Array]
"""Gives the checkpoint's tensor of that name."""
Special = Mapping[str, str | Callable[[Take], Array]]


@dataclass(frozen=True)
class Recipe:
    """`network` of the shipped `spec`, with `params`, which are numbers, lists of them, or names of its functions.

    `modules` has the checkpoint's module for each named arrow and each norm. A layer's bias comes from the modules of
    the arrows that reach it. `special` makes any other weight, or a tensor's name stands for taking it as it is.
    A tensor's name may begin with `prefix`. One that nothing takes is refused, unless it matches `spare`.
    """

    spec: str
    network: str
    params: Mapping[str, object]
    modules: Mapping[str, str]
    special: Special = field(default_factory=dict)
    prefix: str = ""
    spare: str = ""
    is_transposed: bool = False  # its matrices are (in, out), as those of GPT-2 are
    tied: str | None = None  # the embedding that the head is tied to, of which a checkpoint may hold a copy

    def written(self) -> Spec:
        """One file that needs no other: the network, with the parameters as its defaults, and all that it uses."""
        source = read_source(family_specs()[self.spec])
        bundle, _ = load_bundle(source, family_specs()[self.spec])
        nodes = [node for each in bundle.sources[::-1] for node in parse_file(each).declarations]
        named = {node.name.text: node for node in nodes if not isinstance(node, tree.Import)}
        texts = {name: _comment_before(node) + node.span.text for name, node in named.items()}
        chosen = named[self.network]
        texts[self.network] = _comment_before(chosen) + _with_defaults(chosen, self.params)
        used = [self.network]
        for name in used:
            code = re.sub(r"#.*|\".*\"", "", texts[name])
            used += [word for word in dict.fromkeys(re.findall(r"\w+", code)) if word in named and word not in used]
        citation = source.text.partition("\n")[0]
        text = "\n\n".join([citation, *(text for name, text in texts.items() if name in used)])
        bundle, module = load_bundle(Source(f"{self.spec}.zoo", formatted(Source(source.name, text))), None)
        return Spec(bundle, module)

    def weights(self, graph: Graph, checkpoint: Mapping[str, Array], origin: str) -> dict[str, Array]:
        """Views of the checkpoint's tensors. Only biases that are joined, and some tables, are copies."""
        tensors = {_modern(name.removeprefix(self.prefix)): tensor for name, tensor in checkpoint.items()}
        taken = set()

        def take(name: str) -> Array:
            if name not in tensors:
                raise ZooError(f"the weights of {origin} lack `{name}`")
            if tensors[name].dtype.kind in "biu":
                raise ZooError(
                    f"`{name}` of {origin} holds {tensors[name].dtype}", hint="use weights that are not quantized"
                )
            taken.add(name)
            return tensors[name]

        weights = {}
        for key, weight in graph.weights.items():
            before = set(taken)
            try:
                weights[key] = self._weight(graph, weight, take)
            except (ValueError, IndexError):  # a tensor of the wrong shape, where several are joined
                weights[key] = np.empty(0)
            if weights[key].shape != weight.shape:
                shapes = ", ".join(f"`{name}` is {list(tensors[name].shape)}" for name in sorted(taken - before))
                wanted = f"`{key}` must be {list(weight.shape or ())}"
                raise ZooError(f"the weights of {origin} do not fit its config: {wanted}, and {shapes}")
        if self.tied and TIED_HEAD in tensors and not np.array_equal(take(TIED_HEAD), take(self.tied)):
            raise ZooError(f"{origin} has `tie_word_embeddings`, but its `{TIED_HEAD}` differs from `{self.tied}`")
        if unused := [name for name in tensors if name not in taken and not re.fullmatch(self.spare, name)]:
            message = f"{origin} has weights that `{self.network}` has no place for: {listing(unused, 6)}"
            raise ZooError(message, hint="it is a variant of the architecture that is not supported")
        return weights

    def _weight(self, graph: Graph, weight: Weight, take: Take) -> Array:
        if special := _looked_up(self.special, weight.key):
            return take(special) if isinstance(special, str) else special(take)
        if weight.connection:
            matrix = take(f"{_looked_up(self.modules, weight.key)}.weight")
            is_embedding = graph.layers[weight.connection.source].cell.encoding == "tokens"
            return matrix.T if is_embedding or self.is_transposed else matrix
        if weight.kind == "bias":
            arrows = {
                port: arrow.weight for arrow in graph.arriving(weight.layer) if arrow.weight for port in arrow.ports
            }
            keys: Iterable[str] = dict.fromkeys(arrows[port] for port in weight.parts)
            return np.concatenate([take(f"{_looked_up(self.modules, key)}.bias") for key in keys])
        return take(f"{_looked_up(self.modules, weight.layer)}.{TORCH_NAMES[weight.key.rpartition('.')[2]]}")


def _looked_up(table: Special, key: str) -> str | Callable[[Take], Array] | None:
    if key in table or not (copy := COPY.search(key)):
        return table.get(key)
    found = table.get(COPY.sub("#", key))
    return found.replace("#", copy[0]) if isinstance(found, str) else found


def _modern(name: str) -> str:
    return next((name.removesuffix(old) + new for old, new in LEGACY_NAMES.items() if name.endswith(old)), name)


def _comment_before(node: tree.Node) -> str:
    """The lines of comment right above a declaration, unless they open the file."""
    found = re.search(r"\n\n((#.*\n)+)$", node.span.source.text[: node.span.start])
    return found[1] if found else ""


def _with_defaults(
    network: tree.Function | tree.Cell | tree.Synapse | tree.Network, params: Mapping[str, object]
) -> str:
    text = network.span.source.text
    defaults = {parameter.name.text: parameter.default.span for parameter in network.parameters if parameter.default}
    end = network.span.end
    for name in sorted(params, key=lambda name: -defaults[name].start):
        span = defaults[name]
        value = str(params[name])
        text = text[: span.start] + value + text[span.end :]
        end += len(value) - len(span.text)
    return text[network.span.start : end]
