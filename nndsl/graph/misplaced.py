"""Errors for a word of the language that stands where another kind of word belongs, such as a cell in a parameter."""

from collections.abc import Iterable

from nndsl.errors import ZooError, unknown
from nndsl.graph.library import Module
from nndsl.hints import foreign_hint
from nndsl.syntax import tree

STYLE_NAMES = frozenset(
    {"full", "random", "distance", "one_to_one", "identity", "last", "average", "attention"}
    | {"conv", "deconv", "maxpool", "avgpool", "interpolate"}
)
"""Written out, since the styles import the scope, which imports this."""
OPTIMIZER_NAMES = frozenset({"adam", "sgd"})
START_NAMES = frozenset({"xavier", "he", "orthogonal"})


def misplaced(kind: str, name: tree.Name, known: Iterable[str], module: Module, if_none: str | None = None) -> ZooError:
    """As `unknown`, unless the name does have a meaning, as something other than a `kind`."""
    word = name.text
    if word in module.kinds:
        actual = "a cell" if isinstance(module.kinds[word].node, tree.Cell) else "a network"
        place = f"name it where a layer is declared: `-> h: {word}`"
    elif word in STYLE_NAMES and not foreign_hint(kind, word, []):
        actual = "an arrow's style"
        place = f"write it in an arrow: `-[{word}]->`"
    elif word in OPTIMIZER_NAMES:
        actual = "an optimizer"
        place = f"write it in the `train` line: `backprop(optimizer={word})`"
    elif word in START_NAMES:
        actual = "a weight's start"
        place = f"write it in an arrow: `-[init={word}]->`"
    elif word in module.functions and not foreign_hint(kind, word, []):
        actual = "a function"
        place = f"give it to a layer: `-> h: hidden[8]({word})`"
    else:
        return unknown(kind, word, known, name.span, if_none)
    if kind in ("name", "function"):
        hint = f"a parameter or an argument holds a number, a list, `true`, `false` or a function; {place}"
        return ZooError(f"`{word}` is {actual}, which cannot be used as a value", name.span, hint)
    return ZooError(f"`{word}` is {actual}, not a {kind}", name.span, place)
