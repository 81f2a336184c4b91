"""Syntax errors in the language's own words.

Lark reports only which token it found and which it would accept. `syntax_error` tries a list of likely causes in turn:
a character pasted from a document, another language's syntax, an unclosed bracket, and last "expected X, found Y".
"""

import difflib
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile

from nndsl.errors import Source, Span, ZooError

BOTH = "a comparison gives 0 or 1, so both are `(a > 0) * (b > 0)`"
EITHER = "a comparison gives 0 or 1, so either is `maximum(a > 0, b > 0)`"
NEITHER = "a comparison gives 0 or 1, so its opposite is `1 - (a > 0)`"
CHANGE = "write one step of it, from the value one step ago: `v = v@1 + dt * (x - v@1)`"
FUNCTION = "a function stands outside cells and networks: `function f(x) = ...`"
ON_A_SPIKE = "every equation runs at every step, and a spike is 1: for a change at each, write `w = w@1 + pre * ...`"
SLICE = "an arrow joins whole layers, with no slices: declare a layer for each part"
FOREIGN_SYNTAX = {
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
    r"\w+'(?= *=)": CHANGE,
    r"(?<=[(,=]) ?'[^'\n]*'": "a value goes with no quotes: `(relu)`, `padding=same`",
}
"""Hints by pattern, for what other languages write where this one has its own form."""
IN_EQUATIONS = {
    r"\band\b": BOTH,
    r"\bor\b": EITHER,
    r"\bnot +\w+": NEITHER,
    r"\b(?:if|else)\b|\?": "a choice is written `where(condition, a, b)`",
    r"\bd\w+ ?/ ?dt\b": CHANGE,
    r"\w+ ?[-+*/]=": "a value is set once in each step; to add to its last one, write `v = v@1 + x`",
    r"\w+@\w+(?= ?=(?!=))": "set this step's value, `v = ...`, or the one before the first, `start v = 0`",
    r"[<>]=?[^<>\n]+[<>]=?": "comparisons do not chain: write `(a < x) * (x < b)`",
    r"\w+\.\w+\(": "there are no methods: write `sum(x)` for `x.sum()`",
    r": *\w+": "a value has no type or unit: write `v = ...`",
    r"\b(?:for|while)\b(?! *=)": "there are no loops: the equations run for every unit, example and step",
    r"\bdef\b(?! *=)": FUNCTION,
    r"\b\d+(?:_\d+)+": "write a number with no `_`",
    r"\b(?:let|var|state)(?= +\w+ *=)": "a value needs no keyword, and any can be read as `v@1`: write `v = ...`",
    r"(?<=start )\w+\[": "a `start` has the axes of its value, and does not state them: write `start v = ...`",
    r"\]@": "the delay comes before the index: `v@1[a=0]`",
}
FOREIGN_SYNTAX_IN = {
    "cell": IN_EQUATIONS,
    "synapse": {
        r'\bon_(?:pre|post)\b(?: *=(?= *"))?': ON_A_SPIKE,
        r"\w+_post ?[-+]=": "the arrow itself adds `w@1 * pre` to the target's port, and a synapse only changes `w`",
        r"\bw ?[-+*/]=": "the weight is set once in each step; to add to it, write `w = w@1 + ...`",
        r"\b(?:pre|post)\.\w+@": "name it first: `v = post.v`, and then `v@1`",
        r"\((?:event|clock)-driven\)": "leave it out: the compiler finds from the equations where a weight can change",
    }
    | IN_EQUATIONS,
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
"""Likewise, by `ParseFailure.context`. A pattern may start at the previous token, which was parsed as a plain name."""
NEARBY = 40  # characters searched on each side of an error, which keeps the patterns' backtracking cheap
ARROWS = frozenset({"->", "<->", "-[", "<-["})
CLOSERS = {"(": ")", "[": "]", "-[": "]", "<-[": "]", "{": "}"}
FORM_HINTS = {
    "": 'a declaration looks like `network Name(size=8) "Title" { ... }`, `cell name { ... }`, '
    '`synapse name { ... }`, `function f(x) = ...` or `import "other.zoo"`',
    "(": "brackets hold values, with commas between and no quotes: `(relu, rate=0.3)`",
    "[": "square brackets hold values, with commas between: `[1, 28, 28]`",
    "index": "in a cell, square brackets name axes: `v[a, b] = ...` states them, and `v[a=0]` is an index",
    "-[": "an arrow holds a style and modifiers, with commas between: `-[conv(3), fixed]->`",
    "<-[": "a symmetric arrow with modifiers looks like `<-[fixed]->`",
    "network": "a statement looks like `x: input[2] -> h: hidden[8](relu)`, or `train backprop(epochs=10)`",
    "cell": "a statement looks like `ports x`, `out = tanh(x)` or `draw green circle`",
    "synapse": "a statement looks like `w = w@1 + 0.01 * pre * post` or `param rate = 0.01`",
    "expression": "write a number, a list, arithmetic or the name of a function",
}
DECLARATIONS = ("network", "cell", "synapse", "function", "import")
KEYWORDS = {
    "network": ("train", "settle"),
    "cell": ("axes", "ports", "loop", "param", "fixed", "start", "running", "penalty", "role", "feed", "draw"),
    "synapse": ("axes", "param", "fixed", "start"),
}
WITH_EQUATIONS = ("cell", "synapse")
WANTED_AFTER = {"train": "a learning rule", "settle": "`(`", ":": "a cell or a network"}
DESCRIPTIONS = {"NAME": "a name", "NUMBER": "a number", "STRING": "text in quotes", "$END": "the end of the text"}
NAME, NUMBER, _, END = DESCRIPTIONS.values()
INVISIBLE = re.compile("[\u00ad\u061c\u200b-\u200f\u2060\ufeff]")
# Persian and the scripts of India spell with the two joiners.
NO_PART_OF_A_NAME = re.compile(f"(?![\u200c\u200d]){INVISIBLE.pattern}|(?<=[\x00-\x7f])[\u200c\u200d]+")
MOST_MARKS = 30  # combining marks in a row, as in Unicode's stream-safe text: NFC is quadratic in their number
BY_UNICODE_NAME = {
    "LEFT RIGHT.* ARROW|RIGHTWARDS .*LEFTWARDS|LEFTWARDS .*RIGHTWARDS": "write `<->`",
    "RIGHTWARDS.* ARROW": "write `->`",
    "LEFTWARDS.* ARROW": "arrows point to the right: `source -> target`",
    "QUOTATION MARK|APOSTROPHE|PRIME|(GRAVE|ACUTE) ACCENT$": 'write `"`',
    "DASH$|HYPHEN|HORIZONTAL BAR|^MINUS SIGN": "write `-`",
    "MULTIPLICATION|CROSS PRODUCT": "write `*` for a product, or `,` between sizes",
    "MIDDLE DOT|(DOT|ASTERISK|BULLET) OPERATOR|CIRCLED DOT": "write `*`",
    "DIVISION|FRACTION SLASH": "write `/`",
    "^LESS-THAN OR .*EQUAL TO": "write `<=`",
    "^GREATER-THAN OR .*EQUAL TO": "write `>=`",
    "^NOT EQUAL TO": "write `!=`",
    "IDEOGRAPHIC COMMA|ARABIC COMMA": "write `,`",
    "SUPERSCRIPT": "a power is written `^`",
}


@dataclass(frozen=True)
class ParseFailure:
    """Where the parser gave up. `accepted` holds what could have come: symbols, keywords and `DESCRIPTIONS`."""

    found: Span
    before: Sequence[Span]
    accepted: frozenset[str]
    bracket: Span | None  # the innermost open one
    context: str  # a key of `FORM_HINTS`

    @property
    def previous(self) -> str:
        return self.before[-1].text if self.before else ""

    @property
    def shown(self) -> str:
        return f"`{self.found.text}`" if self.found.text else END


def syntax_error(found: Span, before: Sequence[Span], accepted: frozenset[str], start: str) -> ZooError:
    """The error for a token `found` that cannot follow those `before` it. `start` is the grammar's start rule."""
    if found.text.startswith(">") and before and before[-1].text == "-" and before[-1].end == found.start:
        # After a value, the lexer took the first half of an arrow for a minus.
        found = Span(found.source, found.start - 1, found.start + 1)
        before = before[:-1]
        accepted = frozenset(",)]")
    failure = ParseFailure(found, before, accepted, *_context(before, start))
    at_token = Span(found.source, found.start, found.start)
    from_previous = Span(found.source, (before or [found])[-1].start, found.start)
    return (
        _pasted_character(found)
        or _foreign_syntax(FOREIGN_SYNTAX, at_token)
        or _unclosed(failure)
        or _foreign_syntax(FOREIGN_SYNTAX_IN.get(failure.context, {}), from_previous)
        or _at_top_level(failure)
        or _lone_name(failure)
        or _unexpected(failure)
    )


def _context(before: Sequence[Span], start: str) -> tuple[Span | None, str]:
    """The innermost open bracket, and the key in `FORM_HINTS` of what may stand there."""
    brackets: list[Span] = []
    declaration = ""
    for position, token in enumerate(before):
        if token.text in CLOSERS:
            brackets.append(token)
        elif token.text in CLOSERS.values():
            brackets.pop()
        elif not brackets and position and before[position - 1].text in KEYWORDS:
            declaration = before[position - 1].text
    if not brackets:
        return None, "expression" if start == "expression" else ""
    is_index = declaration in WITH_EQUATIONS and brackets[-1].text == "[" and len(brackets) > 1
    return brackets[-1], declaration if brackets[-1].text == "{" else "index" if is_index else brackets[-1].text


def lexical_error(source: Source, position: int) -> ZooError:
    """The error for a character that begins no token."""
    return _foreign_syntax(FOREIGN_SYNTAX, Span(source, position, position)) or _stray_character(source, position)


def _foreign_syntax(idioms: Mapping[str, str], place: Span) -> ZooError | None:
    """The error for the first pattern that matches at `place`, end included, outside a comment."""
    text = place.source.text
    for pattern, hint in idioms.items():
        for match in re.compile(pattern).finditer(text, max(0, place.start - NEARBY), place.end + NEARBY):
            is_comment = "#" in text[text.rfind("\n", 0, match.start()) + 1 : match.start()]
            if match.start() <= place.end and place.start < match.end() and not is_comment:
                return ZooError(f"unexpected `{match[0].strip()}`", Span(place.source, *match.span()), hint)
    return None


def _unclosed(failure: ParseFailure) -> ZooError | None:
    if failure.bracket is None:
        return None
    closer = CLOSERS[failure.bracket.text]
    found = failure.found
    if closer == "}" and failure.previous in DECLARATIONS and (found.text.isidentifier() or found.text.startswith('"')):
        where = f"before `{failure.previous}` on line {failure.before[-1].line}"
    elif closer not in failure.accepted:
        return None
    elif not found.text:
        where = "at the end"
    elif closer != "}" and (found.text in {*ARROWS, *")]}{;"} or found.line > failure.before[-1].line):
        where = f"before {failure.shown} on line {found.line}"
    else:
        return None
    return ZooError(f"this `{failure.bracket.text}` is never closed", failure.bracket, f"add `{closer}` {where}")


def _at_top_level(failure: ParseFailure) -> ZooError | None:
    if failure.context or "network" not in failure.accepted:
        return None
    if failure.found.text in CLOSERS.values():
        return ZooError(f"this {failure.shown} closes nothing", failure.found, "remove it")
    hint = _misspelt(failure.found.text, DECLARATIONS) or "layers and arrows stand inside `network Name { ... }`"
    return ZooError(f"expected {_one_of(DECLARATIONS)}, found {failure.shown}", failure.found, hint)


def _lone_name(failure: ParseFailure) -> ZooError | None:
    """The error for a name that begins like a statement or a layer, and is neither."""
    if failure.context not in KEYWORDS or failure.previous in KEYWORDS[failure.context]:
        return None
    name = failure.before[-1]
    following = failure.found.text
    declared = {token.text for token, after in pairwise(failure.before) if after.text == ":"}
    if following == "[" and failure.context == "network" and name.text in declared:
        return ZooError(f"`{name.text}` is declared already, and cannot be indexed", name, SLICE)
    if ":" in failure.accepted and following in ("[", "("):
        hint = f"write `name: {name.text}{following}...{CLOSERS[following]}`"
        return ZooError("a layer needs a name", name, hint)
    begins_equation = failure.context in WITH_EQUATIONS and failure.accepted == {"=", "["}
    if begins_equation and failure.before[-2].text not in KEYWORDS["cell"]:
        hint = _for_stray_name(name, failure.before[:-1], failure.context)
    elif failure.context == "network" and failure.accepted >= ARROWS and "}" not in failure.accepted:
        hint = f"declare it, `{name.text}: hidden[8]`, or join it, `{name.text} -> other`"
        if failure.before[-2].text == ".":
            name = Span(name.source, failure.before[-3].start, name.end)
            hint = f"join it: `{name.text} -> other`"
    else:
        return None
    misspelt = _misspelt(name.text, KEYWORDS[failure.context])
    return ZooError(f"`{name.text}` alone is no statement", name, misspelt or hint)


def _for_stray_name(name: Span, before: Sequence[Span], context: str) -> str:
    """The hint for a lone name among equations, guessed from what stands before it in its statement."""
    on_line = (token.text for token in reversed(before) if token.line == name.line)
    earlier = list(takewhile(lambda text: text not in ("{", ";"), on_line))
    if name.text == "return":
        result = "out" if context == "cell" else "w"
        return f"a {context} gives the value called `{result}`: write `{result} = ...`"
    if name.text in ("input", "inputs") and not earlier and context == "cell":
        return "what reaches a unit is a port: `ports x`"
    if earlier[-1:] == ["ports"]:
        return "put commas between ports: `ports gate, signal`"
    if "=" in earlier:
        return f"to multiply, write `*` before `{name.text}`"
    return f"give it a value: `{name.text} = ...`"


def _unexpected(failure: ParseFailure) -> ZooError:
    if failure.context == "network" and failure.previous in WANTED_AFTER and failure.accepted & {NAME, "("}:
        wanted = WANTED_AFTER[failure.previous]
    elif failure.previous in ("->", "<->") and NAME in failure.accepted:
        wanted = "a layer" if failure.context == "network" else "a port"
    elif {NUMBER, "-"} <= failure.accepted:
        wanted = "a value"
    elif "}" in failure.accepted:
        wanted = "a statement or `}`"
    elif failure.bracket and CLOSERS[failure.bracket.text] in failure.accepted:
        wanted = _one_of([symbol for symbol in (",", CLOSERS[failure.bracket.text]) if symbol in failure.accepted])
    elif END in failure.accepted:
        wanted = END
    else:
        wanted = _one_of(sorted(failure.accepted))
    return ZooError(f"expected {wanted}, found {failure.shown}", failure.found, FORM_HINTS[failure.context])


def _misspelt(word: str, keywords: Sequence[str]) -> str | None:
    close = difflib.get_close_matches(word.casefold(), keywords, n=1, cutoff=0.75)
    return f"did you mean `{close[0]}`?" if close else None


def _one_of(choices: Sequence[str]) -> str:
    *most, last = (choice if choice in DESCRIPTIONS.values() else f"`{choice}`" for choice in choices)
    return f"{', '.join(most)} or {last}" if most else last


def normal_name(name: str) -> str:
    """Makes names that look the same equal: composes accents (NFC), and drops invisible characters."""
    return name if name.isascii() else unicodedata.normalize("NFC", NO_PART_OF_A_NAME.sub("", name))


def check_name(name: Span) -> None:
    """Refuses what is no Unicode identifier, since the grammar lets any character beyond ASCII into a name."""
    marks = 0
    for offset, letter in enumerate(name.text):
        if INVISIBLE.match(letter):
            continue
        if not (("_" if offset else "") + letter).isidentifier():
            raise _stray_character(name.source, name.start + offset)
        marks = marks + 1 if unicodedata.category(letter) in ("Mn", "Mc") else 0
        if marks > MOST_MARKS:
            raise ZooError(f"a letter is limited to {MOST_MARKS} accents and marks", name, "type this name again")


def _stray_character(source: Source, position: int) -> ZooError:
    letter = source.text[position]
    span = Span(source, position, position + 1)
    if letter == '"':
        curly = re.compile("[^\n\u201c\u201d]*([\u201c\u201d])").match(source.text, position)
        hint = 'end it with `"`' + (f", not `{curly[1]}`" if curly else "")
        return ZooError("this text has no closing quote on its line", span, hint)
    shown = f"`{letter}`" if letter.isprintable() else f"U+{ord(letter):04X}"
    hint = _ascii_hint(letter) or "remove it, or start a comment with `#`"
    return ZooError(f"unexpected character {shown}", span, hint)


def _pasted_character(found: Span) -> ZooError | None:
    """The error for a typographic character in or just after `found`, such as the dash in a pasted `<->`."""
    if found.text.startswith('"'):
        return None
    for position in range(found.start, min(found.end + 1, len(found.source.text))):
        letter = found.source.text[position]
        if not letter.isascii() and unicodedata.category(letter)[0] in "PS" and _ascii_hint(letter):
            return _stray_character(found.source, position)
    return None


def _ascii_hint(letter: str) -> str | None:
    """What to type in place of a character that looks like one of the language's."""
    name = unicodedata.name(letter, "")
    digit = unicodedata.decimal(letter, None)
    hint = next((hint for pattern, hint in BY_UNICODE_NAME.items() if re.search(pattern, name)), None)
    plain = unicodedata.normalize("NFKC", letter) if digit is None else str(digit)
    return hint or (f"write `{plain}`" if plain != letter else None)
