"""The backbone of a trained network: all that leads to its features. Finds it, and writes its spec with a new head.

The spec's own text is edited, so that the result reads as the original does and its weights keep their keys.
"""

import math
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count, groupby

from nndsl.errors import Source, ZooError, counted, listing
from nndsl.graph.ir import Graph, Layer, downstream, flow_graph
from nndsl.graph.modules import link_bundle
from nndsl.graph.spec import Spec
from nndsl.lower.programs import needed_for
from nndsl.syntax import tree

FEATURES = "features"
TRAIN_OPTIONS = "optimizer=adam(0.001), epochs=5, batch=16, schedule=linear, warmup=0.5"
"""For steps that go through the whole network. A few epochs with a warm-up and a linear decay are BERT's recipe."""


@dataclass(frozen=True)
class Backbone:
    spec: Spec

    @cached_property
    def end(self) -> Layer:
        """The layer called `features`, if that is flat; or else what the last weighted arrow reads."""
        graph = self.spec.graph
        hint = f"call the layer that a new head should read `{FEATURES}`"
        if graph.groups or len(graph.outputs) != 1:
            raise ZooError(f"`{graph.name}` has no one head to replace: it needs one output, and no `<->` arrow")
        layer = graph.layers.get(FEATURES)
        if layer is None or len(layer.shape or ()) != 1 or layer.is_output:
            layer = graph.outputs[0]
            while len(arrows := graph.arriving(layer.name)) == 1 and not arrows[0].delay:
                layer = graph.layers[arrows[0].source]
                if arrows[0].weight:
                    break
            else:
                raise ZooError(f"cannot tell where the head of `{graph.name}` begins", layer.span, hint)
        if graph.layer_for(_outermost(layer.name)) is not layer or None in (layer.shape or [None]):
            raise ZooError(f"a new head cannot read `{layer.name}`, which is inside a block or has no fixed size")
        return layer

    @cached_property
    def names(self) -> set[str]:
        """Its layers and blocks, in the outermost network."""
        return set(map(_outermost, needed_for(self.spec.graph, [self.end.name], ())))

    @property
    def head(self) -> str:
        return self._unused("head")

    @property
    def features(self) -> str:
        """The layer that the head reads. Features with steps, as a language model's, count by the last of them."""
        return self._unused("summary") if self.end.per_step else self.end.name

    @property
    def width(self) -> int:
        return math.prod(self.end.sizes)

    def _unused(self, name: str) -> str:
        return next(x for number in count(1) if (x := f"{name}{number}" if number > 1 else name) not in self.names)

    def with_head(self, activation: str, units: int | None = None) -> Spec:
        """With no number of `units`, the head waits for its size."""
        spec = self.spec
        network = spec.network_node
        summary = f" -[last]-> {self.features}: pool" if self.end.per_step else ""
        size = f"[{units}]" if units else ""
        statements = [
            *(text for x in network.statements if isinstance(x, tree.Chain) for text in _pieces(x, self.names)),
            f"{_outermost(self.end.name)}{summary} -> {self.head}: output{size}({activation})\n",
            f"train backprop({TRAIN_OPTIONS}, on=[{self.head}])",
        ]
        body = "".join(f"  {statement}\n" for statement in statements)
        parameters = _used(network.parameters, body)
        listed = f"({', '.join(x.span.text for x in parameters)})" if parameters else ""
        span = network.span
        text = f"network {network.name.span.text}{listed} {{\n{body}}}"
        edited = Source(span.source.name, span.source.text[: span.start] + text + span.source.text[span.end :])
        bundle = replace(spec.bundle, sources=[edited if x is span.source else x for x in spec.bundle.sources])
        params = {name: spec.params[name] for x in parameters if (name := x.name.text) in spec.params}
        shapes = {name: shape for name, shape in spec.shapes.items() if name in self.names}
        return Spec(bundle, link_bundle(bundle), spec.network, params, shapes, spec.trends)


def _outermost(name: str) -> str:
    return name.partition(".")[0]


def _pieces(chain: tree.Chain, kept: Collection[str]) -> Iterator[str]:
    """The text of each stretch of a chain that lies among the `kept` layers."""

    def is_kept(end: tree.Layer | tree.Path) -> bool:
        return (end.name if isinstance(end, tree.Layer) else end.names[0]).text in kept

    for stays, stretch in groupby(chain.ends, is_kept):
        first, *others = ends = list(stretch)
        if stays and (others or isinstance(first, tree.Layer)):
            yield replace(first.span, end=ends[-1].span.end).text


def _used(parameters: tuple[tree.Parameter, ...], body: str) -> list[tree.Parameter]:
    """Without those that only the old head had. A default may use the parameters before it."""
    used: list[tree.Parameter] = []
    for parameter in reversed(parameters):
        if re.search(rf"(?<!\w){re.escape(parameter.name.span.text)}(?!\w)", body):
            used.insert(0, parameter)
            body += f" {parameter.span.text}"
    return used


def last_blocks(graph: Graph, head: str, depth: int | None) -> list[str]:
    """The layers from the start of the last so many blocks on, or with None all, that fine-tuning trains.

    A block is an inner network, or each copy of one. Where there is none, each layer that a weight reaches counts.
    Batch norms are left out, so they keep the statistics that the head was trained with, whatever the batch.
    """
    names = list(dict.fromkeys(signal.layer for signal in graph.order))
    weighted = {c.target for c in graph.connections if c.weight} - {head}
    blocks: dict[str, set[str]] = {}
    for name in names:
        if (block := graph.blocks.get(_outermost(name))) is not None:
            blocks.setdefault(".".join(name.split(".")[: 2 if block.count else 1]), set()).add(name)
    blocks = blocks or {name: {name} for name in names if name in weighted}
    if depth is not None:
        if depth > len(blocks):
            message = f"`{graph.name}` has {counted(len(blocks), 'block')} before its head, not {depth:,}"
            raise ZooError(message, hint=f"they are {listing(blocks)}; `all` trains the whole network")
        starts = {head}.union(*list(blocks.values())[len(blocks) - depth :])
        names = list(filter(downstream(flow_graph(graph.connections), starts).__contains__, names))
    return [name for name in names if not graph.layers[name].cell.running]
