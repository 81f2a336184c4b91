"""The commands and their options."""

import argparse
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from nndsl.cli.terminal import harmless

STAGES = ("tree", "graph", "program", "plan", "source", "llvm", "assembly", "ptx")
SPEC = "a .zoo file, or the name of a shipped spec"
SPEC_OR_MODEL = "a .zoo file, the name of a shipped spec, a .safetensors model, or an .onnx file"

Parser = argparse.ArgumentParser


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **settings)

    def error(self, message: str) -> NoReturn:
        super().error(harmless(message))


class _Version(argparse.Action):
    """Looks the version up only when asked, as that is slow."""

    def __call__(self, parser: Parser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print(f"nndsl {version('nndsl')}")
        parser.exit()


def parse_arguments(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = _Parser(
        prog="nndsl",
        description="Write a neural network as a few lines of text; draw it, compile it, train it and run it.",
        epilog="example:\n  nndsl demo\n\n`nndsl COMMAND --help` tells more of each command.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (add_options, summary, example) in COMMANDS.items():
        command = commands.add_parser(
            name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.", epilog=f"example:\n  {example}"
        )
        add_options(command)
        if name in ("zoo", "import", "devices"):
            continue
        add = command.add_argument
        add(
            "-D",
            dest="params",
            type=_setting,
            action="append",
            default=[],
            metavar="NAME=VALUE",
            help="set a parameter",
        )
        add("--network", metavar="NAME", help="use this network of the file, not its last")
    options = parser.parse_args(arguments)
    if options.command == "run" and (fault := _fault_in_run(options)):
        commands.choices["run"].error(fault)
    return options


def _zoo(parser: Parser) -> None:
    parser.add_argument("name", metavar="NAME", nargs="?", help="the spec to print")


def _check(parser: Parser) -> None:
    parser.add_argument("spec", metavar="SPEC", help=SPEC_OR_MODEL)
    _shapes(parser)


def _draw(parser: Parser) -> None:
    parser.add_argument("specs", metavar="SPEC", nargs="+", help=SPEC_OR_MODEL)
    _output(parser, "FILE", "the .svg, .png, .pdf or .dot file to write", required=True)
    parser.add_argument("--view", default="zoo", help="zoo (default), layers, cell or unrolled")
    parser.add_argument("--theme", default="zoo", help="zoo (default), dark, colorblind or print")
    parser.add_argument("--legend", action="store_true", help="explain the cells and edges in use")
    parser.add_argument("--cell", metavar="NAME", help="the cell to show in the cell view")
    parser.add_argument("--watch", action="store_true", help="draw again whenever a file is saved, until Ctrl-C")


def _compile(parser: Parser) -> None:
    _check(parser)
    parser.add_argument("--emit", choices=STAGES, metavar="STAGE", help=f"print a stage: {', '.join(STAGES)}")
    parser.add_argument("--training", action="store_true", help="compile a training step, not inference")
    _output(parser, "PATH", "write the stage to this file")
    _computing(parser)


def _train(parser: Parser) -> None:
    add = parser.add_argument
    add("spec", metavar="SPEC", help=SPEC)
    add("--data", type=Path, required=True, metavar="FILE", help="a CSV table, a text, or an .npy, .npz or IDX file")
    _targets(parser, "the targets, in a file of their own")
    add(
        "--holdout",
        type=_fraction,
        default=0.0,
        metavar="FRACTION",
        help="keep this share out of training, and score it",
    )
    add("--window", type=_at_least(1), metavar="STEPS", help="cut a text or a series into sequences of this length")
    add("--by", metavar="COLUMN", help="the column that tells which sequence each row of a table belongs to")
    add("--classes", action="store_true", help="take targets that are whole numbers as classes, whatever the output")
    add(
        "--trend",
        type=_at_least(0),
        metavar="STEPS",
        help="forecast each value less a moving average this long; 0 for never (default: in a column with a trend)",
    )
    add("--epochs", type=_at_least(1), metavar="N", help="passes over the data, in place of the spec's")
    add("--batch", type=_at_least(1), metavar="N", help="rows in a training step, in place of the spec's")
    add("--plot", type=Path, metavar="FILE", help="draw the learning curve to an .svg, .png or .pdf file")
    _output(parser, "MODEL", "the .safetensors file to write", required=True)
    _computing(parser)


def _run(parser: Parser) -> None:
    add = parser.add_argument
    _check(parser)
    add("--input", type=Path, metavar="FILE", help="a CSV table, a text, or an .npy, .npz or IDX file")
    _targets(parser, "the right answers: print the score in place of the rows")
    _output(parser, "FILE", "write a .csv, .npy or .npz file, or generated text; or draw images or a forecast as .png")
    _weights_and_read(parser)
    making = parser.add_mutually_exclusive_group().add_argument
    making("--generate", type=_at_least(1), metavar="STEPS", help="continue --prime or --input by this many steps")
    making("--sample", type=_at_least(1), metavar="N", help="draw this many new examples; takes no --input")
    add("--prime", metavar="TEXT", help="the text, or the state, to continue")
    add("--temperature", type=_temperature, metavar="T", help="in generating or settling: 0 takes the likeliest")
    add("--sweeps", type=_at_least(1), metavar="N", help="let a symmetric network settle for at most this long")
    _computing(parser)


def _import(parser: Parser) -> None:
    parser.add_argument("file", metavar="FILE", help="an .onnx file")
    _output(parser, "DIR", "the folder to write the spec and the model file to", required=True)
    words = "fix the last sizes of one of the file's inputs, such as image=3,224,224"
    parser.add_argument("--shape", type=_shape, action="append", default=[], metavar="INPUT=SIZES", help=words)
    parser.add_argument("--force", action="store_true", help="replace files of the same names")


def _export(parser: Parser) -> None:
    _check(parser)
    _output(parser, "FILE", "the .onnx file to write", required=True)
    _weights_and_read(parser)
    parser.add_argument("--lengths", action="store_true", help="take the length of each sequence as an input too")
    parser.add_argument("--seed", type=_at_least(0), metavar="N", help="decides the starting weights (default: 0)")


def _demo(parser: Parser) -> None:
    _output(parser, "DIR", "the folder to write to (default: nndsl-demo)", default=Path("nndsl-demo"))
    _computing(parser)


COMMANDS: dict[str, tuple[Callable[[Parser], None], str, str]] = {
    "zoo": (_zoo, "list the shipped specs, or print one to start from", "nndsl zoo\n  nndsl zoo echo_state"),
    "check": (_check, "find a spec's errors, or list its layers and weights", "nndsl check lstm -D width=64"),
    "draw": (_draw, "draw one or more networks", "nndsl draw lenet autoencoder -o networks.svg"),
    "compile": (_compile, "build a network's kernels, or print a stage", "nndsl compile lenet --emit program"),
    "train": (
        _train,
        "train a network on a file of data, and save the model",
        "nndsl train feed_forward --data penguins.csv --predict species --holdout 0.2 -o penguins.safetensors",
    ),
    "run": (
        _run,
        "run a model on a file of data, score it, or let it generate or sample",
        "nndsl run penguins.safetensors --input penguins.csv -o species.csv\n"
        '  nndsl run plays.safetensors --generate 500 --prime "ROMEO:"\n'
        "  nndsl run digits.safetensors --sample 64 -o digits.png",
    ),
    "import": (_import, "turn an ONNX file into a spec and a model", "nndsl import resnet18.onnx -o resnet"),
    "export": (_export, "write a model as an ONNX file", "nndsl export penguins.safetensors -o penguins.onnx"),
    "devices": (lambda parser: None, "list what each target can run on here", "nndsl devices"),
    "demo": (_demo, "draw, train and score a small network on shipped data", "nndsl demo -o first-try"),
}


def _fault_in_run(options: argparse.Namespace) -> str | None:
    if options.generate is None:
        if options.prime is not None:
            return "--prime goes with --generate"
        data = options.input or options.labels or options.predict or options.columns or options.ignore
        if options.sample and (data or options.read):
            return "--sample takes no data, and does not go with --read"
        return None if options.input or options.sample else "give --input FILE, --generate STEPS or --sample N"
    if options.labels or options.predict or options.read or options.sweeps:
        return "--generate does not go with --labels, --predict, --read or --sweeps"
    return "give --prime or --input, not both" if options.prime is not None and options.input else None


def _output(parser: Parser, metavar: str, words: str, **settings: Any) -> None:
    parser.add_argument("-o", "--output", type=Path, metavar=metavar, help=words, **settings)


def _shapes(parser: Parser) -> None:
    words = "the shape of a layer that takes it from data, such as x=4 or image=1,28,28"
    parser.add_argument("--shape", type=_shape, action="append", default=[], metavar="LAYER=SIZES", help=words)


def _weights_and_read(parser: Parser) -> None:
    weights = parser.add_mutually_exclusive_group().add_argument
    weights(
        "--weights",
        type=Path,
        metavar="FILE",
        help="a .safetensors file of weights for a spec, or a PyTorch state_dict",
    )
    weights("--untrained", action="store_true", help="use a spec with its starting weights")
    parser.add_argument(
        "--read", action="append", default=[], metavar="LAYER", help="give this layer's values, not the outputs"
    )


def _targets(parser: Parser, labels: str) -> None:
    names: dict[str, Any] = {"action": "append", "default": [], "metavar": "COLUMNS"}
    either = parser.add_mutually_exclusive_group().add_argument
    either("--labels", type=Path, metavar="FILE", help=labels)
    either("--predict", **names, help="the column of the table that holds the targets; several, with commas between")
    parser.add_argument("--columns", **names, help="use just these columns as inputs")
    parser.add_argument("--ignore", **names, help="leave these columns out")


def _computing(parser: Parser) -> None:
    add = parser.add_argument
    words = "kernels for the processor (default) or for an NVIDIA GPU, or NumPy in float64"
    add("--target", choices=("cpu", "cuda", "reference"), default="cpu", help=words)
    add("--seed", type=_at_least(0), metavar="N", help="decides all random numbers (default: 0)")
    add("--threads", type=_at_least(1), metavar="N", help="use at most this many cores")


def _setting(text: str) -> tuple[str, str]:
    name, _, value = (part.strip() for part in text.partition("="))
    if not (name and value):
        raise argparse.ArgumentTypeError(f"expected a name, `=` and a value, not `{text}`")
    return name, value


def _shape(text: str) -> tuple[str, list[int]]:
    name, sizes = _setting(text)
    return name, [_at_least(1)(size) for size in sizes.strip("[]").split(",")]


def _number(kind: type[float], is_fit: Callable[[float], bool], expected: str) -> Callable[[str], Any]:
    def read(text: str) -> float:
        try:
            if is_fit(number := kind(text)):
                return number
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"expected {expected}, not `{text}`")

    return read


def _at_least(least: int) -> Callable[[str], Any]:
    return _number(int, lambda number: number >= least, f"a whole number, at least {least}")


_fraction = _number(float, lambda number: 0 <= number < 1, "a fraction below 1, such as 0.2")
_temperature = _number(float, lambda number: 0 <= number < math.inf, "a number, at least 0")
