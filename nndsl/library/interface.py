"""What a library's `run` takes and gives, and the tensor program behind it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from nndsl.backends.common import LARGEST_INDEX
from nndsl.data.prediction import pools_time
from nndsl.data.tables.schema import Schema
from nndsl.errors import ZooError, listing, unknown
from nndsl.graph.ir import Graph, Layer
from nndsl.graph.styles import show_shape
from nndsl.graph.validation import check_causal
from nndsl.lower import programs, streaming
from nndsl.lower.axes import lengths_name
from nndsl.lower.forward import Mode
from nndsl.lower.randomness import with_row_offset
from nndsl.lower.variables import WeightLayout
from nndsl.runtime.engine import Engine
from nndsl.runtime.fetches import Fetches, fetches_for, fetches_for_stream
from nndsl.runtime.inputs.batch import Clock, check_longest, check_steps
from nndsl.runtime.inputs.codings import recoding
from nndsl.runtime.inputs.edges import Edges, TensorSpec
from nndsl.runtime.inputs.preparation import Scaling
from nndsl.runtime.settling import check_needs_no_settling
from nndsl.runtime.state import ModelState
from nndsl.tensor.leaves import Extent
from nndsl.tensor.program import Array, Program

Kind = Literal["rows", "stream", "sequence"]
"""What `count` counts: rows; the next steps of one stream; or all steps of one sequence."""


class Binding(NamedTuple):
    """How one row or step of a C argument maps onto an input or an output of the program."""

    array: str  # the program's name for it
    outer: Array  # the index of each value in the caller's array
    inner: Array  # and in the program's
    scaling: Scaling | None  # with an entry for each of those values
    layer: Layer
    is_repeated: bool = False  # the caller gives it once, and the program takes it at each step


@dataclass(frozen=True, eq=False)
class Argument:
    """An array of the caller's. It has as many items of this `shape` as the count with that number says, or one."""

    name: str
    is_input: bool
    dtype: str
    shape: tuple[int, ...]
    counted_by: int | None
    bindings: Sequence[Binding]
    labels: Mapping[str, Sequence[str]]  # its "classes", "columns" or "tokens"

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def item_bytes(self) -> int:
        return self.size * np.dtype(self.dtype).itemsize


@dataclass
class Interface:
    """The signature of `run`, and the program that it calls."""

    graph: Graph
    kind: Kind
    program: Program
    clocks: Sequence[Clock]  # those whose steps the caller counts
    steps: int | None  # what sequences are padded to, or the most that a stream may run
    lengths: dict[str, Clock] = field(default_factory=dict)  # the program's input for the length of each clock
    arguments: list[Argument] = field(default_factory=list)


def interface_of(
    model: ModelState, shapes: Mapping[str, tuple[int, ...]], read: str | Sequence[str] | None, steps: int | None
) -> Interface:
    layout = _sized(model.engine, shapes)
    graph = layout.graph
    clocks = [clock for clock in graph.clocks if clock not in graph.fixed_clocks]
    inputs = [layer.name for layer in graph.inputs]
    fetches = fetches_for(graph, inputs, read)
    reason = _why_no_stream(graph, model.edges) if clocks else None
    kind: Kind = "sequence" if reason else "stream" if clocks else "rows"
    results = {name: graph.layers[name] for name, _ in fetches.values}
    if clocks and pools_time(graph, results) and (window := Schema.of(model.preparation).window):
        kind, steps = "sequence", steps or window  # it has learned to answer from one window, as `nndsl run` asks it
    limited = [layer for layer in graph.inputs if layer.longest and layer.per_step]
    steps = steps or min((layer.longest or 0 for layer in limited), default=None)
    if steps is not None:
        check_steps(steps)
        for layer in limited:
            check_longest(layer, steps)
    if reason and steps is None:
        hint = "give the length of the longest: `--steps N`, or `steps=` in Python"
        raise ZooError(f"{reason.message}, and a library must take whole sequences", reason.span, hint)
    if kind == "rows" and steps is not None:
        raise ZooError(
            "this network takes rows, and no sequence whose steps could be limited", hint="leave out `steps`"
        )
    fetches = fetches_for_stream(graph, read) if kind == "stream" else fetches
    if fetches.key_clocks:
        raise ZooError(f"{listing(fetches.key_clocks)} grows with the sequence, so a library cannot give it")
    check_needs_no_settling(graph, layout.directed, [layer for layer, _ in fetches.values])
    if kind == "stream":
        program = streaming.stream(layout, Mode(streaming=True), fetches.values).step
        found = Interface(graph, kind, program, clocks, steps)
    else:
        is_ragged = bool(clocks) or len(graph.clocks) > 1
        program = with_row_offset(programs.inference(layout, Mode(ragged=is_ragged), fetches.values))
        found = Interface(graph, kind, program, clocks, max([steps or 1, *graph.fixed_steps.values()]))
        found.lengths = {lengths_name(graph, clock): clock for clock in graph.clocks}
    if kind == "rows":
        _check_rows_are_apart(found.program)
    found.arguments = list(_Arguments(model, found).of(fetches, use_edges=read is None))
    return found


def _sized(engine: Engine, shapes: Mapping[str, tuple[int, ...]]) -> WeightLayout:
    waiting = {layer.name: layer for layer in engine.graph.inputs if None in (layer.shape or ())}
    for name, shape in shapes.items():
        if name not in waiting:
            raise unknown("layer with an open size,", name, waiting, if_none="this network has all its sizes")
        own = waiting.pop(name).shape or ()
        if len(own) != len(shape) or any(size not in (None, given) for size, given in zip(own, shape, strict=True)):
            raise ZooError(f"`{name}` has the shape {show_shape(own)}, which {show_shape(shape)} does not fit")
    if waiting:
        hint = f"give it: `--shape {next(iter(waiting))}=SIZES`, or `shapes=` in Python"
        raise ZooError(f"a library needs the whole shape of {listing(waiting)}", hint=hint)
    return engine.sized(shapes)


def _why_no_stream(graph: Graph, edges: Edges | None) -> ZooError | None:
    try:
        check_causal(graph)
    except ZooError as error:
        return error
    if known := [layer for layer in graph.layers.values() if layer.name in graph.context]:
        return ZooError(f"`{known[0].name}` is not on the output's clock", known[0].span)
    for edge in (*edges.inputs, *edges.outputs) if edges else ():
        if _is_once(edge, graph):
            return ZooError(f"`{edge.name}` has one value for each sequence")
    return None


def _is_once(edge: TensorSpec, graph: Graph) -> bool:
    """Whether it has no time although its layers have, as the initial state of an ONNX `LSTM` does."""
    return not edge.has_time and any(graph.layers[name].per_step for name in edge.layers)


def _check_rows_are_apart(program: Program) -> None:
    for tensor in program.tensors:
        if tensor.primitive == Extent("batch") or any(x.type.batch > tensor.type.batch for x in tensor.operands):
            message = "`batch_mean` makes each row depend on the others, and a library runs a few rows at a time"
            raise ZooError(message, hint="outside training, use a `running` value")


class _Arguments:
    """One for each input and each result. An imported model has its original's instead, less their batch and time."""

    def __init__(self, model: ModelState, interface: Interface) -> None:
        self._model = model
        self._interface = interface
        self._graph = interface.graph
        self._schema = Schema.of(model.preparation)

    def of(self, fetches: Fetches, use_edges: bool) -> Iterator[Argument]:
        edges = self._model.edges
        if edges:
            yield from (self._of_edge(edge, True) for edge in edges.inputs if edge.layers)
        else:
            yield from (self._of_layer(layer.name, layer, None) for layer in self._graph.inputs)
        if edges and use_edges:
            yield from (self._of_edge(edge, False) for edge in edges.outputs)
        else:
            for name, (layer, value) in zip(fetches.names, fetches.values, strict=True):
                yield self._of_layer(name, self._graph.layers[layer], value)

    def _of_layer(self, name: str, layer: Layer, value: str | None) -> Argument:
        """The output for this `value` of the layer. If `value` is None, the input that feeds the layer."""
        is_integer = value is None and layer.cell.encoding != "numbers"
        shape = () if is_integer else layer.sizes
        shape = self._interface.program.outputs[f"{layer.name}.{value}"].shape if value else shape
        clock = layer.clock_of(value or "out")
        count = None if self._interface.kind == "sequence" else 0
        if layer.per_step and clock in self._graph.fixed_clocks:
            shape = self._graph.fixed_steps[clock], *shape
        elif layer.per_step:
            count = self._interface.clocks.index(clock)
        if math.prod(shape) > LARGEST_INDEX:
            raise ZooError(f"`{name}` is too large for a library, whose indexes have 32 bits")
        scaling = None if is_integer or value not in (None, "out") else self._scaling_of(layer, shape)
        dtype = "int32" if is_integer else "float64" if scaling and scaling.needs_float64 else "float32"
        places = np.arange(math.prod(shape))
        binding = Binding(f"{layer.name}.{value}" if value else layer.name, places, places, scaling, layer)
        labels = self._labels(layer, is_input=value is None) if value in (None, "out") else {}
        return Argument(name, value is None, dtype, shape, count, [binding], labels)

    def _of_edge(self, edge: TensorSpec, is_input: bool) -> Argument:
        parts = [self._of_layer(name, self._graph.layers[name], None if is_input else "out") for name in edge.layers]
        is_unrolled = edge.clock_in(self._graph) in self._graph.fixed_clocks
        if 0 in edge.rest or is_unrolled or len({(part.counted_by, part.dtype) for part in parts}) > 1:
            message = f"`{edge.name}` has a free size, a step for each position, or parts of different kinds"
            raise ZooError(message, hint="export `model.inner`")
        rest = edge.axes[edge.has_batch + edge.has_time :]
        sizes = [size or 1 if axis in rest else 1 for axis, size in enumerate(edge.shape)]
        order = np.arange(math.prod(sizes)).reshape(sizes).transpose(edge.axes).ravel()
        starts = np.cumsum([0, *(part.size for part in parts)])
        if is_input:
            outer, units = order if edge.picks is None else order[edge.picks], np.arange(starts[-1])
        else:
            outer, units = order, np.arange(starts[-1]) if edge.picks is None else edge.picks
        is_once = _is_once(edge, self._graph)
        bindings = []
        for part, start in zip(parts, starts, strict=False):
            own = (start <= units) & (units < start + part.size)
            binding = part.bindings[0]._replace(outer=outer[own], inner=units[own] - start)
            scaling = binding.scaling and _picked(binding.scaling, part.size, binding.inner)
            if edge.pixels:
                centre, spread = (np.broadcast_to(x, sizes).ravel()[binding.outer] for x in edge.pixel_scaling)
                if scaling:  # the layer's own follows that of the pixels
                    centre, spread = centre + scaling.centre * spread, spread * scaling.spread
                scaling = Scaling(centre, spread)
            bindings.append(binding._replace(scaling=scaling, is_repeated=is_once and is_input))
        shape = tuple(sizes[axis] for axis in sorted(rest))
        labels = parts[0].labels if edge.keeps_order else {}
        dtype = "uint8" if edge.pixels else parts[0].dtype
        return Argument(edge.name, is_input, dtype, shape, None if is_once else parts[0].counted_by, bindings, labels)

    def _scaling_of(self, layer: Layer, shape: tuple[int, ...]) -> Scaling | None:
        """Patterns for units of two levels come in the coding that training saw."""
        scaling = self._model.preparation.scaling.get(layer.name)
        if not scaling and self._graph.group_of(layer.name):
            scaling = recoding(layer, self._model.engine.codings.get(layer.name))
        return scaling and _picked(scaling, shape, slice(None))

    def _labels(self, layer: Layer, is_input: bool) -> dict[str, Sequence[str]]:
        preparation = self._model.preparation
        source = layer if is_input or not layer.target else self._graph.layers[layer.target.layer]
        if source.cell.encoding == "tokens":
            tokens = preparation.vocabulary_of(source.name) or self._schema.states(source.name)
            return {"tokens" if is_input else "classes": list(tokens)} if tokens else {}
        if not is_input and (classes := preparation.classes.get(layer.name)):
            return {"classes": classes}
        columns = self._schema.titles(self._graph, layer)
        return {"columns": columns} if len(columns) == math.prod(layer.sizes) else {}


def _picked(scaling: Scaling, shape: int | tuple[int, ...], places: Array | slice) -> Scaling:
    return Scaling(*(np.broadcast_to(x, shape).ravel()[places] for x in (scaling.centre, scaling.spread)))
