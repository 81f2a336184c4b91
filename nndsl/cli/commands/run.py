"""`nndsl run`."""

from argparse import Namespace
from pathlib import Path

from nndsl.cli.options import (
    DATA,
    Parser,
    add_computing,
    add_json,
    add_output,
    add_pixels,
    add_spec,
    add_targets,
    add_weights_and_read,
    at_least,
    temperature,
)

SUMMARY = "run a model on a file of data, score it, or let it generate or sample"
EXAMPLES = [
    "nndsl run penguins.safetensors --input penguins.csv -o species.csv",
    'nndsl run plays.safetensors --generate 500 --prime "ROMEO:"',
    "nndsl run digits.safetensors --sample 64 -o digits.png",
]


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add_spec(parser)
    add("--input", type=Path, metavar="FILE", help=DATA)
    add_targets(parser, "the right answers: print the score and a confusion matrix in place of the rows")
    words = "write a .csv, .xlsx, .parquet, .jsonl, .npy or .npz file, or generated text; or draw a .png"
    add_output(parser, "FILE", words)
    words = "copy these columns of the table, such as an id, to the front of the rows; --generate continues a date"
    add("--keep", action="append", default=[], metavar="COLUMNS", help=words)
    add_weights_and_read(parser)
    add_pixels(parser)
    making = parser.add_mutually_exclusive_group().add_argument
    making("--generate", type=at_least(1), metavar="STEPS", help="continue --prime or --input by this many steps")
    making("--sample", type=at_least(1), metavar="N", help="draw this many new examples; takes no --input")
    add("--prime", metavar="TEXT", help="the text, or the state, to continue")
    add("--temperature", type=temperature, metavar="T", help="in generating or settling: 0 takes the likeliest")
    add("--sweeps", type=at_least(1), metavar="N", help="let a symmetric network settle for at most this long")
    add_json(parser, "the scores, the confusion matrix, the counts of filled cells and, with no -o, the rows")
    add_computing(parser)


def usage_error(options: Namespace) -> str | None:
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


def execute(options: Namespace) -> None:
    from nndsl.cli.inference import run_model

    run_model(options)
