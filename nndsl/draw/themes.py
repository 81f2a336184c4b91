"""The colours of a picture. A view names a role, and the theme says what it looks like."""

from collections.abc import Mapping
from dataclasses import dataclass

PALETTE = ("yellow", "green", "orange", "blue", "pink", "grey")
TINT = 0.3


@dataclass(frozen=True)
class Theme:
    """`ink` is for edges and strong text, `muted` for other text, and `faint` for frames and fixed edges.

    A `monochrome` theme puts a line around each unit, and dots the edges of negative weights.
    """

    fills: Mapping[str, str]
    paper: str = "#FFFFFF"
    ink: str = "#000000"
    muted: str = "#666666"
    faint: str = "#999999"
    positive: str = "#1B6AC9"
    negative: str = "#D62839"
    monochrome: bool = False

    def tint(self, colour: str | None) -> str:
        """A fill on which text can be read."""
        return mixed(self.paper, self.fills[colour], TINT) if colour else self.paper

    def weight_colour(self, weight: float) -> str:
        """Takes a weight from -1 to 1. The weaker it is, the more it fades into the paper."""
        return mixed(self.paper, self.negative if weight < 0 else self.positive, 0.3 + 0.7 * abs(weight))

    @staticmethod
    def weight_width(weight: float) -> float:
        return 1 + 4 * abs(weight)

    def is_dotted(self, weight: float | None) -> bool:
        return self.monochrome and (weight or 0) < 0

    def ink_on(self, colour: str) -> str:
        red, green, blue = bytes.fromhex(self.fills[colour][1:])
        return "#000000" if 0.299 * red + 0.587 * green + 0.114 * blue > 100 else "#FFFFFF"


def mixed(first: str, second: str, share: float) -> str:
    channels = zip(bytes.fromhex(first[1:]), bytes.fromhex(second[1:]), strict=True)
    return "#" + bytes(round(a + (b - a) * share) for a, b in channels).hex().upper()


def _fills(colours: str) -> dict[str, str]:
    return dict(zip(PALETTE, colours.split(), strict=True))


_POSTER = _fills("#FFCC00 #66CC00 #FF6600 #0099FF #FF99FF #B3B3B3")

THEMES = {
    "zoo": Theme(_POSTER),
    "dark": Theme(_POSTER, "#16181D", "#E2E5EA", "#A4ABB6", "#6E7580", "#62AEFF", "#FF6B6B"),
    # Okabe and Ito's palette, from "Color Universal Design" (2008).
    "colorblind": Theme(
        _fills("#F0E442 #009E73 #D55E00 #56B4E9 #CC79A7 #B3B3B3"), positive="#0072B2", negative="#E69F00"
    ),
    "print": Theme(
        _fills("#FFFFFF #B0B0B0 #202020 #606060 #DEDEDE #C8C8C8"),
        muted="#555555",
        positive="#000000",
        negative="#000000",
        monochrome=True,
    ),
}
