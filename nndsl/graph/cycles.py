"""Orders the signals within a step, and refuses the cycles that cannot run."""

from collections.abc import Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import NamedTuple

import networkx as nx

from nndsl.errors import Span, ZooError
from nndsl.graph.flow import side_sources
from nndsl.graph.ir import Cell, Connection, Layer, Signal
from nndsl.graph.terms import Apply, Read, ReadKind, walk

MOST_NAMED = 10


class Need(NamedTuple):
    """`target` is worked out from `source`: from its past if `delayed`, from all its steps or examples if `whole`.

    If `directed`, it reads earlier steps too, in the direction in which the target runs.
    """

    source: Signal
    target: Signal
    span: Span
    delayed: bool = False
    whole: bool = False
    directed: bool = False


def all_needs(layers: Mapping[str, Layer], connections: Sequence[Connection]) -> list[Need]:
    return [*_needs_within(layers), *(need for c in connections if not c.symmetric for need in _needs_across(c))]


def order_signals(layers: Mapping[str, Layer], connections: Sequence[Connection]) -> tuple[Signal, ...]:
    """Every signal after those that it needs in the same step."""
    needs = all_needs(layers, connections)
    now: dict[Signal, list[Signal]] = {
        Signal(layer.name, "value", name): [] for layer in layers.values() for name in layer.cell.values
    }
    for need in needs:
        now.setdefault(need.source, [])
        sources = now.setdefault(need.target, [])
        if not need.delayed:
            sources.append(need.source)
    try:
        order = tuple(TopologicalSorter(now).static_order())
    except CycleError as error:
        raise _undelayed(error.args[1], needs) from None
    _check_recurrences(needs, layers)
    return order


def _needs_within(layers: Mapping[str, Layer]) -> Iterator[Need]:
    cells = {id(layer.cell): layer.cell for layer in layers.values()}
    reads = {identity: list(_reads(cell)) for identity, cell in cells.items()}
    for name, layer in layers.items():
        for port in layer.cell.ports:
            yield Need(Signal(name, "feed", port), Signal(name, "port", port), layer.span)
            yield Need(Signal(name, "loop", port), Signal(name, "port", port), layer.span)
        for value, read, averaged in reads[id(layer.cell)]:
            source, target = Signal(name, read.kind, read.name), Signal(name, "value", value)
            yield Need(source, target, layer.span, read.delay > 0, averaged)


def _reads(cell: Cell) -> Iterator[tuple[str, Read, bool]]:
    """Each value, a signal that it reads, and whether it does so through `batch_mean`."""
    for value, term in cell.values.items():
        parts = list(walk([term]))
        averaged = set(walk(part for part in parts if isinstance(part, Apply) and part.function == "batch_mean"))
        for part in parts:
            if isinstance(part, Read) and part.kind not in ("param", "context"):
                yield value, part, part in averaged


def _needs_across(c: Connection) -> Iterator[Need]:
    kind: ReadKind = "loop" if c.source == c.target else "feed"
    for port in c.ports:
        target = Signal(c.target, kind, port)
        whole, directed = c.style.needs_whole_sequence, c.style.over_time
        yield Need(Signal(c.source, "value", c.value), target, c.span, bool(c.delay), whole, directed)
        for source in side_sources(c):
            yield Need(Signal(source, "value", "out"), target, c.span)


def _undelayed(cycle: list[Signal], needs: list[Need]) -> ZooError:
    """Points at the arrow of the cycle that is written last, which is the likeliest to be meant as the way back."""
    links = set(pairwise(cycle))
    arrows = [n for n in needs if (n.source, n.target) in links and n.target.kind in ("feed", "loop") and not n.delayed]
    closing = max(arrows, key=lambda arrow: arrow.span.start)
    start = cycle.index(closing.target)
    signals = [*cycle[start:], *cycle[:start]]
    names = list(dict.fromkeys(signal.layer for signal in signals))
    if len(names) == 1 and closing.source.name != "out":
        names = list(dict.fromkeys(f"{signal.layer}.{signal.name}" for signal in signals))
    shown = names if len(names) <= MOST_NAMED else [*names[: MOST_NAMED - 1], "...", names[-1]]
    message = f"this cycle has no delay: {' -> '.join([*shown, names[0]])}"
    return ZooError(message, closing.span, "make one of its arrows `-[delayed]->`")


def _check_recurrences(needs: list[Need], layers: Mapping[str, Layer]) -> None:
    at_risk = any(need.whole for need in needs) or any(layer.backward for layer in layers.values())
    if not (at_risk and any(need.delayed for need in needs)):
        return
    flow = nx.DiGraph((need.source, need.target) for need in needs)
    cycle_of = {signal: n for n, group in enumerate(nx.strongly_connected_components(flow)) for signal in group}
    first_delayed: dict[int, Layer] = {}
    for need in needs:
        if cycle_of[need.source] != cycle_of[need.target]:
            continue
        if need.whole:
            message = "this needs the whole sequence or batch, so it cannot be part of a recurrent cycle"
            hint = "move `last`, `average`, `batch_mean` or an attention that is not causal before or after the cycle"
            raise ZooError(message, need.span, hint)
        layer = layers[need.target.layer]
        first = first_delayed.setdefault(cycle_of[need.target], layer) if need.delayed or need.directed else layer
        if first.backward != layer.backward:
            backward, forward = (layer, first) if layer.backward else (first, layer)
            message = f"`{backward.name}` runs backward and `{forward.name}` forward, in one cycle"
            raise ZooError(message, backward.span, "give all the layers of a cycle the same `backward=`")
