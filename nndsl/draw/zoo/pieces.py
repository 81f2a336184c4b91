"""Parts of a picture that have their heights, and move up and down as one. Sideways they know only their columns."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Literal, NamedTuple

from nndsl.draw.lines import Line
from nndsl.draw.outline import Link
from nndsl.graph.ir import Block

Stretch = tuple[float, float]


class Claim(NamedTuple):
    """Room that is taken, from one column to another. The gap after column 2 is at 2.5.

    An arc may cross what is not `solid`, but not run along it.
    """

    first: float
    last: float
    top: float
    bottom: float
    solid: bool

    def meets(self, first: float, last: float) -> bool:
        return self.first <= last and first <= self.last

    def lowered(self, by: float) -> "Claim":
        return self._replace(top=self.top + by, bottom=self.bottom + by)


class Note(NamedTuple):
    """Text within one column."""

    column: int
    top: float
    text: Sequence[Line]
    anchor: Literal["start", "middle", "end"] = "middle"


@dataclass
class Piece:
    """`levels` are the middles of its layers, and `lanes` the tops of its arcs. Inner frames come before outer ones."""

    levels: dict[str, float] = field(default_factory=dict)
    lanes: dict[Link, float] = field(default_factory=dict)
    frames: dict[Block, Claim] = field(default_factory=dict)
    notes: list[Note] = field(default_factory=list)
    claims: list[Claim] = field(default_factory=list)

    @property
    def extent(self) -> Claim:
        firsts, lasts, tops, bottoms, _ = zip(*self.claims, strict=True)
        return Claim(min(firsts), max(lasts), min(tops), max(bottoms), solid=False)

    def take(self, other: "Piece", down: float) -> None:
        self.levels |= {name: y + down for name, y in other.levels.items()}
        self.lanes |= {link: y + down for link, y in other.lanes.items()}
        self.frames |= {block: claim.lowered(down) for block, claim in other.frames.items()}
        self.notes += [note._replace(top=note.top + down) for note in other.notes]
        self.claims += [claim.lowered(down) for claim in other.claims]


def free_stretches(taken: Iterable[Stretch]) -> Iterator[Stretch]:
    """From the top down. The first and the last are endless."""
    reached = -inf
    for top, bottom in sorted(taken):
        if top >= reached:
            yield reached, top
        reached = max(reached, bottom)
    yield reached, inf
