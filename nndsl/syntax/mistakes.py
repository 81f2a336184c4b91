"""Says in the language's own words what Lark could not parse."""

import re
import unicodedata

import lark

from nndsl.errors import Source, Span, ZooError, suggestion

LOOK_ALIKES = {
    "\N{RIGHTWARDS ARROW}\N{LONG RIGHTWARDS ARROW}\N{RIGHTWARDS DOUBLE ARROW}": "->",
    "\N{LEFT RIGHT ARROW}": "<->",
    "\N{LEFT DOUBLE QUOTATION MARK}\N{RIGHT DOUBLE QUOTATION MARK}\N{DOUBLE LOW-9 QUOTATION MARK}": '"',
    "\N{LEFT SINGLE QUOTATION MARK}\N{RIGHT SINGLE QUOTATION MARK}'": '"',
    "\N{EN DASH}\N{EM DASH}\N{MINUS SIGN}": "-",
    "\N{MULTIPLICATION SIGN}\N{MIDDLE DOT}": "*",
}
HABITS = {
    "**": "a power is written `^`",
    "//": "a comment starts with `#`",
    "=>": "an arrow is written `->`",
    "-->": "an arrow is written `->`",
    "<-": "arrows point to the right: `source -> target`",
}
DESCRIPTIONS = {"NAME": "a name", "NUMBER": "a number", "STRING": "text in quotes", "$END": "the end of the file"}
DECLARATIONS = ("network", "cell", "function", "import")
CLOSERS = ("`)`", "`]`", "`}`")


def stray_character(source: Source, position: int) -> ZooError:
    letter, span = source.text[position], Span(source, position, position + 1)
    if letter == '"':
        return ZooError("this text has no closing quote on its line", span)
    shown = f"`{letter}`" if letter.isprintable() else f"U+{ord(letter):04X}"
    plain = next((plain for alike, plain in LOOK_ALIKES.items() if letter in alike), None)
    plain = plain or unicodedata.normalize("NFKC", letter)
    return ZooError(f"unexpected character {shown}", span, f"write `{plain}`" if plain != letter else None)


def explain(mistake: lark.UnexpectedInput, source: Source, parser: lark.Lark) -> ZooError:
    if not isinstance(mistake, lark.UnexpectedToken):
        return stray_character(source, mistake.pos_in_stream or 0)
    token, accepted = mistake.token, mistake.accepts or mistake.expected
    end = len(source.text.rstrip())
    span = Span(source, end, end) if token.type == "$END" else Span(source, token.start_pos or 0, token.end_pos or 0)
    found = DESCRIPTIONS["$END"] if token.type == "$END" else f"`{token}`"
    expected = sorted(DESCRIPTIONS.get(name) or f"`{parser.get_terminal(name).pattern.value}`" for name in accepted)
    hint = _habit(span)
    if "COLON" in accepted and not hint:
        return _bare_name(mistake, span)
    if "NETWORK" in accepted and "NAME" not in accepted:
        hint = hint or suggestion(str(token), DECLARATIONS)
        return ZooError(f"expected `network`, `cell`, `function` or `import`, found {found}", span, hint)
    return ZooError(f"expected {_summary(expected)}, found {found}", span, hint)


def _habit(span: Span) -> str | None:
    nearby = span.source.text[max(0, span.start - 1) : span.start + 3]
    if "<->" in nearby or "<-[" in nearby:
        return None
    return next((hint for habit, hint in HABITS.items() if habit in nearby), None)


def _bare_name(mistake: lark.UnexpectedToken, following: Span) -> ZooError:
    name = (mistake.token_history or [mistake.token])[-1]
    span = Span(following.source, name.start_pos or 0, name.end_pos or 0)
    if re.match(r"[\[(]", mistake.token):
        return ZooError("a layer needs a name", span, f"write `name: {name}{mistake.token}...`")
    return ZooError(
        f"`{name}` alone is no statement", span, f"declare it, `{name}: hidden[8]`, or join it, `{name} -> other`"
    )


def _summary(expected: list[str]) -> str:
    if "a number" in expected and "`-`" in expected:
        return "a value"
    if len(expected) > 5:
        closers = [word for word in expected if word in CLOSERS]
        expected = ["a statement", "`}`"] if "`}`" in closers else [w for w in expected if w == "`,`"] + closers
    *most, last = expected or ["an operator"]
    return f"{', '.join(most)} or {last}" if most else last
