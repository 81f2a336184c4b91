"""`nndsl sweep`."""

from argparse import Namespace
from pathlib import Path

from nndsl.cli.options import Parser, add_computing, add_json, add_output, add_parameters, add_training, at_least

SUMMARY = "train with each combination of parameters, score them on validation rows, and keep the best"
EXAMPLES = [
    "nndsl sweep feed_forward -D width=8,32,128 -D rate=0.01,0.001 --data penguins.csv --predict species -o out"
]


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add_parameters(parser, "the values to try for a parameter, with commas between: width=8,32,128")
    add_training(parser)
    parser.set_defaults(holdout=0.2)
    add("--plot", type=Path, metavar="FILE", help="also draw the chart to this .svg, .png or .pdf file")
    add_output(parser, "DIR", "the folder for the results, the chart and the best model", required=True)
    where = parser.add_mutually_exclusive_group().add_argument
    where("--workers", type=at_least(1), metavar="N", help="run this many trials at once (default: one for each core)")
    where("--scheduler", metavar="ADDRESS", help="run the trials on this Dask cluster, such as tcp://127.0.0.1:8786")
    add("--resume", action="store_true", help="changes nothing: a sweep always goes on where it was stopped")
    add_computing(parser)
    add_json(parser, "all the trials and the best")


def usage_error(options: Namespace) -> str | None:
    return None if options.holdout else "a sweep scores its trials on a holdout, so --holdout cannot be 0"


def execute(options: Namespace) -> None:
    from nndsl.cli.search import run_sweep

    run_sweep(options)
