"""Options that several commands share, and the readers of their values."""

import argparse
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from nndsl.syntax.characters import normal_name

Parser = argparse.ArgumentParser
KINDS = ("number", "category", "identifier", "time", "text")


def add_json(parser: Parser, what: str = "the result") -> None:
    """The command then prints with `terminal.show_json`. An error is printed as JSON too, by `main`."""
    parser.add_argument("--json", action="store_true", help=f"print {what} as JSON")


def add_parameters(parser: Parser, words: str = "set a parameter") -> None:
    add = parser.add_argument
    add("-D", dest="params", type=setting, action="append", default=[], metavar="NAME=VALUE", help=words)
    add("--network", type=normal_name, metavar="NAME", help="use this network of the file, not its last")


def add_output(parser: Parser, metavar: str, words: str, **settings: Any) -> None:
    parser.add_argument("-o", "--output", type=Path, metavar=metavar, help=words, **settings)


def add_shapes(parser: Parser) -> None:
    words = "the shape of a layer that takes it from data, such as x=4 or image=1,28,28"
    parser.add_argument("--shape", type=shape, action="append", default=[], metavar="LAYER=SIZES", help=words)


def add_weights_and_read(parser: Parser) -> None:
    weights = parser.add_mutually_exclusive_group().add_argument
    weights(
        "--weights",
        type=Path,
        metavar="FILE",
        help="a .safetensors file of weights for a spec, or a PyTorch state_dict",
    )
    weights("--untrained", action="store_true", help="use a spec with its starting weights")
    words = "give this layer's values, not the outputs"
    parser.add_argument("--read", type=normal_name, action="append", default=[], metavar="LAYER", help=words)


def add_targets(parser: Parser, labels: str) -> None:
    names: dict[str, Any] = {"action": "append", "default": [], "metavar": "COLUMNS"}
    either = parser.add_mutually_exclusive_group().add_argument
    either("--labels", type=Path, metavar="FILE", help=labels)
    either("--predict", **names, help="the column of the table that holds the targets; several, with commas between")
    parser.add_argument("--columns", **names, help="use just these columns as inputs")
    parser.add_argument("--ignore", **names, help="leave these columns out")
    add = parser.add_argument
    words = f"what a column holds, whatever it looks like: {', '.join(KINDS)}; once for each column"
    add("--kind", dest="kinds", type=column_kind, action="append", default=[], metavar="COLUMN=KIND", help=words)
    words = "the cells that mean no value, with commas between, such as NA,-999; '' for none but empty ones"
    add("--missing", type=lambda text: [cell.strip() for cell in text.split(",")], metavar="CELLS", help=words)
    add("--case", choices=("keep", "ignore"), help="whether names that differ only in letter case are told apart")
    add("--gaps", choices=("fill", "ignore"), help="whether the steps that a series skips count as missing values")


def add_computing(parser: Parser) -> None:
    add = parser.add_argument
    words = "kernels for the processor (default) or for an NVIDIA GPU, or NumPy in float64"
    add("--target", choices=("cpu", "cuda", "reference"), default="cpu", help=words)
    add("--seed", type=at_least(0), metavar="N", help="decides all random numbers (default: 0)")
    add("--threads", type=at_least(1), metavar="N", help="use at most this many cores")


def setting(text: str) -> tuple[str, str]:
    name, _, value = (part.strip() for part in text.partition("="))
    if not (name and value):
        raise argparse.ArgumentTypeError(f"expected a name, `=` and a value, not `{text}`")
    return normal_name(name), value


def column_kind(text: str) -> tuple[str, str]:
    name, _, kind = text.rpartition("=")
    if not name or kind not in KINDS:
        raise argparse.ArgumentTypeError(f"expected a column, `=` and one of {', '.join(KINDS)}, not `{text}`")
    return name, kind


def shape(text: str) -> tuple[str, list[int]]:
    name, sizes = setting(text)
    return name, [at_least(1)(size) for size in sizes.strip("[]").split(",")]


def class_weights(text: str) -> str | dict[str, float]:
    """A name may itself hold commas and `=`: it ends at a number that a comma or the end follows."""
    pair = r"(.+?)=\s*([-+.\deE]+)\s*(?:,|$)"
    if text != "balanced" and (not text or re.sub(pair, "", text)):
        raise argparse.ArgumentTypeError(f"expected `balanced`, or classes and weights such as spam=5, not `{text}`")
    weight = number(float, lambda value: 0 <= value < math.inf, "a weight, at least 0")
    return {name.strip(): weight(value) for name, value in re.findall(pair, text)} or text


def number(kind: type[float], is_fit: Callable[[float], bool], expected: str) -> Callable[[str], Any]:
    def read(text: str) -> float:
        try:
            if is_fit(value := kind(text)):
                return value
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"expected {expected}, not `{text}`")

    return read


def at_least(least: int) -> Callable[[str], Any]:
    return number(int, lambda value: value >= least, f"a whole number, at least {least}")


fraction = number(float, lambda value: 0 <= value < 1, "a fraction below 1, such as 0.2")
temperature = number(float, lambda value: 0 <= value < math.inf, "a number, at least 0")
