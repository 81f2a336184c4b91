"""Writes a whole network as `.zoo` text, and lists its weights under their keys."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import numpy as np

from nndsl.graph.ir import Graph
from nndsl.onnx.importing.blocks import Block, blocks_of
from nndsl.onnx.importing.naming import identifier, unique, wish
from nndsl.onnx.importing.net import Layer
from nndsl.onnx.importing.statements import Declarations, Entry, arrows_into, declaration, settle_names, statements


@dataclass(frozen=True)
class Written:
    """`names` are the layers' names in the network. Inside a block, its entry goes by the name in `entries`."""

    text: str
    names: Mapping[Layer, str]
    entries: Mapping[tuple[Layer, Layer], str]


@dataclass(frozen=True)
class _Use:
    """A block as a call of an inner network, whose layers have these `names`."""

    block: Block
    call: str
    names: Sequence[str]


def written(layers: Sequence[Layer], file_name: str) -> Written:
    for layer in layers:
        settle_names(layer)
    declarations = Declarations()
    networks, uses = _inner_networks(layers, declarations)
    runs = _runs(layers, uses)
    wishes = [wish(run) if isinstance(run, Layer) else _shared_name(run) for run in runs]
    outer, names, inner_entries, entries = dict[Layer, str](), dict[Layer, str](), dict[tuple[Layer, Layer], str](), []
    for run, name in zip(runs, unique(wishes), strict=True):
        if isinstance(run, Layer):
            outer[run] = names[run] = name
            entries.append(Entry(name, declaration(run, declarations, ends=run.is_output), arrows_into(run, outer)))
            continue
        call = f"{len(run)} * " * (len(run) > 1) + run[0].call
        entries.append(Entry(name, call, [(outer[run[0].block.entry], "->", "")]))
        outer[run[-1].block.layers[-1]] = name
        for number, use in enumerate(run):
            path = f"{name}.{number}" if len(run) > 1 else name
            names |= {layer: f"{path}.{own}" for layer, own in zip(use.block.layers, use.names, strict=True)}
            inner_entries |= {(use.block.entry, layer): f"{path}.x" for layer in use.block.layers}
    stem = file_name.rpartition(".")[0] or file_name
    name = "".join(word[:1].upper() + word[1:] for word in identifier(stem).split("_"))
    name = name if name[:1].isupper() and not re.match("Block|Down", name) else f"Imported{name}"
    title = re.sub(r'(["\\])', r"\\\1", "".join(letter if letter.isprintable() else " " for letter in stem))
    main = _network(f'{name} "{title}"', entries)
    return Written("\n\n".join([*declarations.texts.values(), *networks, main]) + "\n", names, inner_entries)


def _network(heading: str, entries: Sequence[Entry]) -> str:
    return "\n".join([f"network {heading} {{", *statements(entries), "}"])


def _body(block: Block, names: Sequence[str], declarations: Declarations, sizes: list[int]) -> str:
    """With `{0}` for the first size that it states, and so on. Those go into `sizes`."""

    def size(number: int) -> str:
        sizes.append(number)
        return f"{{{len(sizes) - 1}}}"

    inner = {block.entry: "x"} | dict(zip(block.layers, names, strict=True))
    entries = [
        Entry(
            inner[layer], declaration(layer, declarations, size, layer is block.layers[-1]), arrows_into(layer, inner)
        )
        for layer in block.layers
    ]
    return "\n".join(statements([Entry("x", "input", []), *entries]))


def _inner_networks(layers: Sequence[Layer], declarations: Declarations) -> tuple[list[str], dict[Layer, _Use]]:
    """One for each kind of block that occurs more than once. Their uses are by first layer."""
    kinds: dict[str, dict[Block, list[int]]] = defaultdict(dict)
    for block in reversed(list(blocks_of(layers))):
        sizes: list[int] = []
        kinds[_body(block, [f"n{n}" for n in range(len(block.layers))], declarations, sizes)][block] = sizes
    repeated = [kind for kind in kinds.values() if len(kind) > 1]
    firsts = [next(iter(kind)) for kind in repeated]
    titles = unique(["Down" if first.layers[-1].positions < first.entry.positions else "Block" for first in firsts])
    networks, uses = [], {}
    for kind, first, title in zip(repeated, firsts, titles, strict=True):
        shared = _prefix(first.layers)
        own = [layer.name.removeprefix(shared) or layer.purpose.lower() for layer in first.layers[:-1]]
        own = [name if name.isidentifier() and name not in ("x", "y") else "h" for name in own]
        names, columns = [*unique(own), "y"], list(zip(*kind.values(), strict=True))
        varying = list(dict.fromkeys(column for column in columns if len(set(column)) > 1))
        parameters = dict(zip(varying, unique(["width"] * len(varying)), strict=True))
        body = _body(first, names, declarations, []).format(*(parameters.get(column, column[0]) for column in columns))
        networks.append(f"network {_call(title, list(parameters.values()))} {{\n{body}\n}}")
        for number, block in enumerate(kind):
            uses[block.layers[0]] = _Use(block, _call(title, [str(column[number]) for column in varying]), names)
    return networks, uses


def _call(name: str, arguments: Sequence[str]) -> str:
    return f"{name}({', '.join(arguments)})" if arguments else name


def _runs(layers: Sequence[Layer], uses: Mapping[Layer, _Use]) -> list[Layer | list[_Use]]:
    """The layers outside blocks, and between them each run of equal blocks that feed only each other."""
    runs: list[Layer | list[_Use]] = []
    inside = {layer for use in uses.values() for layer in use.block.layers}
    readers: dict[Layer, set[Layer]] = defaultdict(set)
    for layer in layers:
        for arrow in layer.arrows:
            readers[arrow.source].add(layer)
    for layer in layers:
        if use := uses.get(layer):
            run, entry = runs[-1], use.block.entry
            follows = isinstance(run, list) and run[-1].call == use.call and run[-1].block.layers[-1] is entry
            if isinstance(run, list) and follows and readers[entry] <= set(use.block.layers):
                run.append(use)
            else:
                runs.append([use])
        elif layer not in inside:
            runs.append(layer)
    return runs


def _prefix(layers: Sequence[Layer]) -> str:
    """What the names of these layers all begin with, up to an underscore."""
    words = zip(*(layer.name.split("_")[:-1] for layer in layers if layer.name), strict=False)
    return "".join(f"{same[0]}_" for same in takewhile(lambda column: len(set(column)) == 1, words))


def _shared_name(run: Sequence[_Use]) -> str:
    return _prefix([layer for use in run for layer in use.block.layers]).rstrip("_") or "block"


def weights_of(graph: Graph, written: Written) -> dict[str, Any]:
    layers, weights = {name: layer for layer, name in written.names.items()}, {}
    for key, weight in graph.weights.items():
        layer, connection = layers[weight.layer], weight.connection
        if weight.kind == "bias":
            biases = (layer.ports[port].bias for port in weight.parts)
            blocks = [np.zeros(layer.shape[0]) if bias is None else bias for bias in biases]
        elif connection is None:
            blocks = [layer.params[name] for name in weight.parts]
        elif connection.source == connection.target:
            blocks = [layer.loops[connection.style.name, port] for port in connection.ports]
        else:
            blocks = [
                arrow.weight
                for port in connection.ports
                for arrow in layer.ports[port].arrows
                if written.entries.get((arrow.source, layer), written.names[arrow.source]) == connection.source
                and arrow.value == connection.value
            ]
        axis = int(connection is not None and connection.style.name == "deconv")
        weights[key] = blocks[0] if len(blocks) == 1 else np.concatenate(blocks, axis)
    return weights
