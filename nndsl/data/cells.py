"""What the text in a table's cell stands for."""

import re
import unicodedata

from nndsl.errors import listing

MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "?"})
MISSING_NUMBER = MISSING | {"-", ".", "\N{EN DASH}", "\N{EM DASH}"}
LONGEST_QUOTED = 40

# Arrow matches these too. It knows no `\N`, and needs each `\s` to stand in brackets.
SIGN, APOSTROPHE = "[-+\N{MINUS SIGN}]?", "\N{RIGHT SINGLE QUOTATION MARK}"
NUMBER = re.compile(rf"{SIGN}(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
GROUPED = re.compile(SIGN + r"[1-9]\d{0,2}[.,]\d{3}")
"""A number whose mark may be a decimal one, or may set the thousands apart."""
DRESSED = re.compile(rf"[-+('$€£¥ ]*\d[\d.,'{APOSTROPHE}\s]*[-%$€£¥) ]*")
"""A number with grouped digits, a currency or the like. It is not read, but it is no category either."""
WITH_UNIT = re.compile(r"[-+]?\d[\d.,]*[\s]*[^\d\s]{1,5}")
DIGITS = re.compile(r"\d+")
DATE = re.compile(
    r"((\d{4}[-/]\d\d?([-/]\d\d?)?|\d{4}\.\d\d?\.\d\d?|\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?"
    r"|(1[89]|20)\d\d(0[1-9]|1[0-2])([0-2]\d|3[01])(\.0+)?"
    r"|\d\d?[- ][A-Za-z]{3,9}[- ]\d{2,4}|[A-Za-z]{3,9} \d\d?, \d{4})"
    r"([T ]\d\d?:\d\d.*)?|\d\d?:\d\d(:\d\d)?)"
)


def text_of(value: object) -> str:
    """A typed value as a CSV file would have it."""
    match value:
        case str():
            return value
        case None:
            return ""
        case bool():
            return str(value).lower()
        case bytes():
            return value.decode(errors="backslashreplace")
    return str(value).removesuffix(" 00:00:00")


def folded(text: str) -> str:
    """The same for all spellings that differ only in letter case, spacing or Unicode form."""
    plain = unicodedata.normalize("NFKC", text).casefold()
    if not plain.isprintable():
        plain = "".join(letter for letter in plain if letter.isspace() or unicodedata.category(letter)[0] != "C")
    if plain.startswith(("'=", "'+", "'-", "'@")):  # as we write what looks like a formula
        plain = plain[1:]
    return " ".join(plain.split())


def name_key(name: str) -> str:
    """The same for `Body Mass (g)` and `body_mass_g`."""
    return re.sub(r"[\s_()\[\]]+", " ", folded(name)).strip()


def label_key(label: str) -> str | None:
    """The same for all spellings of a category, `2` and `2.0` among them. None where it is missing."""
    key = folded(label)
    if whole := re.fullmatch(r"([-+]?\d{1,18})([.,]0*)?|([-+]?\d\.\d+e\+0\d)", key):
        number = int(whole[1]) if whole[1] else float(whole[3])
        return str(int(number)) if number == int(number) else key
    return None if key in MISSING else key.removesuffix(".") or key


def is_number(cell: str) -> bool:
    return NUMBER.fullmatch(cell) is not None


def number_in(cell: str) -> float:
    return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))


def quoted(*cells: str) -> str:
    """For a message: short, and on one line."""
    lines = [" ".join(cell.split()) for cell in cells]
    return listing((line[:LONGEST_QUOTED] + "..." * (len(line) > LONGEST_QUOTED) for line in lines), 8)
