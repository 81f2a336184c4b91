"""The colours of a picture. A view names a role, and the theme says what it looks like."""

from collections.abc import Mapping
from typing import NamedTuple

from nndsl.draw.figure import Stroke
from nndsl.errors import unknown

PALETTE = ("yellow", "green", "orange", "blue", "pink", "grey")
TINT = 0.3  # the opacity of a fill that has text on it


class Theme(NamedTuple):
    """`ink` is for edges and text, `muted` for lesser text, and `faint` for frames and fixed edges.

    A `monochrome` theme puts a line around each unit, and dots the edges of negative weights.
    """

    fills: Mapping[str, str]
    paper: str = "#FFFFFF"
    ink: str = "#000000"
    muted: str = "#666666"
    faint: str = "#999999"
    positive: str = "#1B6AC9"
    negative: str = "#D62839"
    plastic: str = "#8E24AA"
    monochrome: bool = False

    def tint(self, colour: str | None) -> str:
        """A fill on which text can be read."""
        return self.faded(self.fills[colour], TINT) if colour else self.paper

    def line_colour(self, stroke: Stroke) -> str:
        """The weaker a weight is, the more it fades into the paper."""
        if stroke.weight is None:
            return self.plastic if stroke.synapse else self.faint if stroke.fixed else self.ink
        return self.faded(self.negative if stroke.weight < 0 else self.positive, 0.3 + 0.7 * abs(stroke.weight))

    def line_width(self, stroke: Stroke) -> float:
        return stroke.width if stroke.weight is None else 1 + 4 * abs(stroke.weight)

    def is_dotted(self, stroke: Stroke) -> bool:
        return self.monochrome and (stroke.weight or 0) < 0

    def ink_on(self, colour: str) -> str:
        """Black or white, by the fill's luma (ITU-R BT.601)."""
        red, green, blue = bytes.fromhex(self.fills[colour][1:])
        return "#000000" if 0.299 * red + 0.587 * green + 0.114 * blue > 100 else "#FFFFFF"

    def faded(self, colour: str, opacity: float) -> str:
        channels = zip(bytes.fromhex(self.paper[1:]), bytes.fromhex(colour[1:]), strict=True)
        return "#" + bytes(round(under + (over - under) * opacity) for under, over in channels).hex().upper()


def _fills(colours: str) -> dict[str, str]:
    return dict(zip(PALETTE, colours.split(), strict=True))


_POSTER = _fills("#FFCC00 #66CC00 #FF6600 #0099FF #FF99FF #B3B3B3")
_OKABE_ITO = _fills("#F0E442 #009E73 #D55E00 #56B4E9 #CC79A7 #B3B3B3")  # from "Color Universal Design" (2008)
_GREYS = _fills("#FFFFFF #B0B0B0 #202020 #606060 #DEDEDE #C8C8C8")

THEMES = {
    "zoo": Theme(_POSTER),
    "dark": Theme(_POSTER, "#16181D", "#E2E5EA", "#A4ABB6", "#6E7580", "#62AEFF", "#FF6B6B", "#D29BFF"),
    "colorblind": Theme(_OKABE_ITO, positive="#0072B2", negative="#E69F00", plastic="#CC79A7"),
    "print": Theme(_GREYS, muted="#555555", positive="#000000", negative="#000000", plastic="#000000", monochrome=True),
}


def check_theme(name: str) -> None:
    if name not in tuple(THEMES):
        raise unknown("theme", name, THEMES)
