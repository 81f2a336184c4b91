"""The display list that a view hands to a writer: placed shapes, and for DOT the same picture as a bare graph."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import cos, dist, sin
from typing import Literal, NamedTuple

from nndsl.draw.geometry import Box, Point, around, square
from nndsl.draw.text import Label, typeset

RADIUS = 25  # of a unit
LOOP_RADIUS = RADIUS / 2
PITCH = 80  # from the centre of one unit to the next
CLEARANCE = RADIUS + 4  # how near an edge may come to the centre of a unit that it does not join
MARGIN = 24
ARROW_LENGTH = 10
BEAD_RADIUS = 4
TITLE_SIZE = 22
TITLE_GAP = 16
NARROWEST_TITLE = 420  # a title is wrapped to its figure's width, but to no less than this


class Stroke(NamedTuple):
    """Dashed if `delayed`, faint if `fixed`. A `weight`, from -1 to 1, decides both colour and width.

    A plastic one names its `synapse`. It has a colour of its own, and a bead near its end, as an axon has a bouton.
    """

    delayed: bool = False
    fixed: bool = False
    width: float = 2
    weight: float | None = None
    synapse: str = ""


class Unit(NamedTuple):
    """A disc of the zoo view. Its loop stands at the top, or `loop_angle` radians clockwise from there."""

    layer: str
    centre: Point
    colour: str
    mark: str | None
    loop: Stroke | None = None
    loop_angle: float = 0
    cell: str = ""

    @property
    def loop_centre(self) -> Point:
        return self.centre.moved(RADIUS * sin(self.loop_angle), -RADIUS * cos(self.loop_angle))

    @property
    def loop_top(self) -> Point:
        return self.centre.stepped(self.loop_centre, RADIUS + LOOP_RADIUS)

    @property
    def box(self) -> Box:
        disc = square(self.centre, RADIUS)
        return around([disc, square(self.loop_centre, LOOP_RADIUS)]) if self.loop else disc


class Polyline(NamedTuple):
    """An edge through the points. Each corner is rounded off, from at most `rounding` before it.

    An `arrow` has its tip on the last point, and a `back_arrow` on the first. An `opaque` line hides what lies under
    the gaps of its dashes, or several on one route would add up to a solid line.
    """

    points: tuple[Point, ...]
    stroke: Stroke = Stroke()
    arrow: bool = False
    back_arrow: bool = False
    rounding: float = PITCH
    opaque: bool = False

    def heads(self) -> Iterator[tuple[Point, Point, Point]]:
        """The triangle of each arrowhead, which grows with the line's weight."""
        for wanted, (tip, before) in ((self.back_arrow, self.points[:2]), (self.arrow, self.points[:-3:-1])):
            if wanted:
                base = tip.stepped(before, ARROW_LENGTH * (1 + 0.7 * abs(self.stroke.weight or 0)))
                barb = Point(0.45 * (tip.y - base.y), 0.45 * (base.x - tip.x))
                yield tip, base.moved(*barb), base.moved(-barb.x, -barb.y)

    def bends(self) -> Iterator[tuple[Point, Point, Point]]:
        """The start, control point and end of the quadratic curve at each corner. Straight lines join them."""
        legs = list(pairwise(self.points))
        shares = [  # an inner leg has a curve at each end, so each may take half of it
            min(1 if number in (0, len(legs) - 1) else 0.5, self.rounding / max(dist(*leg), 1))
            for number, leg in enumerate(legs)
        ]
        for ((before, corner), (_, after)), (back, on) in zip(pairwise(legs), pairwise(shares), strict=True):
            yield corner.towards(before, back), corner, corner.towards(after, on)

    def bead(self) -> Point:
        """On the line, just short of its arrowhead; or with none, of the rim of the unit in whose centre it ends."""
        reach: float = (ARROW_LENGTH if self.arrow else RADIUS) + BEAD_RADIUS + 1
        shares = [step / RADIUS for step in range(RADIUS + 1)]
        curves = (a.towards(b, t).towards(b.towards(c, t), t) for a, b, c in self.bends() for t in shares)
        for near, far in pairwise([self.points[0], *curves, self.points[-1]][::-1]):
            if dist(near, far) >= reach:
                return near.stepped(far, reach)
            reach -= dist(near, far)
        return self.points[0]

    @property
    def box(self) -> Box:
        xs, ys = zip(*self.points, strict=True)
        return Box(min(xs), min(ys), max(xs), max(ys))


class Rectangle(NamedTuple):
    """A rounded box, tinted with a colour of the palette so that text can stand on it. None is the paper's."""

    box: Box
    colour: str | None = None
    rounding: float = 8


class Disc(NamedTuple):
    """A circle, painted as a rectangle is. The colour "ink" makes a solid dot."""

    centre: Point
    radius: float
    colour: str | None = None

    @property
    def box(self) -> Box:
        return square(self.centre, self.radius)


Graphic = Box | Polyline | Rectangle | Disc | Unit | Label  # from back to front; a bare `Box` is a frame


class DotCluster(NamedTuple):
    key: str
    label: str
    framed: bool = True


class DotNode(NamedTuple):
    """`key` is unique in its figure. `clusters` hold it, from the outside in."""

    key: Hashable
    label: str = ""
    colour: str | None = None
    shape: Literal["box", "circle", "doublecircle", "triangle", "point", "plaintext"] = "box"
    clusters: Sequence[DotCluster] = ()


class DotEdge(NamedTuple):
    """Joins two nodes, by their keys. As in Graphviz, only an edge that is a `constraint` decides ranks."""

    source: Hashable
    target: Hashable
    label: str = ""
    stroke: Stroke = Stroke()
    arrows: Literal["none", "forward", "both"] = "forward"
    constraint: bool = True


@dataclass(eq=False)
class Figure:
    """One network or cell. `title` and `description` are for screen readers; a visible title is a label."""

    graphics: Sequence[Graphic]
    title: str = ""
    description: str = ""
    dot: Sequence[DotNode | DotEdge] = ()
    direction: Literal["LR", "TB", "BT"] = "LR"

    def __post_init__(self) -> None:
        self.frames = [graphic for graphic in self.graphics if isinstance(graphic, Box)]
        self.edges = [graphic for graphic in self.graphics if isinstance(graphic, Polyline)]
        self.rectangles = [graphic for graphic in self.graphics if isinstance(graphic, Rectangle)]
        self.discs = [graphic for graphic in self.graphics if isinstance(graphic, Disc)]
        self.units = [graphic for graphic in self.graphics if isinstance(graphic, Unit)]
        self.labels = [graphic for graphic in self.graphics if isinstance(graphic, Label)]
        self.box = bounds(self.graphics).grown(MARGIN)


def bounds(graphics: Iterable[Graphic]) -> Box:
    return around(graphic if isinstance(graphic, Box) else graphic.box for graphic in graphics)


def titled(graphics: Sequence[Graphic], title: str, *remarks: str) -> list[Graphic]:
    """The graphics, with a title and its remarks above them."""
    body = bounds(graphics)
    width = max(body.width, NARROWEST_TITLE)
    heading = typeset(title, size=TITLE_SIZE, width=width, bold=True)
    heading += typeset(*remarks, size=13, width=width, muted=True)
    return [*heading.above(Point(body.centre.x, body.top - TITLE_GAP)), *graphics]
