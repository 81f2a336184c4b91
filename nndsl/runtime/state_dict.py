"""A PyTorch `state_dict` as a network's weights. A module fills the layer, or the named arrow, that has its name."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from nndsl.errors import ZooError, listing, suggestion
from nndsl.graph.ir import Connection, Graph, Layer
from nndsl.graph.styles import Attention, Conv, Deconv
from nndsl.graph.weights import swaps_axes
from nndsl.tensor.program import Array

KEY = re.compile(
    r"(?:(.*?)\.)??(out_proj\.\w+|(?:weight|bias)_[ih]h|[^.]*?)((?<=_[ih]h)_l\d+(?:_reverse)?)?", re.DOTALL
)
"""A key's module, its field, and a recurrent module's suffix: `rnn`, `weight_ih`, `_l1_reverse`."""
NORM_FIELDS = {"scale": "weight", "shift": "bias", "mean": "running_mean", "variance": "running_var"}
PYTORCH_FIELDS = {"weight", "weight_ih", "weight_hh", "in_proj_weight", "out_proj.weight", "running_mean"}
GATES = (("i", "f", "g", "o"), ("r", "z", "n"))  # PyTorch's order, for LSTM and GRU
MOST_FAULTS = 24


def is_state_dict(keys: Iterable[str], graph: Graph) -> bool:
    return any(_parts(key)[1] in PYTORCH_FIELDS for key in keys if key not in graph.weights)


def from_state_dict(tensors: Mapping[str, Array], graph: Graph, source: object) -> dict[str, Array]:
    """Every weight by its key, or one error that lists all that does not fit."""
    reader = _Reader(tensors, graph)
    for layer in graph.layers.values():
        reader.read(layer)
    if faults := reader.finish():
        lines = faults[:MOST_FAULTS] + [f"and {len(faults) - MOST_FAULTS} more"] * (len(faults) > MOST_FAULTS)
        hint = "give each layer, or its arrow's `name=`, the name of its module; `features.0` may be `features_0`"
        raise ZooError("\n  ".join([f"{source} does not fit `{graph.name}`:", *lines]), hint=hint)
    return reader.found


def _parts(key: str) -> tuple[str, str]:
    """The module and the field. Each layer and direction of a recurrent module counts as a module: `rnn_l1_reverse`."""
    found = KEY.fullmatch(key)
    assert found
    return (found[1] or "") + (found[3] or ""), found[2]


def _flat(name: str) -> str:
    return name.replace(".", "_").lstrip("_")


class _Reader:
    """Fills `found`, layer by layer, and gathers every fault rather than stop at the first."""

    def __init__(self, tensors: Mapping[str, Array], graph: Graph) -> None:
        self.tensors = tensors
        self.graph = graph
        self.keys: dict[str, dict[str, str]] = defaultdict(dict)
        for key in tensors:
            module, field = _parts(key)
            self.keys[module][field] = key
        self.by_flat_name = {_flat(module): module for module in self.keys}
        self.unused = dict.fromkeys(tensors)
        self.found: dict[str, Array] = {}
        self.refused: set[str] = set()
        self.lacking: dict[str, str] = {}  # by weight, the key that was looked for
        self.faults: list[str] = []

    def read(self, layer: Layer) -> None:
        own = self._module(layer.name)
        arrows = [c for c in self.graph.arriving(layer.name) if c.weight]
        by_module: dict[str, list[Connection]] = defaultdict(list)
        can_serve_arrows = own in self.keys and "scale" not in layer.cell.params
        for c in arrows:  # a `name=` that is there only to be tied to leaves the arrow to its layer's module
            named = self._module(c.weight) if c.weight and c.owns_weight and "->" not in c.weight else own
            by_module[own if can_serve_arrows and named not in self.keys else named].append(c)
        for name in (*layer.cell.params, *sorted(layer.cell.running)):
            self._put(layer.weight_key(name), own, NORM_FIELDS.get(name, name))
        if layer.cell.running:
            self._take(own, "num_batches_tracked")
        biases = [self._arrows(layer, module, group) for module, group in by_module.items()]
        self._bias(layer, own, [bias for bias in biases if bias is not None])

    def finish(self) -> list[str]:
        missing = []
        for key in self.graph.weights:
            if key in self.found or key in self.refused:
                continue
            if key in self.unused:
                del self.unused[key]
                self._assign(key, self.tensors[key], key)
            else:
                missing.append((self.lacking.get(key, key), key))
        lines = []
        for wanted, key in dict(missing).items():
            close = suggestion(wanted, self.unused) or ""
            has_no_bias = self.graph.weights[key].kind == "bias" and _parts(wanted)[0] in self.keys
            advice = "if the module has none, write `bias=false`" if has_no_bias else close * close.startswith("did")
            lines.append(f"it lacks `{wanted}`" + f": {advice}" * bool(advice))
        return [*self.faults, *lines, *[f"nothing uses its {listing(self.unused)}"] * bool(self.unused)]

    def _module(self, name: str) -> str:
        """The module for a layer or an arrow, or the name itself if the file has none."""
        stem = name.removesuffix("_reverse")
        for spelling in (name, f"{stem}_l0{name.removeprefix(stem)}"):
            if (module := spelling if spelling in self.keys else self.by_flat_name.get(_flat(spelling))) is not None:
                return module
        return name

    def _take(self, module: str, field: str) -> Array | None:
        if (key := self.keys.get(module, {}).get(field)) is None:
            return None
        self.unused.pop(key, None)
        return np.asarray(self.tensors[key], float)

    def _spelled(self, module: str, field: str) -> str:
        if key := self.keys.get(module, {}).get(field):
            return key
        if not field.endswith(("_ih", "_hh")):
            return f"{module}.{field}"
        found = re.fullmatch(r"(.*?)(_l\d+)?(_reverse)?", module, re.DOTALL)
        assert found
        return f"{found[1]}.{field}{found[2] or '_l0'}{found[3] or ''}"

    def _needed(self, keys: Iterable[str], module: str, field: str) -> Array | None:
        for key in keys:
            self.lacking.setdefault(key, self._spelled(module, field))
        return self._take(module, field)

    def _put(self, key: str, module: str, field: str) -> None:
        if (values := self._needed([key], module, field)) is not None:
            self._assign(key, values, self._spelled(module, field))

    def _assign(self, key: str, values: Array, origin: str) -> None:
        if values.shape != (shape := self.graph.weights[key].shape):
            self._refuse([key], f"`{origin}` gives {values.shape}, and the weight `{key}` is {shape}")
        elif not np.array_equal(self.found.setdefault(key, values), values, equal_nan=True):
            self._refuse([key], f"`{origin}` differs from the weight `{key}`, which the spec ties it to")

    def _refuse(self, keys: Iterable[str], fault: str) -> None:
        self.refused.update(keys)
        self.faults.append(fault)

    def _arrows(self, layer: Layer, module: str, arrows: Sequence[Connection]) -> Array | None:
        """Fills the weights of the arrows that one module stands for, and gives its bias."""
        if len(arrows) == 1 and isinstance(arrows[0].style, Attention):
            return self._attention(layer, module, arrows[0])
        if any(c.source == c.target for c in arrows):
            return self._recurrent(layer, module, arrows)
        if "scale" in layer.cell.params and module == self._module(layer.name):
            keys = [*(c.weight or "" for c in arrows), layer.weight_key("bias")]
            self._refuse(keys, f"`{layer.name}` is a norm, so the arrow into it needs the `name=` of its own module")
            return None
        weight = self._needed((c.weight or "" for c in arrows), module, "weight")
        self.lacking.setdefault(layer.weight_key("bias"), self._spelled(module, "bias"))
        bias = self._take(module, "bias")
        source = self.graph.layers[arrows[0].source]
        if weight is None:
            return bias
        if bias is None and source.cell.encoding == "tokens" and weight.shape[:1] == source.sizes:  # an `Embedding`
            weight, bias = weight.T, np.zeros(weight.shape[1:]) if self._has_bias(layer) else None
        self._share_out(weight, arrows, self._spelled(module, "weight"))
        return bias

    def _share_out(self, weight: Array, arrows: Sequence[Connection], origin: str) -> None:
        """Several arrows are one module over their sources side by side, in the order in which they are written."""
        keys = [c.weight or "" for c in arrows]
        axis = int(not isinstance(arrows[0].style, Deconv))
        if len(arrows) > 1:
            kinds = {c.style if isinstance(c.style, Conv) else c.style.name for c in arrows}
            is_grouped = any(isinstance(c.style, Conv) and c.style.groups > 1 for c in arrows)
            if len(kinds) > 1 or is_grouped or not kinds.isdisjoint(("attention", "one_to_one")):
                self._refuse(keys, f"`{origin}` cannot be shared out among {listing(keys)}: give each a `name=`")
                return
            widths = [self._shape(c)[axis] for c in arrows]
            if weight.shape[axis : axis + 1] != (sum(widths),):
                self._refuse(keys, f"`{origin}` gives {weight.shape}, and {listing(keys)} have {sum(widths)} sources")
                return
        shares = np.split(weight, np.cumsum(widths)[:-1], axis) if len(arrows) > 1 else [weight]
        for c, key, share in zip(arrows, keys, shares, strict=True):
            self._assign(key, share.swapaxes(0, 1) if self._is_swapped(c) and share.ndim > 1 else share, origin)

    def _is_swapped(self, c: Connection) -> bool:
        return swaps_axes(c, self.graph.weights[c.weight or ""].connection or c)

    def _shape(self, c: Connection) -> tuple[int, ...]:
        shape = self.graph.weights[c.weight or ""].shape or ()
        return (*shape[1::-1], *shape[2:]) if self._is_swapped(c) else shape

    def _recurrent(self, layer: Layer, module: str, arrows: Sequence[Connection]) -> Array | None:
        ports = layer.cell.ports
        bias_key = layer.weight_key("bias")
        feeds = [c for c in arrows if c.source != c.target]
        loops = [c for c in arrows if c.source == c.target and (c.value, c.delay, c.ports) == ("out", 1, ports)]
        gates = next((order for order in GATES if set(order) == set(ports)), ports[:1])
        fields = {"weight_ih": feeds, "weight_hh": loops}
        weights = {field: self._needed((c.weight or "" for c in cs), module, field) for field, cs in fields.items()}
        biases = [self._needed([bias_key], module, field) for field in ("bias_ih", "bias_hh")]
        given = [values for values in (*weights.values(), *biases) if values is not None]
        fault = None
        lacks_loop_bias = "n" in gates and "loop_bias" not in layer.cell.params
        if len(gates) != len(ports) or len(loops) != 1 or not feeds or lacks_loop_bias:
            fault = f"`{layer.name}` is no `recurrent`, `lstm` or `gru` layer with an arrow in and one loop"
        elif module.endswith("_reverse") and not layer.backward:
            fault = f"`{layer.name}` takes the weights of a reverse direction, so it needs `backward=true`"
        elif any(values.shape[:1] != (len(gates) * layer.sizes[0],) for values in given):
            fault = f"the weights for `{layer.name}` do not all have {len(gates)} times {layer.sizes[0]} rows"
        if fault and given:
            self._refuse([key for key, weight in self.graph.weights.items() if weight.layer == layer.name], fault)
        if fault:
            return None

        def by_port(values: Array) -> Array:
            shares = dict(zip(gates, np.split(values, len(gates)), strict=True))
            return np.concatenate([shares[port] for port in ports])

        for field, weight in weights.items():
            if weight is not None:
                self._share_out(by_port(weight), fields[field], self._spelled(module, field))
        fed, looped = biases
        if "n" in gates:  # the reset gate acts on the candidate's second bias, so that one cannot be added in
            size = layer.sizes[0]
            key = layer.weight_key("loop_bias")
            self.lacking[key] = self._spelled(module, "bias_hh")
            if looped is not None:
                self._assign(key, looped[-size:], self._spelled(module, "bias_hh"))
                looped = np.concatenate([looped[:-size], np.zeros_like(looped[-size:])])
            elif not self._has_bias(layer) and key not in self.found:
                self.found[key] = np.zeros(size)
        if fed is not None and looped is None:
            self.lacking[bias_key] = self._spelled(module, "bias_hh")
        return None if fed is None or looped is None else by_port(fed) + by_port(looped)

    def _attention(self, layer: Layer, module: str, c: Connection) -> Array | None:
        """A key's bias moves all scores of a query alike, and a value's passes through the average unchanged."""
        keys = {name: f"{c.weight}:{name}" for name in ("query", "key", "value")}
        if "q_proj_weight" in self.keys.get(module, {}):
            for name, key in keys.items():
                self._put(key, module, f"{name[0]}_proj_weight")
        elif (packed := self._needed(keys.values(), module, "in_proj_weight")) is not None:
            for key, share in zip(keys.values(), np.array_split(np.atleast_1d(packed), 3), strict=True):
                self._assign(key, share, self._spelled(module, "in_proj_weight"))
        self._put(f"{c.weight}:out", module, "out_proj.weight")
        bias_key = layer.weight_key("bias")
        out = self.found.get(f"{c.weight}:out")
        query_key = f"{c.weight}:query_bias"
        self.lacking[query_key] = self._spelled(module, "in_proj_bias")
        bias = self._needed([bias_key], module, "out_proj.bias")
        if bias is None or out is None:
            return bias
        inner = self._take(module, "in_proj_bias")
        origin = self._spelled(module, "in_proj_bias")
        if inner is None or inner.shape != (3 * out.shape[1],) or bias.shape != out.shape[:1]:
            self._refuse([bias_key], f"`{origin}` is missing, or the biases of `{layer.name}` have the wrong size")
            return None
        query, _, value = np.split(inner, 3)
        if query_key in self.graph.weights:
            self._assign(query_key, query, origin)
        elif query.any():
            self._refuse([bias_key], f"`{origin}` gives the queries a bias: write `attention(..., query_bias=true)`")
        return np.asarray(bias + out @ value)

    def _has_bias(self, layer: Layer) -> bool:
        return layer.weight_key("bias") in self.graph.weights

    def _bias(self, layer: Layer, module: str, biases: Sequence[Array]) -> None:
        """A layer has one bias, so those of its modules add up."""
        if not biases:
            return
        if not self._has_bias(layer):
            self.faults.append(f"it has a bias for `{layer.name}`, which has none")
        elif len({bias.shape for bias in biases}) > 1:
            self._refuse([layer.weight_key("bias")], f"the biases for `{layer.name}` differ in size")
        else:
            self._assign(layer.weight_key("bias"), np.sum(biases, 0), self._spelled(module, "bias"))
