"""Characters that come with text pasted from a document: those that do no harm, and hints for the others."""

import re
import unicodedata

from nndsl.errors import Source, Span, ZooError

INVISIBLE = re.compile("[\u00ad\u061c\u200b-\u200f\u2060\ufeff]")
# Persian and the scripts of India spell with the two joiners.
NO_PART_OF_A_NAME = re.compile(f"(?![\u200c\u200d]){INVISIBLE.pattern}|(?<=[\x00-\x7f])[\u200c\u200d]+")
MOST_MARKS = 30  # as in Unicode's stream-safe text: composing takes time by the square of their number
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


def normal_name(name: str) -> str:
    """Names that look the same are the same: accents are composed, and what cannot be seen is left out."""
    return name if name.isascii() else unicodedata.normalize("NFC", NO_PART_OF_A_NAME.sub("", name))


def check_name(name: Span) -> None:
    """The grammar lets any character beyond ASCII into a name."""
    marks = 0
    for offset, letter in enumerate(name.text):
        if INVISIBLE.match(letter):
            continue
        if not (("_" if offset else "") + letter).isidentifier():
            raise stray_character(name.source, name.start + offset)
        marks = marks + 1 if unicodedata.category(letter) in ("Mn", "Mc") else 0
        if marks > MOST_MARKS:
            raise ZooError(f"a letter is limited to {MOST_MARKS} accents and marks", name, "type this name again")


def stray_character(source: Source, position: int) -> ZooError:
    letter, span = source.text[position], Span(source, position, position + 1)
    if letter == '"':
        curly = re.compile("[^\n\u201c\u201d]*([\u201c\u201d])").match(source.text, position)
        hint = 'end it with `"`' + (f", not `{curly[1]}`" if curly else "")
        return ZooError("this text has no closing quote on its line", span, hint)
    shown = f"`{letter}`" if letter.isprintable() else f"U+{ord(letter):04X}"
    return ZooError(f"unexpected character {shown}", span, _plain(letter) or "remove it, or start a comment with `#`")


def pasted_character(found: Span) -> ZooError | None:
    """One that cuts a symbol short, as a dash does between `<` and `>`, or that trails a misplaced word."""
    if found.text.startswith('"'):
        return None
    for position in range(found.start, min(found.end + 1, len(found.source.text))):
        letter = found.source.text[position]
        if not letter.isascii() and unicodedata.category(letter)[0] in "PS" and _plain(letter):
            return stray_character(found.source, position)
    return None


def _plain(letter: str) -> str | None:
    name, digit = unicodedata.name(letter, ""), unicodedata.decimal(letter, None)
    hint = next((hint for pattern, hint in BY_UNICODE_NAME.items() if re.search(pattern, name)), None)
    plain = unicodedata.normalize("NFKC", letter) if digit is None else str(digit)
    return hint or (f"write `{plain}`" if plain != letter else None)
