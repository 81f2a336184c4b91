"""How numbers and missing values are spelled in a table's cells.

Arrow matches these patterns too. Its RE2 has no `\\N`, and `Cells.matches` needs each `\\s` to stand in brackets.
"""

import re

MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "?"})
MISSING_NUMBER = MISSING | {"nat", "-", ".", "\N{EN DASH}", "\N{EM DASH}"}
SIGN = "[-+\N{MINUS SIGN}]?"
APOSTROPHE = "\N{RIGHT SINGLE QUOTATION MARK}"
NUMBER = re.compile(rf"{SIGN}(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
AMBIGUOUS = re.compile(SIGN + r"[1-9]\d{0,2}[.,]\d{3}")  # its mark may be a decimal mark or a thousands separator
THOUSANDS = re.compile(r"[-+]?\d{1,3}([\s.,']\d{3})+([.,]\d+)?")  # with grouped digits
FORMATTED = re.compile(rf"[-+('$€£¥ ]*\d[\d.,'{APOSTROPHE}\s]*[-%$€£¥) ]*|[-+]?[Ii]nf(inity)?")
"""A number with grouped digits, a currency or the like, or infinity. It is not parsed, but it is no category either."""
WITH_UNIT = re.compile(r"[-+]?\d[\d.,]*[\s]*[^\d\s]{1,5}")
DIGITS = re.compile(r"\d+")


def is_number(cell: str) -> bool:
    return NUMBER.fullmatch(cell) is not None


def scalar_value(cell: str) -> float:
    return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
