"""How high everything stands. The longest way through a network keeps level, and its branches run beside it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from math import fsum
from statistics import fmean

import networkx as nx

from nndsl.draw import lines
from nndsl.draw.figure import LOOP_RADIUS, RADIUS
from nndsl.draw.outline import Link
from nndsl.draw.zoo import captions
from nndsl.draw.zoo.pieces import Claim, Note, Piece, Stretch, free_stretches
from nndsl.draw.zoo.plan import Plan
from nndsl.graph.ir import Block

PADDING = 8
TRACK_GAP = 24
HEADROOM = 20
UPWARD_COST = 1.5
"""Branches go beneath by preference, as the arcs go above."""


@dataclass(frozen=True)
class Tracks:
    """`lane_height` tells the height of the band that an arc's strands need."""

    plan: Plan
    lane_height: Callable[[Link], float]

    def whole(self) -> Piece:
        return self._network([name for name in self.plan.outline.layers if name in self.plan.column_of], 0)

    def _network(self, names: Sequence[str], depth: int) -> Piece:
        parts = self.plan.outline.parts(names, depth)
        pieces = [
            self._framed(part, self._network(members, depth + 1)) if isinstance(part, Block) else Piece({part: 0})
            for part, members in parts.items()
        ]
        tracks = [self._track(chain) for chain in self._chains(pieces)]
        return self._with_lanes(self._gathered(self._bundled(tracks)))

    def _chains(self, pieces: Sequence[Piece]) -> list[list[Piece]]:
        """A chain follows the longest way on. It ends where ways tie, and where two of them merge."""
        spans, touching = [self._span(piece) for piece in pieces], self._touching(pieces)
        order = sorted(touching, key=spans.__getitem__)
        ahead = {a: [b for b in touching[a] if spans[a][1] + 1 == spans[b][0]] for a in order}
        merging = Counter(b for following in ahead.values() for b in following)
        lengths: dict[int, int] = {}
        chains: dict[int, list[int]] = {}
        for number in reversed(order):
            longest = max((lengths[other] for other in ahead[number]), default=0)
            lengths[number] = longest + spans[number][1] - spans[number][0] + 1
            best = [other for other in ahead[number] if lengths[other] == longest]
            chains[number] = chains.pop(best[0]) if len(best) == 1 == merging[best[0]] else []
            chains[number].append(number)
        return [[pieces[number] for number in reversed(chains[head])] for head in sorted(chains)]

    def _track(self, chain: Sequence[Piece]) -> Piece:
        track, members = Piece(), {name for piece in chain for name in piece.levels}
        for is_framed, run in groupby(chain, key=lambda piece: bool(piece.frames)):
            for piece in run if is_framed else [self._row([name for one in run for name in one.levels], members)]:
                track.take(piece, self._pull(track, piece))
        return self._with_lanes(track)

    def _row(self, names: Sequence[str], track: Container[str]) -> Piece:
        """Its captions share a baseline, unless it shares a column with another row: then each hugs its layer."""
        row, outline = Piece(dict.fromkeys(names, 0)), self.plan.outline
        near = [*names, *(other for name in names for other in self._neighbours(name) if other in track)]
        lowest = max(self.plan.forms[name].half_height for name in near)
        is_alone = all(len(self.plan.columns[self.plan.column_of[name]]) == 1 for name in names)
        for name in names:
            column, half = self.plan.column_of[name], self.plan.forms[name].half_height
            top = -half - RADIUS - (LOOP_RADIUS if name in outline.loops else 0)
            baseline = (lowest if is_alone else half) + RADIUS + PADDING
            row.notes.append(Note(column, baseline, text := captions.layer_caption(outline, name)))
            row.claims.append(Claim(column, column, top, baseline + lines.height(text), solid=True))
        return row

    def _framed(self, block: Block, piece: Piece) -> Piece:
        (first, last), extent = self._span(piece), piece.extent
        left, right = captions.frame_captions(self.plan.outline, block, next(iter(piece.levels)))
        corners = [Note(first, 0, left, "start"), Note(last, 0, right, "end")]
        if first == last:
            corners = [Note(first, 0, left + right)]
        floor = extent.bottom + PADDING / 2 + max(lines.height(note.text) for note in corners)
        for note in corners:
            piece.notes.append(note._replace(top=floor - lines.height(note.text)))
            piece.claims.append(Claim(note.column, note.column, extent.bottom, floor, solid=True))
        piece.frames[block] = Claim(first, last, extent.top - 2 * PADDING, floor + PADDING, solid=False)
        piece.claims.append(piece.frames[block])
        return piece

    def _bundled(self, tracks: Sequence[Piece]) -> list[Piece]:
        """Stacks the tracks that meet the same neighbours at the same columns, so that they are centred as one."""
        touching, spans = self._touching(tracks), [self._span(track) for track in tracks]
        bundles: dict[object, Piece] = defaultdict(Piece)
        floors: dict[object, float] = {}
        for number, track in enumerate(tracks):
            (first, last), others = spans[number], frozenset(touching[number])
            is_fed = not others or any(spans[other][1] < last for other in others)
            feeds = not others or any(spans[other][0] > first for other in others)
            key, extent = (others, first if is_fed else None, last if feeds else None), track.extent
            down = floors[key] + TRACK_GAP - extent.top if key in floors else 0
            bundles[key].take(track, down)
            floors[key] = extent.bottom + down
        return list(bundles.values())

    def _gathered(self, pieces: Sequence[Piece]) -> Piece:
        """From the largest outwards, each goes to the free place that is nearest to those that it is joined to."""
        whole, touching = Piece(), self._touching(pieces)
        placed: set[int] = set()
        for root in sorted(touching, key=lambda number: -len(pieces[number].levels)):
            for number in () if root in placed else nx.bfs_tree(touching, root):
                piece = pieces[number]
                wanted = self._pull(whole, piece)
                blocked = (
                    (theirs.top - TRACK_GAP - mine.bottom, theirs.bottom + TRACK_GAP - mine.top)
                    for mine in piece.claims
                    for theirs in whole.claims
                    if theirs.meets(mine.first, mine.last)
                )
                places = (min(max(wanted, top), bottom) for top, bottom in free_stretches(blocked))
                whole.take(piece, min(places, key=lambda y: max(y - wanted, UPWARD_COST * (wanted - y))))
                placed.add(number)
        return whole

    def _pull(self, placed: Piece, piece: Piece) -> float:
        """How far down the piece must move to be level, on average, with its nearest neighbours that have a place."""
        moves: dict[int, list[float]] = defaultdict(list)
        for name, level in piece.levels.items():
            for other in (other for other in self._neighbours(name) if other in placed.levels):
                apart = abs(self.plan.column_of[other] - self.plan.column_of[name])
                moves[max(1, apart)].append(placed.levels[other] - level)
        return round(fmean(moves[min(moves)])) if moves else 0

    def _with_lanes(self, piece: Piece) -> Piece:
        """The plan has the short arcs first, so they come to lie within the long ones."""
        for link in self.plan.arched if len(piece.levels) > 1 else ():
            if link.source in piece.levels and link.target in piece.levels and link not in piece.lanes:
                piece.claims.append(self._lane(piece, link))
                piece.lanes[link] = piece.claims[-1].top
        return piece

    def _lane(self, piece: Piece, link: Link) -> Claim:
        """The free band that needs the least climbing. Between layers of one track, it passes over both."""
        (start, end), height = self.plan.ends(link), self.lane_height(link)
        first, last = (start + 0.5, end - 0.5) if start < end else (end - 0.5, start + 0.5)
        ends = [self._rows(piece, link.source), self._rows(piece, link.target)]
        taken = [(claim.top, claim.bottom) for claim in piece.claims if claim.meets(first, last)]
        taken += [*self._fans(piece, link.source, start + 1), *self._fans(piece, link.target, end - 1)]
        if max(top for top, _ in ends) <= min(bottom for _, bottom in ends):
            taken += [(top - RADIUS, bottom + RADIUS) for top, bottom in ends]
        rows = [y for pair in ends for y in pair]

        def cost(y: float) -> tuple[float, ...]:
            return round(fsum(max(top - y, y - bottom, 0) for top, bottom in ends)), y not in rows, y

        free = free_stretches((top - HEADROOM - height, bottom + HEADROOM) for top, bottom in taken)
        y = min((min(max(row, top), bottom) for top, bottom in free for row in rows), key=cost)
        return Claim(first, last, y, y + height, solid=False)

    def _fans(self, piece: Piece, name: str, column: int) -> Iterator[Stretch]:
        """The heights at which a layer's edges run to the next column."""
        for other in self._neighbours(name):
            if other in piece.levels and self.plan.column_of[other] == column:
                rows = *self._rows(piece, name), *self._rows(piece, other)
                yield min(rows) - RADIUS, max(rows) + RADIUS

    def _rows(self, piece: Piece, name: str) -> Stretch:
        half = self.plan.forms[name].half_height
        return piece.levels[name] - half, piece.levels[name] + half

    def _span(self, piece: Piece) -> tuple[int, int]:
        columns = [self.plan.column_of[name] for name in piece.levels]
        return min(columns), max(columns)

    def _neighbours(self, name: str) -> list[str]:
        outline = self.plan.outline
        return [*(link.source for link in outline.arriving[name]), *(link.target for link in outline.leaving[name])]

    def _touching(self, pieces: Sequence[Piece]) -> nx.Graph:
        owner = {name: number for number, piece in enumerate(pieces) for name in piece.levels}
        touching = nx.empty_graph(len(pieces))
        touching.add_edges_from(
            (number, owner[other])
            for name, number in owner.items()
            for other in self._neighbours(name)
            if owner.get(other, number) != number
        )
        return touching
