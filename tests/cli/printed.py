"""Reads what the commands print and write."""

import csv
import re
from pathlib import Path

TO_MODEL = "-o m.safetensors"


def rows_of(name):
    with Path(name).open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def number_in(pattern, text):
    return float(re.search(pattern.replace("#", r"([\d.]+)"), text)[1])


def write_table(name, /, **columns):
    with Path(name).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
