"""Maps a weight as users see it to the program's variables that hold it: one matrix for each port that it reaches."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from nndsl.errors import located
from nndsl.graph.ir import Connection, Graph, Weight
from nndsl.graph.styles import Attention, OneToOne, Style
from nndsl.graph.weights import swaps_axes
from nndsl.lower.axes import Sizes
from nndsl.lower.mean_field import directed_graph
from nndsl.lower.patterns import Ellpack, SparsePattern
from nndsl.lower.styles import PortWeight, pack_weight
from nndsl.tensor.builder import Builder
from nndsl.tensor.leaves import TiedVariable, Variable
from nndsl.tensor.program import Array, Tensor, Type, matrix


def variable_name(key: str, part: str) -> str:
    return f"{key}#{part}"


@dataclass(frozen=True, eq=False)
class WeightLayout:
    """A graph, and how its weights are stored. Every program is lowered from one.

    A weight's *entries* are its public array, which may be flattened, or for a sparse one the values at its `patterns`.
    """

    graph: Graph
    patterns: Mapping[str, SparsePattern]
    memo: dict[Hashable, Any] = field(default_factory=dict)  # programs and checks, for all models with this layout

    @cached_property
    def variables(self) -> dict[str, Type]:
        types: dict[str, Type] = {}
        for key, weight in self.graph.weights.items():
            if key in self.patterns:
                ellpack = self.ellpack(weight.connection)
                shapes = [(ellpack.depth, units) for units in ellpack.ports]
            else:
                shapes = [blank.shape for blank in self.split(key, np.zeros(self.entry_count(key), bool)).values()]
            types |= {variable_name(key, part): matrix(*x) for part, x in zip(weight.parts, shapes, strict=True)}
        return types

    @cached_property
    def directed(self) -> Graph:
        return directed_graph(self.graph)

    def entry_count(self, key: str) -> int:
        return self.patterns[key].count if key in self.patterns else math.prod(self.graph.weights[key].shape or ())

    def ellpack(self, user: Connection | None) -> Ellpack:
        """How a `random` connection reads its weight."""
        assert user and user.weight
        owner = self.graph.weights[user.weight].connection or user
        ports = tuple(math.prod(self._sizes(user.target, port)) for port in user.ports)
        with located(user.span):
            return self.patterns[user.weight].ellpack(ports, swaps_axes(user, owner), user.weight)

    def distinct_delays(self, connection: Connection) -> tuple[int, ...]:
        """Of an arrow with a delay for each pair, in order. It reads its source at each of them, side by side."""
        return self.patterns[connection.weight or ""].distinct_delays

    def split(self, key: str, entries: Array) -> dict[str, Array]:
        """A weight's entries as the values of its variables, by name."""
        weight = self.graph.weights[key]
        matrices = self._packed(weight, weight.connection, entries)
        return {variable_name(key, part): values for part, values in zip(weight.parts, matrices, strict=True)}

    def join(self, key: str, read: Callable[[str], Array]) -> Array:
        """The inverse of `split`: the entries, from the variables that `read` gives."""
        parts = [read(variable_name(key, part)) for part in self.graph.weights[key].parts]
        if key in self.patterns:
            return self.ellpack(self.graph.weights[key].connection).unpacked(parts)
        entries = np.zeros(1 + self.entry_count(key), parts[0].dtype)
        views = self.split(key, entries[1:]).values()
        if all(np.may_share_memory(view, entries) for view in views):  # then it needs no table of places
            for view, values in zip(views, parts, strict=True):
                view[:] = values
        else:
            for numbers, values in zip(self.split(key, self._numbered(key)).values(), parts, strict=True):
                entries[numbers] = values
        return entries[1:]

    def variable(self, build: Builder, key: str, part: str) -> Tensor:
        name = variable_name(key, part)
        return build.apply((TiedVariable if key in self._transposed else Variable)(name, self.variables[name]))

    @cached_property
    def _transposed(self) -> set[str | None]:
        return {each.weight for each in self.graph.connections if each.transposed and not each.symmetric}

    def matrices(self, build: Builder, connection: Connection) -> list[PortWeight]:
        """The weight as this connection needs it. A tied connection gathers it from its owner's variables."""
        if connection.weight is None:
            return []
        if isinstance(connection.style, Attention):
            projections = (self.graph.weights[f"{connection.weight}:{name}"] for name in connection.style.weight_names)
            return [PortWeight(self.variable(build, each.key, part)) for each in projections for part in each.parts]
        weight = self.graph.weights[connection.weight]
        stored = [self.variable(build, weight.key, part) for part in weight.parts]
        patterns = self.ellpack(connection).indexes if weight.key in self.patterns else [None] * len(connection.ports)
        if connection is weight.connection:
            return list(map(PortWeight, stored, patterns))
        if weight.key not in self.patterns and (whole := self._whole_variables(build, weight, connection)):
            return whole
        numbers = self._numbered(weight.key)
        places = {}  # for each of the owner's variables, the offset of each entry in it, or -1
        for variable, held in zip(stored, self.split(weight.key, numbers).values(), strict=True):
            places[variable] = np.full(1 + len(numbers), -1)
            places[variable][held.ravel()] = np.arange(held.size)
            places[variable][0] = -1
        wanted = zip(self._packed(weight, connection, numbers), patterns, strict=True)
        return [PortWeight(_gather(build, places, needed), pattern) for needed, pattern in wanted]

    def _whole_variables(self, build: Builder, weight: Weight, user: Connection) -> list[PortWeight]:
        """If each port of a tied connection reads a variable as it is, or transposed. Strides tell, with no table."""
        blank = np.zeros(self.entry_count(weight.key), bool)
        known: dict[Hashable, Tensor] = {}
        for part, held in zip(weight.parts, self.split(weight.key, blank).values(), strict=True):
            variable = self.variable(build, weight.key, part)
            known |= {_region(held.T, blank): build.transpose(variable), _region(held, blank): variable}
        wanted = [_region(needed, blank) for needed in self._packed(weight, user, blank)]
        return [PortWeight(known[x]) for x in wanted] if all(x and x in known for x in wanted) else []

    def _sizes(self, layer: str, name: str) -> Sizes:
        """Those of a port or a value. No weight depends on a `?`, so any size will do for one."""
        return tuple(size or 1 for size in self.graph.layers[layer].shape_of(name) or ())

    def _numbered(self, key: str) -> Array:
        """The entries numbered from 1, since 0 stands for padding."""
        return np.arange(1, 1 + self.entry_count(key))

    def _packed(self, weight: Weight, user: Connection | None, entries: Array) -> list[Array]:
        """The entries as the connection `user` reads them. A layer's own weight is laid out as a `one_to_one` is."""
        if user is None or weight.connection is None:
            ports = [(entries.size,) if weight.synapse else self._sizes(weight.layer, name) for name in weight.parts]
            return _by_port(OneToOne(), entries.ravel(), (), ports)
        if weight.key in self.patterns:
            return self.ellpack(user).packed(entries)
        source = self._sizes(user.source, user.value)
        ports = [self._sizes(user.target, port) for port in user.ports]
        public = entries.reshape(weight.shape or ())
        public = public.swapaxes(0, 1) if swaps_axes(user, weight.connection) else public
        if isinstance(user.style, Attention):  # only the last of its projections has a part for each port
            ports = ports[: len(weight.parts)]
        with located(user.span):
            return _by_port(user.style, public, source, ports)


def _region(view: Array, whole: Array) -> Hashable:
    """What identifies a view of `whole`; None for a copy."""
    return (view.ctypes.data, view.shape, view.strides) if np.may_share_memory(view, whole) else None


def port_lengths(length: int, channels: Sequence[int]) -> list[int]:
    """How ports with so many channels share the length of a weight's `port_axis`."""
    return [length * own // sum(channels) for own in channels]


def _by_port(style: Style, weight: Array, source: Sizes, ports: Sequence[Sizes]) -> list[Array]:
    ends = np.cumsum(port_lengths(weight.shape[style.port_axis], [port[0] for port in ports]))
    blocks = zip(np.split(weight, ends[:-1], style.port_axis), ports, strict=True)
    return [pack_weight(style, block, source, port) for block, port in blocks]


def _gather(build: Builder, places: Mapping[Tensor, Array], entries: Array) -> Tensor:
    sources = [(variable, place[entries]) for variable, place in places.items()]
    needed = [(variable, index) for variable, index in sources if index.max() >= 0] or sources[:1]
    return build.total(build.take(variable, index) for variable, index in needed)
