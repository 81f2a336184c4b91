"""From `-D width=8,32 -D rate=0.1,0.01` to the combinations to try."""

import itertools
import math
from collections.abc import Iterable, Mapping

from nndsl.errors import ZooError

MOST_TRIALS = 10_000
Params = Mapping[str, str]


def combinations(settings: Iterable[tuple[str, str]]) -> list[dict[str, str]]:
    """The last name varies fastest. A name that comes again adds to its values."""
    values: dict[str, dict[str, None]] = {}
    for name, text in settings:
        if "" in (listed := values_in(text)):
            raise ZooError(f"`-D {name}={text}` has an empty value", hint="put one comma between two values")
        values.setdefault(name, {}).update(dict.fromkeys(listed))
    if (count := math.prod(map(len, values.values()))) > MOST_TRIALS:
        raise ZooError(f"these values make {count:,} trials, and the limit is {MOST_TRIALS:,}")
    return [dict(zip(values, chosen, strict=True)) for chosen in itertools.product(*values.values())]


def values_in(text: str) -> list[str]:
    """Splits at the commas outside brackets, so that `adam(0.1, 0.9)` and `[3, 3]` stay whole."""
    depths = itertools.accumulate((letter in "([") - (letter in ")]") for letter in text)
    cuts = [
        place for place, (letter, depth) in enumerate(zip(text, depths, strict=True)) if letter == "," and depth < 1
    ]
    return [text[start + 1 : end].strip() for start, end in itertools.pairwise([-1, *cuts, len(text)])]


def label(params: Params) -> str:
    return ", ".join(f"{name}={value}" for name, value in params.items()) or "the spec as it is"
