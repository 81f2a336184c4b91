"""`nndsl check`."""

from argparse import Namespace

from nndsl.cli.options import Parser, add_json, add_spec
from nndsl.cli.terminal import show_json

SUMMARY = "find a spec's errors, or list its layers and weights"
EXAMPLES = ["nndsl check lstm -D width=64"]


def add_arguments(parser: Parser) -> None:
    add_spec(parser)
    add_json(parser, "the layers and weights, or the error,")


def execute(options: Namespace) -> None:
    from nndsl.cli import listings, resolve

    graph = resolve.with_shapes(resolve.open_spec(options.spec, options), options.shape).graph
    if options.json:
        show_json(listings.summary_as_json(graph))
    else:
        listings.show_summary(graph)
