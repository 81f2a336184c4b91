"""The options that several commands share, and the parsers of their values."""

import argparse
import math
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from nndsl.syntax.diagnostics import normal_name

Parser = argparse.ArgumentParser
KINDS = ("number", "category", "identifier", "time", "text")  # the schema's, which is slow to import
SPEC = "a .zoo file, or the name of a shipped spec"
DATA = "a table (CSV, .xlsx, Parquet, JSON Lines), a text, arrays (.npy, .npz, IDX), images; - is standard input"
SHAPE = "the shape of a layer that takes it from data, such as x=4 or image=1,28,28"
SPEC_OR_MODEL = "a .zoo file, the name of a shipped spec, a .safetensors model, or an .onnx file"


def add_json(parser: Parser, what: str = "the result") -> None:
    """The command then prints with `terminal.show_json`. An error is printed as JSON too, by `main`."""
    parser.add_argument("--json", action="store_true", help=f"print {what} as JSON")


def add_parameters(parser: Parser, words: str = "set a parameter") -> None:
    add = parser.add_argument
    add("-D", dest="params", type=setting, action="append", default=[], metavar="NAME=VALUE", help=words)
    add("--network", type=normal_name, metavar="NAME", help="use this network of the file, not its last")


def add_output(parser: Parser, metavar: str, words: str, **settings: Any) -> None:
    parser.add_argument("-o", "--output", type=Path, metavar=metavar, help=words, **settings)


def add_shapes(parser: Parser, metavar: str = "LAYER=SIZES", words: str = SHAPE) -> None:
    parser.add_argument("--shape", type=shape, action="append", default=[], metavar=metavar, help=words)


def add_spec(parser: Parser) -> None:
    parser.add_argument("spec", metavar="SPEC", help=SPEC_OR_MODEL)
    add_parameters(parser)
    add_shapes(parser)


def add_pixels(parser: Parser) -> None:
    words = "how a model from elsewhere takes images: imagenet, unit (0 to 1), signed (-1 to 1), raw, or MEAN/STD"
    parser.add_argument("--pixels", metavar="SCALING", help=words)


def add_weights_and_read(parser: Parser) -> None:
    weights = parser.add_mutually_exclusive_group().add_argument
    words = "a .safetensors file of weights for a spec, or a PyTorch state_dict"
    weights("--weights", type=Path, metavar="FILE", help=words)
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


def add_training(parser: Parser, spec: str = SPEC) -> None:
    """What `train` and `sweep` share."""
    add = parser.add_argument
    add("spec", metavar="SPEC", help=spec)
    add("--data", type=Path, required=True, metavar="FILE", help=DATA)
    add_targets(parser, "the targets, in a file of their own")
    words = "keep this share out of training, and score it"
    add("--holdout", type=fraction, default=0.0, metavar="FRACTION", help=words)
    add("--window", type=at_least(1), metavar="STEPS", help="cut a text or a series into sequences of this length")
    add("--by", metavar="COLUMN", help="the column that tells which sequence each row of a table belongs to")
    add("--classes", action="store_true", help="take targets that are whole numbers as classes, whatever the output")
    words = "forecast each value less a moving average this long; 0 for never (default: in a column with a trend)"
    add("--trend", type=at_least(0), metavar="STEPS", help=words)
    add("--epochs", type=at_least(1), metavar="N", help="passes over the data, in place of the spec's")
    add("--batch", type=at_least(1), metavar="N", help="rows in a training step, in place of the spec's")
    add("--optimizer", metavar="TEXT", help="such as 'adam(0.01)' or 'sgd(0.1, momentum=0.9)', in place of the spec's")
    add("--schedule", metavar="TEXT", help="constant, linear, cosine, 'exponential(0.9)' or 'step(10, 0.1)'")
    add("--warmup", metavar="EPOCHS", help="raise the rate from 0 over this many epochs, which may be a fraction")
    words = "stop after this many epochs with no lower loss on validation rows, and keep the best weights"
    add("--patience", type=at_least(1), metavar="N", help=words)
    words = "`balanced`, or how much some classes count, such as spam=5,ham=1"
    add("--class-weight", type=class_weights, metavar="WEIGHTS", help=words)


def add_computing(parser: Parser) -> None:
    add = parser.add_argument
    words = "kernels for the processor (default) or for an NVIDIA GPU, or NumPy in float64"
    add("--target", choices=("cpu", "cuda", "reference"), default="cpu", help=words)
    add("--seed", type=at_least(0), metavar="N", help="decides all random numbers (default: 0)")
    add("--threads", type=at_least(1), metavar="N", help="use at most this many cores")


def settle_options(options: argparse.Namespace) -> dict[str, Any]:
    """The options that replace those of the spec's `settle` line."""
    given = {"steps": options.sweeps, "temperature": options.temperature}
    return {name: value for name, value in given.items() if value is not None}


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
        with suppress(ValueError):
            if is_fit(value := kind(text)):
                return value
        raise argparse.ArgumentTypeError(f"expected {expected}, not `{text}`")

    return read


def at_least(least: int) -> Callable[[str], Any]:
    return number(int, lambda value: value >= least, f"a whole number, at least {least}")


fraction = number(float, lambda value: 0 <= value < 1, "a fraction below 1, such as 0.2")
temperature = number(float, lambda value: 0 <= value < math.inf, "a number, at least 0")
