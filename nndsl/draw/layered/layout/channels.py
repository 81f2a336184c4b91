"""The free band between two rows, in which wires step sideways."""

from collections.abc import Iterable, Sequence
from itertools import accumulate

from nndsl.draw.layered.layout.rows import Slot, Strand

PIN_GAP = 14.0
TRACK_GAP = 9
MOST_TRACKS = 12

Depths = tuple[float, float]
"""How far down the channel a wire leaves its first x, and reaches its second."""


def pin(slot: Slot) -> None:
    """Gives each wire of a box its own point on the border: straight ahead if that is free, else near the middle."""
    above = sorted(slot.above, key=lambda strand: strand.start)
    below = sorted(slot.below, key=lambda strand: strand.end)
    for strand, offset in zip(above, _offsets([s.start - slot.x for s in above], slot.left), strict=True):
        strand.arrives = offset
    for strand, offset in zip(below, _offsets([s.end - slot.x for s in below], slot.left), strict=True):
        strand.leaves = offset


def _offsets(wanted: Sequence[float], half_width: float) -> list[float]:
    reach = half_width - PIN_GAP
    first = PIN_GAP if any(abs(x) < 1 for x in wanted) else PIN_GAP * (len(wanted) > 1)

    def outwards(side: Iterable[float]) -> list[float]:
        free = accumulate(side, lambda last, x: max(last + PIN_GAP, x if x <= reach else 0), initial=first - PIN_GAP)
        return list(free)[1:]

    left = [-x for x in outwards(-x for x in reversed(wanted) if x <= -1)]
    offsets = [*left[::-1], *(x for x in wanted if abs(x) < 1), *outwards(x for x in wanted if x >= 1)]
    if len(set(offsets)) == len(offsets) and all(abs(x) <= max(reach, 1) for x in offsets):
        return offsets
    return [2 * half_width * (number + 1) / (len(wanted) + 1) - half_width for number in range(len(wanted))]


def steps(strands: Sequence[Strand]) -> tuple[float, dict[Strand, Depths]]:
    """The channel's height, and the depths of each strand that is not straight.

    Wires turn at right angles, each on a track of its own. Where two would share a stretch that way, all slant.
    """
    rightwards = sorted((s for s in strands if s.end - s.start > 0.5), key=lambda s: -s.start)
    leftwards = sorted((s for s in strands if s.start - s.end > 0.5), key=lambda s: s.start)
    tracks: dict[Strand, int] = {}
    for strand in rightwards + leftwards:
        low, high = sorted((strand.start, strand.end))
        beside = [s for s in tracks if max(s.start, s.end) > low - TRACK_GAP and min(s.start, s.end) < high + TRACK_GAP]
        tracks[strand] = max((tracks[other] + 1 for other in beside), default=0)
        if tracks[strand] == MOST_TRACKS or any(abs(other.end - strand.start) < 4 for other in beside):
            height = min(MOST_TRACKS, 4 + len(strands)) * TRACK_GAP
            return height, dict.fromkeys(rightwards + leftwards, (TRACK_GAP, height - TRACK_GAP))
    if not tracks:
        return 0, {}
    return (max(tracks.values()) + 2) * TRACK_GAP, {s: ((n + 1) * TRACK_GAP,) * 2 for s, n in tracks.items()}
