"""Says in the language's own words what Lark could not parse."""

import difflib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile

from nndsl.errors import Source, Span, ZooError
from nndsl.syntax.characters import pasted_character, stray_character

BOTH = "a comparison gives 0 or 1, so both are `(a > 0) * (b > 0)`"
EITHER = "a comparison gives 0 or 1, so either is `maximum(a > 0, b > 0)`"
NEITHER = "a comparison gives 0 or 1, so its opposite is `1 - (a > 0)`"
CHANGE = "write one step of it, from the value one step ago: `v = v@1 + dt * (x - v@1)`"
FUNCTION = "a function stands outside cells and networks: `function f(x) = ...`"
SLICE = "an arrow joins whole layers, with no slices: declare a layer for each part"
HABITS = {
    r"\*\*": "a power is written `^`",
    r"//|/\*": "a comment starts with `#`, and a division that rounds down is `floor(a / b)`",
    r"=>|-->|- >|\]-(?!>)": "an arrow is written `->`, or `-[style]->`",
    r"<-(?![>\[])": "arrows point to the right: `source -> target`",
    r"\b\d+(?:x\d+)+": "put commas between sizes: `[28, 28]`",
    r"\[t ?- ?\d+\]|@ ?-\d+": "the value that `out` had one step ago is `out@1`",
    r"\[t\]": "a name alone is its value at this step",
    r"\b(?:np|numpy|math|torch|nn|F|tf)\.\w+\(": "a function goes by its name alone: `tanh(x)`",
    r"&&?": BOTH,
    r"\|\|?": EITHER,
    r"!(?!=)|~": NEITHER,
    r"%": "a remainder is `a - b * floor(a / b)`",
    r"\w+'(?= *=)": CHANGE,
    r"(?<=[(,=]) ?'[^'\n]*'": "a value goes with no quotes: `(relu)`, `padding=same`",
}
"""What other languages write for something that this one has."""
HABITS_IN = {
    "cell": {
        r"\band\b": BOTH,
        r"\bor\b": EITHER,
        r"\bnot +\w+": NEITHER,
        r"\b(?:if|else)\b|\?": "a choice is written `where(condition, a, b)`",
        r"\bd\w+ ?/ ?dt\b": CHANGE,
        r"\w+ ?[-+*/]=": "a value is set once in each step; to add to its last one, write `v = v@1 + x`",
        r"\w+@\w+(?= ?=(?!=))": "set this step's value, `v = ...`, or the one before the first, `start v = 0`",
        r"[<>]=?[^<>\n]+[<>]=?": "comparisons do not chain: write `(a < x) * (x < b)`",
        r"\w+\.\w+\(": "there are no methods: write `sum(x)` for `x.sum()`",
        r"\w+\[[^]\n]*\]": "a cell has no indexes: `v@1` is `v` one step ago, and `unit` is the unit's position",
        r": *\w+": "a value has no type or unit: write `v = ...`",
        r"\b(?:for|while)\b(?! *=)": "there are no loops: the equations run for every unit, example and step",
        r"\bdef\b(?! *=)": FUNCTION,
        r"\b\d+(?:_\d+)+": "write a number with no `_`",
        r"\b(?:let|var|state)(?= +\w+ *=)": "a value needs no keyword, and any can be read as `v@1`: write `v = ...`",
    },
    "network": {
        r"\w+\[[^]\n]*:[^]\n]*\]": SLICE,
        r"\w+ ?[+,] ?\w+(?= *->)|\[\w+(?:, ?\w+)+\](?= *->)": "write one arrow from each source: they add up",
        r"\w+@\d+": "a delay goes on the arrow: `y -[delayed]-> h`",
        r">>|\.connect\(": "an arrow is written `->`, or `-[style]->`",
        r"\b(?:for|while)\b(?= +\w)": "to repeat a network, write `name: 3 * Block`",
        r"\w+ ?=(?!=)": "a layer is declared as `h: hidden[8]`, and a number as in `network Name(width=8)`",
    },
    "(": {r"\(\d+,(?: ?\d+,?)*\)": "a list goes in square brackets: `conv([3, 3])`, `input[28, 28]`"},
    "": {r"\bdef\b": FUNCTION},
}
"""Likewise, by where the parser stopped. These may also cover the token before that, which it took for a new name."""
NEARBY = 40
ARROWS = frozenset({"->", "<->", "-[", "<-["})
CLOSERS = {"(": ")", "[": "]", "-[": "]", "<-[": "]", "{": "}"}
FORMS = {
    "": 'a declaration looks like `network Name(size=8) "Title" { ... }`, `cell name { ... }`, '
    '`function f(x) = ...` or `import "other.zoo"`',
    "(": "brackets hold values, with commas between and no quotes: `(relu, rate=0.3)`",
    "[": "square brackets hold values, with commas between: `[1, 28, 28]`",
    "-[": "an arrow holds a style and modifiers, with commas between: `-[conv(3), fixed]->`",
    "<-[": "a symmetric arrow with modifiers looks like `<-[fixed]->`",
    "network": "a statement looks like `x: input[2] -> h: hidden[8](relu)`, or `train backprop(epochs=10)`",
    "cell": "a statement looks like `ports x`, `out = tanh(x)` or `draw green circle`",
    "expression": "write a number, a list, arithmetic or the name of a function",
}
DECLARATIONS = ("network", "cell", "function", "import")
OPENING_WORDS = {
    "network": ("train", "settle"),
    "cell": ("ports", "loop", "param", "start", "running", "penalty", "role", "feed", "draw"),
}
WANTED_AFTER = {"train": "a learning rule", "settle": "`(`", ":": "a cell or a network"}
NAME, NUMBER, END = "a name", "a number", "the end of the text"
DESCRIPTIONS = {"NAME": NAME, "NUMBER": NUMBER, "STRING": "text in quotes", "$END": END}


@dataclass(frozen=True)
class Stop:
    """Where the parser gave up. `accepted` holds what could have come: symbols, keywords and `DESCRIPTIONS`."""

    found: Span
    before: Sequence[Span]
    accepted: frozenset[str]
    bracket: Span | None
    context: str

    @property
    def previous(self) -> str:
        return self.before[-1].text if self.before else ""

    @property
    def shown(self) -> str:
        return f"`{self.found.text}`" if self.found.text else END


def explain(found: Span, before: Sequence[Span], accepted: frozenset[str], start: str) -> ZooError:
    """`found` could not follow the tokens `before` it. `start` is the grammar's rule for the whole text."""
    if found.text.startswith(">") and before and before[-1].text == "-" and before[-1].end == found.start:
        # After a value, the lexer took the first half of an arrow for a minus.
        found, before, accepted = Span(found.source, found.start - 1, found.start + 1), before[:-1], frozenset(",)]")
    stop = Stop(found, before, accepted, *_surroundings(before, start))
    return (
        pasted_character(found)
        or _habit(HABITS, Span(found.source, found.start, found.start))
        or _unclosed(stop)
        or _habit(HABITS_IN.get(stop.context, {}), Span(found.source, (before or [found])[-1].start, found.start))
        or _outside(stop)
        or _lone_name(stop)
        or _unexpected(stop)
    )


def _surroundings(before: Sequence[Span], start: str) -> tuple[Span | None, str]:
    """The innermost open bracket, and the key in `FORMS` of what may stand there."""
    brackets: list[Span] = []
    declaration = ""
    for position, token in enumerate(before):
        if token.text in CLOSERS:
            brackets.append(token)
        elif token.text in CLOSERS.values():
            brackets.pop()
        elif not brackets and position and before[position - 1].text in OPENING_WORDS:
            declaration = before[position - 1].text
    if not brackets:
        return None, "expression" if start == "expression" else ""
    return brackets[-1], declaration if brackets[-1].text == "{" else brackets[-1].text


def unreadable(source: Source, position: int) -> ZooError:
    """For a character that begins no token."""
    return _habit(HABITS, Span(source, position, position)) or stray_character(source, position)


def _habit(habits: Mapping[str, str], place: Span) -> ZooError | None:
    """The first that touches the place, whose end counts too, and is in no comment."""
    text = place.source.text
    for pattern, hint in habits.items():
        for match in re.compile(pattern).finditer(text, max(0, place.start - NEARBY), place.end + NEARBY):
            is_comment = "#" in text[text.rfind("\n", 0, match.start()) + 1 : match.start()]
            if match.start() <= place.end and place.start < match.end() and not is_comment:
                return ZooError(f"unexpected `{match[0].strip()}`", Span(place.source, *match.span()), hint)
    return None


def _unclosed(stop: Stop) -> ZooError | None:
    if stop.bracket is None:
        return None
    closer, found = CLOSERS[stop.bracket.text], stop.found
    if closer == "}" and stop.previous in DECLARATIONS and (found.text.isidentifier() or found.text.startswith('"')):
        where = f"before `{stop.previous}` on line {stop.before[-1].line}"
    elif closer not in stop.accepted:
        return None
    elif not found.text:
        where = "at the end"
    elif closer != "}" and (found.text in {*ARROWS, *")]}{;"} or found.line > stop.before[-1].line):
        where = f"before {stop.shown} on line {found.line}"
    else:
        return None
    return ZooError(f"this `{stop.bracket.text}` is never closed", stop.bracket, f"add `{closer}` {where}")


def _outside(stop: Stop) -> ZooError | None:
    if stop.context or "network" not in stop.accepted:
        return None
    if stop.found.text in CLOSERS.values():
        return ZooError(f"this {stop.shown} closes nothing", stop.found, "remove it")
    hint = _misspelt(stop.found.text, DECLARATIONS) or "layers and arrows stand inside `network Name { ... }`"
    return ZooError(f"expected {_either(DECLARATIONS)}, found {stop.shown}", stop.found, hint)


def _lone_name(stop: Stop) -> ZooError | None:
    """A name that begins like a statement or a layer, and is neither."""
    if stop.context not in OPENING_WORDS or stop.previous in OPENING_WORDS[stop.context]:
        return None
    name, following = stop.before[-1], stop.found.text
    declared = {token.text for token, after in pairwise(stop.before) if after.text == ":"}
    if following == "[" and stop.context == "network" and name.text in declared:
        return ZooError(f"`{name.text}` is declared already, and cannot be indexed", name, SLICE)
    if ":" in stop.accepted and following in ("[", "("):
        hint = f"write `name: {name.text}{following}...{CLOSERS[following]}`"
        return ZooError("a layer needs a name", name, hint)
    if stop.context == "cell" and stop.accepted == {"="} and stop.before[-2].text not in OPENING_WORDS["cell"]:
        hint = _for_stray_name(name, stop.before[:-1])
    elif stop.context == "network" and stop.accepted >= ARROWS and "}" not in stop.accepted:
        hint = f"declare it, `{name.text}: hidden[8]`, or join it, `{name.text} -> other`"
        if stop.before[-2].text == ".":
            name = Span(name.source, stop.before[-3].start, name.end)
            hint = f"join it: `{name.text} -> other`"
    else:
        return None
    misspelt = _misspelt(name.text, OPENING_WORDS[stop.context])
    return ZooError(f"`{name.text}` alone is no statement", name, misspelt or hint)


def _for_stray_name(name: Span, before: Sequence[Span]) -> str:
    """In a cell, by what stands before it in its statement."""
    on_line = (token.text for token in reversed(before) if token.line == name.line)
    earlier = list(takewhile(lambda text: text not in ("{", ";"), on_line))
    if name.text == "return":
        return "a cell gives the value called `out`: write `out = ...`"
    if name.text in ("input", "inputs") and not earlier:
        return "what reaches a unit is a port: `ports x`"
    if earlier[-1:] == ["ports"]:
        return "put commas between ports: `ports gate, signal`"
    if "=" in earlier:
        return f"to multiply, write `*` before `{name.text}`"
    return f"give it a value: `{name.text} = ...`"


def _unexpected(stop: Stop) -> ZooError:
    if stop.context == "network" and stop.previous in WANTED_AFTER and stop.accepted & {NAME, "("}:
        wanted = WANTED_AFTER[stop.previous]
    elif stop.previous in ("->", "<->") and NAME in stop.accepted:
        wanted = "a layer" if stop.context == "network" else "a port"
    elif {NUMBER, "-"} <= stop.accepted:
        wanted = "a value"
    elif "}" in stop.accepted:
        wanted = "a statement or `}`"
    elif stop.bracket and CLOSERS[stop.bracket.text] in stop.accepted:
        wanted = _either([symbol for symbol in (",", CLOSERS[stop.bracket.text]) if symbol in stop.accepted])
    elif END in stop.accepted:
        wanted = END
    else:
        wanted = _either(sorted(stop.accepted))
    return ZooError(f"expected {wanted}, found {stop.shown}", stop.found, FORMS[stop.context])


def _misspelt(word: str, keywords: Sequence[str]) -> str | None:
    close = difflib.get_close_matches(word.casefold(), keywords, n=1, cutoff=0.75)
    return f"did you mean `{close[0]}`?" if close else None


def _either(choices: Sequence[str]) -> str:
    *most, last = (choice if choice in DESCRIPTIONS.values() else f"`{choice}`" for choice in choices)
    return f"{', '.join(most)} or {last}" if most else last
