"""The grammar of the command line: each command with its options and help, and the parsers of their values.

It is loaded for `--help` and at each press of the Tab key, so it imports nothing that is slow.
"""

import argparse
import glob
import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from nndsl.cli.terminal import escape_controls
from nndsl.syntax.diagnostics import normal_name

REPEATED: dict[str, Any] = {"action": "append", "default": []}  # the settings of an option that may come many times
STAGES = ("tree", "graph", "program", "passes", "plan", "source", "llvm", "assembly", "ptx")
KINDS = ("number", "category", "identifier", "time", "text")  # a copy, as `data/tables/schema.py` is slow to import
SPEC = "a .zoo file, or the name of a shipped spec"
DATA = "a table (CSV, .xlsx, Parquet, JSON Lines), a text, arrays (.npy, .npz, IDX), images, WAV; - is standard input"
RECORDING = "--events, --units, --skip and --dt"
SPEC_OR_MODEL = "a .zoo file, the name of a shipped spec, a .safetensors model, or an .onnx file"


class CommandParser(argparse.ArgumentParser):
    """Takes no abbreviated options, and keeps the line breaks of examples."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **settings)

    def error(self, message: str) -> NoReturn:
        super().error(escape_controls(message))

    def add_flag(self, name: str, words: str) -> None:
        self.add_argument(name, action="store_true", help=words)

    def add_json(self, what: str = "the result") -> None:
        """The command then prints with `terminal.show_json`, and `main` prints an error as JSON too."""
        self.add_flag("--json", f"print {what} as JSON")

    def add_output(self, metavar: str, words: str, **settings: Any) -> None:
        self.add_argument("-o", "--output", type=Path, metavar=metavar, help=words, **settings)


class _Version(argparse.Action):
    """Looks the version up only when asked, as that is slow."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print(f"nndsl {version('nndsl')}")
        parser.exit()


class _Wildcards(argparse.Action):
    """Expands `*` and `?`, which Windows shells leave to the program. A file of that very name comes first."""

    def __call__(self, _: argparse.ArgumentParser, options: argparse.Namespace, names: Any, __: Any = None) -> None:
        def matches(name: str) -> list[str]:
            is_pattern = re.search("[*?]", name) and not os.path.lexists(name)
            return sorted(glob.glob(name.replace("[", "[[]"))) if is_pattern else []  # noqa: PTH207

        setattr(options, self.dest, [match for name in names for match in matches(name) or [name]])


def parse_arguments(arguments: Sequence[str] | None) -> argparse.Namespace:
    """Exits with status 2 on wrong usage. None stands for the arguments of this process."""
    parser, commands = parsers()
    options, spare = parser.parse_known_args(arguments)
    error = commands[options.command].error
    if spare:
        lacks_file = options.command == "run" and not (options.input or options.sample or options.steps)
        is_file = spare[0] == "--data" or not spare[0].startswith("-")
        advice = "; give the file to run on with --input FILE" if lacks_file and is_file else ""
        error(f"unrecognized arguments: {' '.join(spare)}{advice}")
    if options.command == "sweep" and not options.data:
        error("the following arguments are required: --data")
    if options.command == "sweep" and not options.holdout:
        error("a sweep scores its trials on a holdout, so --holdout cannot be 0")
    if getattr(options, "edge_list", None) and getattr(options, "weights", None):
        error("--edge-list does not go with --weights, which gives every arrow its pairs")
    if getattr(options, "base", None) is not None and not options.edge_list:
        error("--base goes with --edge-list")
    if options.command == "run" and (message := _run_usage_error(options)):
        error(message)
    if options.command == "compile" and (message := _compile_usage_error(options)):
        error(message)
    return options


def _compile_usage_error(options: argparse.Namespace) -> str | None:
    if options.precision not in (None, "float32") and (options.target != "cpu" or options.training):
        return "--precision is for running on the processor: it takes no --training or --target"
    if options.output and not options.emit:
        is_plain = options.target == "cpu" and not options.training
        return None if is_plain else "a library runs a model on the processor: it takes no --training or --target"
    if options.platform or options.cpu or options.weights or options.untrained or options.read:
        return "--for, --cpu, --weights, --untrained and --read are for a library: give -o FILE, and no --emit"
    return "--edge-list is for a library: give -o FILE, and no --emit" if options.edge_list else None


def records(options: argparse.Namespace) -> bool:
    """Whether `run` has an option that only values over time can honour."""
    return bool(options.events or options.units) or options.skip is not None or options.dt is not None


def _run_usage_error(options: argparse.Namespace) -> str | None:
    if options.json and (options.generate or options.sample or options.steps):
        return "--json does not go with --generate, --sample or --steps: write their rows with -o FILE.jsonl"
    if options.text and (options.input or options.labels or options.sample or options.steps):
        return "--text does not go with --input, --labels, --sample or --steps"
    others = options.generate or options.sample or options.json or options.labels or options.keep or options.sweeps
    if others and records(options):
        return f"{RECORDING} do not go with --generate, --sample, --json, --labels, --keep or --sweeps"
    if options.keep and not options.input:
        return "--keep names columns of --input FILE"
    if options.chat and not (options.generate and (options.prime or options.input)):
        return "--chat goes with --generate, and --prime or --input"
    if options.generate is None:
        for name in ("prime", "until", "top_k", "top_p"):
            if getattr(options, name) is not None:
                return f"--{name.replace('_', '-')} goes with --generate"
        data = options.input or options.labels or options.predict or options.columns or options.ignore
        if options.sample and (data or options.read):
            return "--sample takes no data, and does not go with --read"
        if options.steps and data:
            return "--steps runs a network that takes no data"
        is_asked = options.input or options.sample or options.steps or options.text
        return None if is_asked else "give --input FILE, --text TEXT, --generate STEPS, --sample N or --steps N"
    if options.labels or options.predict or options.read or options.sweeps:
        return "--generate does not go with --labels, --predict, --read or --sweeps"
    return "give --prime or --input, not both" if options.prime is not None and options.input else None


def parsers() -> tuple[CommandParser, Mapping[str, CommandParser]]:
    """The program's parser, and that of each command."""
    parser = CommandParser(
        prog="nndsl",
        description="Write a neural network as a few lines of text; draw it, compile it, train it and run it.",
        epilog="example:\n  nndsl demo\n\n`nndsl COMMAND --help` tells more of each command.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, *examples: str) -> CommandParser:
        description = f"{summary[0].upper()}{summary[1:]}."
        epilog = "\n  ".join(["example:", *examples])
        return commands.add_parser(name, help=summary, description=description, epilog=epilog)

    _spec_commands(command)
    _training_commands(command)
    _model_commands(command)
    _setup_commands(command)
    return parser, commands.choices


def _spec_commands(command: Callable[..., CommandParser]) -> None:
    parser = command("zoo", "list the shipped specs, or print one to start from", "nndsl zoo", "nndsl zoo echo_state")
    parser.add_argument("name", metavar="NAME", nargs="?", help="the spec to print")
    parser.add_json()

    parser = command("check", "find a spec's errors, or list its layers and weights", "nndsl check lstm -D width=64")
    add_spec(parser)
    parser.add_json("the layers and weights, or the error,")

    parser = command("fmt", "format specs, keeping their comments", "nndsl fmt mine.zoo", "nndsl fmt --check .")
    words = "a .zoo file; a folder of them; or - for standard input, which is formatted to standard output"
    parser.add_argument("files", metavar="FILE", nargs="+", action=_Wildcards, help=words)
    parser.add_flag("--check", "change nothing: list what would change, and exit with 1")

    parser = command("draw", "draw one or more networks", "nndsl draw lenet autoencoder -o networks.svg")
    parser.add_argument("specs", metavar="SPEC", nargs="+", action=_Wildcards, help=SPEC_OR_MODEL)
    parser.add_output("FILE", "the .svg, .png, .pdf or .dot file to write", required=True)
    parser.add_argument("--view", default="zoo", help="zoo (default), layers, cell or unrolled")
    parser.add_argument("--theme", default="zoo", help="zoo (default), dark, colorblind or print")
    parser.add_flag("--legend", "explain the cells and edges in use")
    parser.add_argument("--cell", type=normal_name, metavar="NAME", help="the cell or synapse to show in the cell view")
    parser.add_flag("--watch", "draw again whenever a file is saved, until Ctrl-C")
    add_parameters(parser)
    add_shapes(parser)

    examples = "nndsl compile amp.safetensors -o amp.so", "nndsl compile lenet --emit program"
    parser = command("compile", "make a library of a model, build a network's kernels, or print a stage", *examples)
    add_spec(parser)
    parser.add_output("PATH", "the library to write: .o, .a, .so, .dylib, .dll or .wasm; with --emit, the stage's file")
    words = "the library's platform: linux-x86_64, linux-arm64, macos-arm64, windows-x86_64, cortex-m7 or wasm32"
    parser.add_argument("--for", dest="platform", metavar="PLATFORM", help=words)
    words = "its processor, or `native` for this machine's (default: one that all recent machines of the platform have)"
    parser.add_argument("--cpu", metavar="NAME", help=words)
    words = "the longest sequence of a library that needs one; for `cuda`, the steps to compile for (default: 128)"
    parser.add_argument("--steps", type=at_least(1), metavar="N", help=words)
    add_weights_and_read(parser)
    parser.add_argument("--emit", choices=STAGES, metavar="STAGE", help=f"print a stage: {', '.join(STAGES)}")
    parser.add_flag("--training", "compile a training step, not inference")
    words = "for `cuda`, the rows of the calls to compile for (default: 32)"
    parser.add_argument("--batch", type=at_least(1), default=32, metavar="N", help=words)
    add_computing(parser)
    add_precision(parser)


def _training_commands(command: Callable[..., CommandParser]) -> None:
    example = "nndsl train feed_forward --data penguins.csv --predict species --holdout 0.2 -o penguins.safetensors"
    tuning = "nndsl train timm/resnet18.a1_in1k --data photos --holdout 0.2 -o photos.safetensors"
    parser = command("train", "train a network on a file of data, and save the model", example, tuning)
    add_parameters(parser)
    add_training(parser, f"{SPEC}; a .safetensors or .onnx model, to go on from; or a hub name or folder, to fine-tune")
    words = "put on a new head, and train the `head` (default for a hub model), the last N blocks too, or `all`"
    parser.add_argument("--tune", type=tuned_part, metavar="head|N|all", help=words)
    words = "draw the learning curve to an .svg, .png or .pdf file"
    parser.add_argument("--plot", type=Path, metavar="FILE", help=words)
    parser.add_output("MODEL", "the .safetensors file to write", required=True)
    parser.add_flag("--resume", "go on where the same command was stopped")
    add_edge_lists(parser)
    add_pixels(parser)
    parser.add_json("the scores and the history")
    add_computing(parser)

    summary = "train with each combination of parameters, score them on validation rows, and keep the best"
    grid = "-D width=8,32,128 -D rate=0.01,0.001"
    parser = command("sweep", summary, f"nndsl sweep feed_forward {grid} --data penguins.csv --predict species -o out")
    add_parameters(parser, "the values to try for a parameter, with commas between: width=8,32,128")
    add_training(parser, SPEC)
    parser.set_defaults(holdout=0.2)
    parser.add_argument("--plot", type=Path, metavar="FILE", help="also draw the chart to this .svg, .png or .pdf file")
    parser.add_output("DIR", "the folder for the results, the chart and the best model", required=True)
    where = parser.add_mutually_exclusive_group().add_argument
    where("--workers", type=at_least(1), metavar="N", help="run this many trials at once (default: one for each core)")
    where("--scheduler", metavar="ADDRESS", help="run the trials on this Dask cluster, such as tcp://127.0.0.1:8786")
    parser.add_flag("--resume", "changes nothing: a sweep always goes on where it was stopped")
    add_computing(parser)
    parser.add_json("all the trials and the best")


def _model_commands(command: Callable[..., CommandParser]) -> None:
    parser = command(
        "run",
        "run a model on a file of data, score it, or let it generate or sample",
        "nndsl run penguins.safetensors --input penguins.csv -o species.csv",
        'nndsl run plays.safetensors --generate 500 --prime "ROMEO:"',
        "nndsl run digits.safetensors --sample 64 -o digits.png",
        "nndsl run cortex.zoo --steps 10000 --dt 0.1ms --read cells -o raster.png",
    )
    add = parser.add_argument
    add_spec(parser)
    add("--input", type=Path, metavar="FILE", help=DATA)
    add("--text", **REPEATED, metavar="TEXT", help="a text for a pretrained model, or one to translate")
    add_targets(parser, "the right answers: print the score and a confusion matrix in place of the rows")
    words = "write a .csv, .xlsx, .parquet, .jsonl, .npy, .npz or .wav file, or generated text; or draw a .png"
    parser.add_output("FILE", words)
    words = "copy these columns of the table, such as an id, to the front of the rows; --generate continues a date"
    add("--keep", **REPEATED, metavar="COLUMNS", help=words)
    add_weights_and_read(parser)
    add_pixels(parser)
    making = parser.add_mutually_exclusive_group().add_argument
    making("--generate", type=at_least(1), metavar="STEPS", help="continue --prime or --input by this many steps")
    making("--sample", type=at_least(1), metavar="N", help="draw this many new examples; takes no --input")
    making("--steps", type=at_least(1), metavar="N", help="run a network that has time and no input for this long")
    parser.add_flag("--events", "give a row for each spike, with its step and its unit")
    words = "draw or write only these units, such as 0:50 or 3,7; after `NAME=`, of that --read alone"
    add("--units", type=chosen_units, **REPEATED, metavar="[NAME=]UNITS", help=words)
    add("--skip", type=at_least(0), metavar="STEPS", help="leave the first steps out of what is drawn or written")
    add("--dt", metavar="TIME", help="how long a step is, such as 0.1ms: gives times, and rates in Hz")
    add("--theme", default="zoo", help="of a chart: zoo (default), dark, colorblind or print")
    add("--prime", metavar="TEXT", help="the text, or the state, to continue")
    parser.add_flag("--chat", "have a pretrained model answer --prime, as the user's message in a chat")
    add("--temperature", type=temperature, metavar="T", help="in generating or settling: 0 takes the likeliest")
    add("--top-k", type=at_least(1), metavar="K", help="in generating, draw only from the K likeliest classes")
    add("--top-p", type=share, metavar="P", help="draw only from the likeliest classes that hold this share of chances")
    words = "stop generating at this character (\\n for a line break), state or token; a pretrained model at any text"
    add("--until", metavar="TOKEN", help=words)
    add("--sweeps", type=at_least(1), metavar="N", help="let a symmetric network settle for at most this long")
    parser.add_json("the scores, the confusion matrix, the counts of filled cells and, with no -o, the rows")
    add_computing(parser)
    add_precision(parser)

    parser = command(
        "import",
        "turn an ONNX file, or a pretrained model of the Hugging Face hub, into a spec and a model",
        "nndsl import resnet18.onnx -o resnet",
        "nndsl import distilbert/distilgpt2 -o gpt",
    )
    parser.add_argument("file", metavar="SOURCE", help="an .onnx file, a name on the hub, or a folder of its layout")
    parser.add_argument("--revision", metavar="NAME", help="a branch, tag or commit on the hub (default: main)")
    parser.add_output("DIR", "the folder to write the spec and the model file to", required=True)
    words = "fix the last sizes of one of the file's inputs, such as image=3,224,224"
    parser.add_argument("--shape", type=shape, **REPEATED, metavar="INPUT=SIZES", help=words)
    add_pixels(parser)
    parser.add_flag("--force", "replace files of the same names")
    parser.add_json("what was written")

    parser = command("export", "write a model as an ONNX file", "nndsl export penguins.safetensors -o penguins.onnx")
    add_spec(parser)
    parser.add_output("FILE", "the .onnx file to write", required=True)
    add_weights_and_read(parser)
    parser.add_flag("--lengths", "take the length of each sequence as an input too")
    parser.add_flag("--stream", "take the next steps and a state, and give the next state too")
    parser.add_argument("--seed", type=at_least(0), metavar="N", help="decides the starting weights (default: 0)")


def _setup_commands(command: Callable[..., CommandParser]) -> None:
    parser = command("devices", "list what each target can run on here", "nndsl devices")
    parser.add_json()

    parser = command("demo", "draw, train and score a small network on shipped data", "nndsl demo -o first-try")
    parser.add_output("DIR", "the folder to write to (default: nndsl-demo)", default=Path("nndsl-demo"))
    add_parameters(parser)
    add_computing(parser)

    examples = 'eval "$(nndsl completion bash)"', 'eval "$(nndsl completion zsh)"', "nndsl completion fish | source"
    parser = command("completion", "print the script that makes the Tab key complete these commands", *examples)
    parser.add_argument("shell", choices=("bash", "zsh", "fish"), metavar="SHELL", help="bash, zsh or fish")


def add_spec(parser: CommandParser) -> None:
    parser.add_argument("spec", metavar="SPEC", help=SPEC_OR_MODEL)
    add_parameters(parser)
    add_shapes(parser)


def add_parameters(parser: CommandParser, words: str = "set a parameter") -> None:
    parser.add_argument("-D", dest="params", type=setting, **REPEATED, metavar="NAME=VALUE", help=words)
    parser.add_argument(
        "--network", type=normal_name, metavar="NAME", help="use this network of the file, not its last"
    )


def add_shapes(parser: CommandParser) -> None:
    words = "the shape of a layer that takes it from data, such as x=4 or image=1,28,28"
    parser.add_argument("--shape", type=shape, **REPEATED, metavar="LAYER=SIZES", help=words)


def add_pixels(parser: CommandParser) -> None:
    words = "how a model from elsewhere takes images: imagenet, unit (0 to 1), signed (-1 to 1), raw, or MEAN/STD"
    parser.add_argument("--pixels", metavar="SCALING", help=words)


def add_edge_lists(parser: CommandParser) -> None:
    words = "a table with the source, target, weight and delay of each pair of a `random` arrow; once for each arrow"
    parser.add_argument("--edge-list", **REPEATED, metavar="[KEY=]FILE", help=words)
    parser.add_argument("--base", type=int, choices=(0, 1), help="the number of the first unit in an edge list")


def add_weights_and_read(parser: CommandParser) -> None:
    either = parser.add_mutually_exclusive_group().add_argument
    words = "a .safetensors file of weights for a spec, or a PyTorch state_dict"
    either("--weights", type=Path, metavar="FILE", help=words)
    either("--untrained", action="store_true", help="use a spec with its starting weights")
    add_edge_lists(parser)
    words = "give this layer's values, not the outputs"
    parser.add_argument("--read", type=normal_name, **REPEATED, metavar="LAYER", help=words)


def add_targets(parser: CommandParser, labels: str) -> None:
    add = parser.add_argument
    names: dict[str, Any] = REPEATED | {"metavar": "COLUMNS"}
    either = parser.add_mutually_exclusive_group().add_argument
    either("--labels", type=Path, metavar="FILE", help=labels)
    either("--predict", **names, help="the column of the table that holds the targets; several, with commas between")
    add("--columns", **names, help="use just these columns as inputs")
    add("--ignore", **names, help="leave these columns out")
    words = f"what a column holds, whatever it looks like: {', '.join(KINDS)}; once for each column"
    add("--kind", dest="kinds", type=column_kind, **REPEATED, metavar="COLUMN=KIND", help=words)
    words = 'the cells that mean no value, with commas between, such as NA,-999; "" for none but empty ones'
    add("--missing", type=lambda text: [cell.strip() for cell in text.split(",")], metavar="CELLS", help=words)
    add("--case", choices=("keep", "ignore"), help="whether names that differ only in letter case are told apart")
    add("--gaps", choices=("fill", "ignore"), help="whether the steps that a series skips count as missing values")


def add_training(parser: CommandParser, spec: str) -> None:
    """What `train` and `sweep` share."""
    add = parser.add_argument
    add("spec", metavar="SPEC", help=spec)
    add("--data", type=Path, metavar="FILE", help=DATA)
    add_targets(parser, "the targets, in a file of their own; for audio, the wet recording")
    words = "keep this share out of training, and score it; of audio, `train` keeps 0.1 out by default"
    add("--holdout", type=fraction, metavar="FRACTION", help=words)
    add(
        "--window",
        type=at_least(1),
        metavar="STEPS",
        help="cut a text, a series or audio into sequences of this length",
    )
    add("--by", metavar="COLUMN", help="the column that tells which sequence each row of a table belongs to")
    parser.add_flag("--classes", "take targets that are whole numbers as classes, whatever the output")
    words = "forecast each value less a moving average this long; 0 for never (default: in a column with a trend)"
    add("--trend", type=at_least(0), metavar="STEPS", help=words)
    add("--epochs", type=at_least(1), metavar="N", help="passes over the data, in place of the spec's")
    words = "how long a network with no input learns in an epoch, or the sweeps of `cd`, in place of the spec's"
    add("--steps", type=at_least(1), metavar="N", help=words)
    add("--batch", type=at_least(1), metavar="N", help="rows in a training step, in place of the spec's")
    add("--optimizer", metavar="TEXT", help="such as 'adam(0.01)' or 'sgd(0.1, momentum=0.9)', in place of the spec's")
    add("--schedule", metavar="TEXT", help='constant, linear, cosine, "exponential(0.9)" or "step(10, 0.1)"')
    add("--warmup", metavar="EPOCHS", help="raise the rate from 0 over this many epochs, which may be a fraction")
    words = "change each training image at random, such as 'flip,shift(4),crop(0.8)'; '' for none"
    add("--augment", type=lambda text: f"[{text.strip('[] ')}]", metavar="TEXT", help=words)
    words = "stop after this many epochs with no lower loss on validation rows, and keep the best weights"
    add("--patience", type=at_least(1), metavar="N", help=words)
    words = "`balanced`, or how much some classes count, such as spam=5,ham=1"
    add("--class-weight", type=class_weights, metavar="WEIGHTS", help=words)


def add_computing(parser: CommandParser) -> None:
    add = parser.add_argument
    words = "kernels for the processor (default) or for an NVIDIA GPU, or NumPy in float64"
    add("--target", choices=("cpu", "cuda", "reference"), default="cpu", help=words)
    add("--seed", type=at_least(0), metavar="N", help="decides all random numbers (default: 0)")
    add("--threads", type=at_least(1), metavar="N", help="use at most this many cores")


def add_precision(parser: CommandParser) -> None:
    words = "round the operands of large products to this, for speed and memory (default: float32)"
    parser.add_argument("--precision", choices=("float32", "bfloat16", "int8"), help=words)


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


def chosen_units(text: str) -> tuple[str | None, str]:
    name, _, units = text.rpartition("=")
    return normal_name(name.strip()) or None, units


def class_weights(text: str) -> str | dict[str, float]:
    """A name may itself hold commas and `=`: it ends at a number that a comma or the end follows."""
    pair = r"(.+?)=\s*([-+.\deE]+)\s*(?:,|$)"
    if text != "balanced" and (not text or re.sub(pair, "", text)):
        raise argparse.ArgumentTypeError(f"expected `balanced`, or classes and weights such as spam=5, not `{text}`")
    weight = number(float, lambda value: 0 <= value < math.inf, "a weight, at least 0")
    return {name.strip(): weight(value) for name, value in re.findall(pair, text)} or text


def tuned_part(text: str) -> str | int:
    count = number(int, lambda value: value >= 0, "`head`, a number of blocks, or `all`")
    return text if text in ("head", "all") else int(count(text))


def number(kind: type[float], is_valid: Callable[[float], bool], expected: str) -> Callable[[str], Any]:
    """A parser of the numbers of this type that `is_valid` accepts."""

    def read(text: str) -> float:
        with suppress(ValueError):
            if is_valid(value := kind(text)):
                return value
        raise argparse.ArgumentTypeError(f"expected {expected}, not `{text}`")

    return read


def at_least(least: int) -> Callable[[str], Any]:
    return number(int, lambda value: value >= least, f"a whole number, at least {least}")


fraction = number(float, lambda value: 0 <= value < 1, "a fraction below 1, such as 0.2")
share = number(float, lambda value: 0 < value <= 1, "a number above 0 and at most 1")
temperature = number(float, lambda value: 0 <= value < math.inf, "a number, at least 0")
