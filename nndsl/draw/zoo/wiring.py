"""Turns links into edges between placed units."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from nndsl.draw.figure import Edge, Point
from nndsl.draw.zoo.outline import Link
from nndsl.draw.zoo.pairs import Pair, joined
from nndsl.draw.zoo.placing import Centres, Strip
from nndsl.draw.zoo.plan import Plan
from nndsl.draw.zoo.routes import STRAND, Skyline, bow, climb, is_clear
from nndsl.graph.ir import Graph


@dataclass(frozen=True)
class Scene:
    graph: Graph
    centres: Centres

    def pairs(self, link: Link, is_free: Callable[[Point, Point], bool] = lambda *_: True) -> list[Pair]:
        """Within one layer, a unit is not joined to itself, and two units are joined once."""
        sources, targets = self.centres[link.source], self.centres[link.target]
        free = [
            (i, j)
            for (i, source), (j, target) in product(enumerate(sources), enumerate(targets))
            if (i < j or not link.is_inner) and is_free(source, target)
        ]
        layers = self.graph.layers[link.connection.source], self.graph.layers[link.target]
        return joined(link.style, layers, (len(sources), len(targets)), free, link.connection.key)

    def straight(self, link: Link, obstacles: Sequence[Point] = ()) -> Iterator[Edge]:
        """Leaves out the edges that would pass through one of the `obstacles`."""
        for i, j in self.pairs(link, lambda source, target: is_clear(source, target, obstacles)):
            yield Edge((self.centres[link.source][i], self.centres[link.target][j]), link.stroke)

    def bows(self, link: Link) -> Iterator[Edge]:
        units = self.centres[link.source]
        return (Edge(bow(units[i], units[j]), link.stroke) for i, j in self.pairs(link))

    def arcs(self, link: Link, plan: Plan, strips: Sequence[Strip], skyline: Skyline) -> Iterator[Edge]:
        """One arc from top to top or, in a small network, every edge, with a lane for each source unit."""
        sources, targets = self.centres[link.source], self.centres[link.target]
        if plan.is_small:
            pairs = self.pairs(link)
        else:
            sources, pairs = [min(sources, key=lambda point: (point.y, -point.x))], [(0, 0)]
        start, end = plan.ends(link)
        turns_back = start >= end
        top = skyline.claim(min(start, end), max(start, end), (len(sources) - 1) * STRAND, ends_too=turns_back)
        # Going straight up would cross a loop, or lay a dashed arc along a solid one.
        sideways = [link.stroke.delayed or name in plan.outline.loops for name in (link.source, link.target)]
        for i, j in pairs:
            lane = top + STRAND * (len(sources) - 1 - i if turns_back else i)
            up = climb(sources[i], strips[start], 1, i, lane, sideways[0])
            down = climb(targets[j], strips[end], -1, i, lane, sideways[1])
            yield Edge((*up, *reversed(down)), link.stroke)
