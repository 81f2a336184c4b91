"""How numbers are spelled in a table's cells.

Arrow matches these patterns too. Its RE2 has no `\\N`, and `Cells.matches` needs each `\\s` to stand in brackets.
"""

import re

SIGN = "[-+\N{MINUS SIGN}]?"
APOSTROPHE = "\N{RIGHT SINGLE QUOTATION MARK}"
NUMBER = re.compile(rf"{SIGN}(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
GROUPED = re.compile(SIGN + r"[1-9]\d{0,2}[.,]\d{3}")
"""A number whose mark may be a decimal mark or a thousands separator."""
FORMATTED = re.compile(rf"[-+('$€£¥ ]*\d[\d.,'{APOSTROPHE}\s]*[-%$€£¥) ]*|[-+]?[Ii]nf(inity)?")
"""A number with grouped digits, a currency or the like, or infinity. It is not parsed, but it is no category either."""
WITH_UNIT = re.compile(r"[-+]?\d[\d.,]*[\s]*[^\d\s]{1,5}")
DIGITS = re.compile(r"\d+")


def is_number(cell: str) -> bool:
    return NUMBER.fullmatch(cell) is not None


def number_in(cell: str) -> float:
    return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
