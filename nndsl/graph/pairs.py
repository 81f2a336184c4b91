"""Expressions that have a value for each pair of an arrow: the chance in `random`, the steps in `delayed`, `init=`."""

from collections.abc import Hashable

from nndsl.errors import Span, ZooError
from nndsl.graph.expressions import ALONG_AXES, PAIR, RANDOM, Apply, Read, Term, walk

BEYOND_ONE_PAIR = (*ALONG_AXES, "batch_mean", "attend", "index")


def check_pairwise(term: Term, span: Span) -> None:
    """Such an expression is worked out once, a few pairs at a time, so it can depend on nothing but its own pair."""
    for part in walk([term]):
        if isinstance(part, Read) and part.name not in PAIR:
            hint = "use `source`, `target`, their sizes, parameters and draws"
            raise ZooError(f"`{part.name}` is not known yet when the pairs are drawn", span, hint)
        if isinstance(part, Apply) and part.function in BEYOND_ONE_PAIR:
            name = "an index" if part.function == "index" else f"`{part.function}`"
            hint = "`minimum(a, b)` and `maximum(a, b)` take two values"
            raise ZooError(f"{name} goes along an axis, and this is worked out for one pair at a time", span, hint)


def differs_by_pair(term: Term) -> bool:
    return any(x.kind == "axis" if isinstance(x, Read) else x.function in RANDOM for x in walk([term]))


def structure(term: Term | None) -> Hashable:
    """Equal for two terms that compute the same in the same way. Terms themselves compare by identity."""
    places: dict[Term, str] = {part: f"%{place}" for place, part in enumerate(walk([term or 0.0]))}
    return tuple(
        x if isinstance(x, Read) else (x.function, *(places.get(y, y) for y in x.arguments))
        for x in places
        if not isinstance(x, float)
    )
