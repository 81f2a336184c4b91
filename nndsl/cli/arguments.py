"""The commands and their options."""

import argparse
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from nndsl.cli.options import (
    Parser,
    add_computing,
    add_json,
    add_output,
    add_parameters,
    add_shapes,
    add_targets,
    add_weights_and_read,
    at_least,
    class_weights,
    fraction,
    shape,
    temperature,
)
from nndsl.cli.terminal import harmless
from nndsl.syntax.characters import normal_name

STAGES = ("tree", "graph", "program", "passes", "plan", "source", "llvm", "assembly", "ptx")
SPEC = "a .zoo file, or the name of a shipped spec"
DATA = "a table (CSV, .xlsx, Parquet, JSON Lines), a text, arrays (.npy, .npz, IDX), images; - is standard input"
SPEC_OR_MODEL = "a .zoo file, the name of a shipped spec, a .safetensors model, or an .onnx file"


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


@dataclass(frozen=True)
class Command:
    """It runs as `execute(options)` in the module of its name. `fault` finds options that do not go together."""

    add_options: Callable[[Parser], None]
    summary: str
    examples: Sequence[str]
    fault: Callable[[argparse.Namespace], str | None] = lambda options: None


def parse_arguments(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser, commands = parsers()
    options, spare = parser.parse_known_args(arguments)
    if fault := _unrecognized(spare, options) if spare else COMMANDS[options.command].fault(options):
        commands[options.command].error(fault)
    return options


def _unrecognized(spare: Sequence[str], options: argparse.Namespace) -> str:
    lacks_file = options.command == "run" and not (options.input or options.sample)
    is_file = spare[0] == "--data" or not spare[0].startswith("-")
    advice = "; give the file to run on with --input FILE" * (lacks_file and is_file)
    return f"unrecognized arguments: {' '.join(spare)}{advice}"


def parsers() -> tuple[Parser, Mapping[str, Parser]]:
    """That of the program, and those of its commands."""
    parser = _Parser(
        prog="nndsl",
        description="Write a neural network as a few lines of text; draw it, compile it, train it and run it.",
        epilog="example:\n  nndsl demo\n\n`nndsl COMMAND --help` tells more of each command.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in COMMANDS.items():
        description = f"{command.summary[0].upper()}{command.summary[1:]}."
        epilog = "\n  ".join(["example:", *command.examples])
        command.add_options(commands.add_parser(name, help=command.summary, description=description, epilog=epilog))
    return parser, commands.choices


def _zoo(parser: Parser) -> None:
    parser.add_argument("name", metavar="NAME", nargs="?", help="the spec to print")
    add_json(parser)


def _spec(parser: Parser) -> None:
    parser.add_argument("spec", metavar="SPEC", help=SPEC_OR_MODEL)
    add_parameters(parser)
    add_shapes(parser)


def _check(parser: Parser) -> None:
    _spec(parser)
    add_json(parser, "the layers and weights, or the error,")


def _fmt(parser: Parser) -> None:
    words = "a .zoo file; a folder of them; or - for standard input, which is formatted to standard output"
    parser.add_argument("files", metavar="FILE", nargs="+", help=words)
    parser.add_argument("--check", action="store_true", help="change nothing: list what would change, and exit with 1")


def _completion(parser: Parser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh", "fish"), metavar="SHELL", help="bash, zsh or fish")


def _draw(parser: Parser) -> None:
    parser.add_argument("specs", metavar="SPEC", nargs="+", help=SPEC_OR_MODEL)
    add_output(parser, "FILE", "the .svg, .png, .pdf or .dot file to write", required=True)
    parser.add_argument("--view", default="zoo", help="zoo (default), layers, cell or unrolled")
    parser.add_argument("--theme", default="zoo", help="zoo (default), dark, colorblind or print")
    parser.add_argument("--legend", action="store_true", help="explain the cells and edges in use")
    parser.add_argument("--cell", type=normal_name, metavar="NAME", help="the cell to show in the cell view")
    parser.add_argument("--watch", action="store_true", help="draw again whenever a file is saved, until Ctrl-C")
    add_parameters(parser)
    add_shapes(parser)


def _compile(parser: Parser) -> None:
    _spec(parser)
    parser.add_argument("--emit", choices=STAGES, metavar="STAGE", help=f"print a stage: {', '.join(STAGES)}")
    parser.add_argument("--training", action="store_true", help="compile a training step, not inference")
    for name, usual, what in (("--batch", 32, "rows"), ("--steps", 128, "steps of time")):
        words = f"for `cuda`, the {what} of the calls to compile for (default: {usual})"
        parser.add_argument(name, type=at_least(1), default=usual, metavar="N", help=words)
    add_output(parser, "PATH", "write the stage to this file")
    add_computing(parser)


def _training(parser: Parser, spec: str = SPEC) -> None:
    """What `train` and `sweep` share."""
    add = parser.add_argument
    add("spec", metavar="SPEC", help=spec)
    add("--data", type=Path, required=True, metavar="FILE", help=DATA)
    add_targets(parser, "the targets, in a file of their own")
    add(
        "--holdout",
        type=fraction,
        default=0.0,
        metavar="FRACTION",
        help="keep this share out of training, and score it",
    )
    add("--window", type=at_least(1), metavar="STEPS", help="cut a text or a series into sequences of this length")
    add("--by", metavar="COLUMN", help="the column that tells which sequence each row of a table belongs to")
    add("--classes", action="store_true", help="take targets that are whole numbers as classes, whatever the output")
    add(
        "--trend",
        type=at_least(0),
        metavar="STEPS",
        help="forecast each value less a moving average this long; 0 for never (default: in a column with a trend)",
    )
    add("--epochs", type=at_least(1), metavar="N", help="passes over the data, in place of the spec's")
    add("--batch", type=at_least(1), metavar="N", help="rows in a training step, in place of the spec's")
    add("--optimizer", metavar="TEXT", help="such as 'adam(0.01)' or 'sgd(0.1, momentum=0.9)', in place of the spec's")
    add("--schedule", metavar="TEXT", help="constant, linear, cosine, 'exponential(0.9)' or 'step(10, 0.1)'")
    add("--warmup", metavar="EPOCHS", help="raise the rate from 0 over this many epochs, which may be a fraction")
    words = "stop after this many epochs with no lower loss on validation rows, and keep the best weights"
    add("--patience", type=at_least(1), metavar="N", help=words)
    words = "`balanced`, or how much some classes count, such as spam=5,ham=1"
    add("--class-weight", type=class_weights, metavar="WEIGHTS", help=words)


def _sweep(parser: Parser) -> None:
    add = parser.add_argument
    add_parameters(parser, "the values to try for a parameter, with commas between: width=8,32,128")
    _training(parser)
    parser.set_defaults(holdout=0.2)
    add("--plot", type=Path, metavar="FILE", help="also draw the chart to this .svg, .png or .pdf file")
    add_output(parser, "DIR", "the folder for the results, the chart and the best model", required=True)
    where = parser.add_mutually_exclusive_group().add_argument
    where("--workers", type=at_least(1), metavar="N", help="run this many trials at once (default: one for each core)")
    where("--scheduler", metavar="ADDRESS", help="run the trials on this Dask cluster, such as tcp://127.0.0.1:8786")
    add("--resume", action="store_true", help="changes nothing: a sweep always goes on where it was stopped")
    add_computing(parser)
    add_json(parser, "all the trials and the best")


def _train(parser: Parser) -> None:
    add = parser.add_argument
    add_parameters(parser)
    _training(parser, f"{SPEC}; or a .safetensors or .onnx model, to go on from its weights")
    add("--plot", type=Path, metavar="FILE", help="draw the learning curve to an .svg, .png or .pdf file")
    add_output(parser, "MODEL", "the .safetensors file to write", required=True)
    add("--resume", action="store_true", help="go on where the same command was stopped")
    _add_pixels(parser)
    add_json(parser, "the scores and the history")
    add_computing(parser)


def _run(parser: Parser) -> None:
    add = parser.add_argument
    _spec(parser)
    add("--input", type=Path, metavar="FILE", help=DATA)
    add_targets(parser, "the right answers: print the score and a confusion matrix in place of the rows")
    add_output(
        parser, "FILE", "write a .csv, .xlsx, .parquet, .jsonl, .npy or .npz file, or generated text; or draw a .png"
    )
    words = "copy these columns of the table, such as an id, to the front of the rows; --generate continues a date"
    add("--keep", action="append", default=[], metavar="COLUMNS", help=words)
    add_weights_and_read(parser)
    _add_pixels(parser)
    making = parser.add_mutually_exclusive_group().add_argument
    making("--generate", type=at_least(1), metavar="STEPS", help="continue --prime or --input by this many steps")
    making("--sample", type=at_least(1), metavar="N", help="draw this many new examples; takes no --input")
    add("--prime", metavar="TEXT", help="the text, or the state, to continue")
    add("--temperature", type=temperature, metavar="T", help="in generating or settling: 0 takes the likeliest")
    add("--sweeps", type=at_least(1), metavar="N", help="let a symmetric network settle for at most this long")
    add_json(parser, "the scores, the confusion matrix, the counts of filled cells and, with no -o, the rows")
    add_computing(parser)


def _add_pixels(parser: Parser) -> None:
    words = "how a model from elsewhere takes images: imagenet, unit (0 to 1), signed (-1 to 1), raw, or MEAN/STD"
    parser.add_argument("--pixels", metavar="SCALING", help=words)


def _import(parser: Parser) -> None:
    parser.add_argument("file", metavar="FILE", help="an .onnx file")
    add_output(parser, "DIR", "the folder to write the spec and the model file to", required=True)
    words = "fix the last sizes of one of the file's inputs, such as image=3,224,224"
    parser.add_argument("--shape", type=shape, action="append", default=[], metavar="INPUT=SIZES", help=words)
    _add_pixels(parser)
    parser.add_argument("--force", action="store_true", help="replace files of the same names")
    add_json(parser, "what was written")


def _export(parser: Parser) -> None:
    _spec(parser)
    add_output(parser, "FILE", "the .onnx file to write", required=True)
    add_weights_and_read(parser)
    parser.add_argument("--lengths", action="store_true", help="take the length of each sequence as an input too")
    parser.add_argument("--seed", type=at_least(0), metavar="N", help="decides the starting weights (default: 0)")


def _demo(parser: Parser) -> None:
    add_output(parser, "DIR", "the folder to write to (default: nndsl-demo)", default=Path("nndsl-demo"))
    add_parameters(parser)
    add_computing(parser)


def _fault_in_run(options: argparse.Namespace) -> str | None:
    if options.json and (options.generate or options.sample):
        return "--json does not go with --generate or --sample: write their rows with -o FILE.jsonl"
    if options.keep and not options.input:
        return "--keep names columns of --input FILE"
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


COMMANDS = {
    "zoo": Command(_zoo, "list the shipped specs, or print one to start from", ["nndsl zoo", "nndsl zoo echo_state"]),
    "check": Command(_check, "find a spec's errors, or list its layers and weights", ["nndsl check lstm -D width=64"]),
    "fmt": Command(_fmt, "format specs, keeping their comments", ["nndsl fmt mine.zoo", "nndsl fmt --check ."]),
    "draw": Command(_draw, "draw one or more networks", ["nndsl draw lenet autoencoder -o networks.svg"]),
    "compile": Command(_compile, "build a network's kernels, or print a stage", ["nndsl compile lenet --emit program"]),
    "train": Command(
        _train,
        "train a network on a file of data, and save the model",
        ["nndsl train feed_forward --data penguins.csv --predict species --holdout 0.2 -o penguins.safetensors"],
    ),
    "sweep": Command(
        _sweep,
        "train with each combination of parameters, score them on validation rows, and keep the best",
        ["nndsl sweep feed_forward -D width=8,32,128 -D rate=0.01,0.001 --data penguins.csv --predict species -o out"],
        lambda options: None if options.holdout else "a sweep scores its trials on a holdout, so --holdout cannot be 0",
    ),
    "run": Command(
        _run,
        "run a model on a file of data, score it, or let it generate or sample",
        [
            "nndsl run penguins.safetensors --input penguins.csv -o species.csv",
            'nndsl run plays.safetensors --generate 500 --prime "ROMEO:"',
            "nndsl run digits.safetensors --sample 64 -o digits.png",
        ],
        _fault_in_run,
    ),
    "import": Command(_import, "turn an ONNX file into a spec and a model", ["nndsl import resnet18.onnx -o resnet"]),
    "export": Command(_export, "write a model as an ONNX file", ["nndsl export penguins.safetensors -o penguins.onnx"]),
    "devices": Command(add_json, "list what each target can run on here", ["nndsl devices"]),
    "demo": Command(_demo, "draw, train and score a small network on shipped data", ["nndsl demo -o first-try"]),
    "completion": Command(
        _completion,
        "print the script that makes the Tab key complete these commands",
        ['eval "$(nndsl completion bash)"', 'eval "$(nndsl completion zsh)"', "nndsl completion fish | source"],
    ),
}
