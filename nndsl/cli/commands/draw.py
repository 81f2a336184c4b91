"""`nndsl draw`."""

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from nndsl.cli.options import SPEC_OR_MODEL, Parser, add_output, add_parameters, add_shapes
from nndsl.cli.terminal import say
from nndsl.cli.watch import watch
from nndsl.errors import ZooError
from nndsl.syntax.diagnostics import normal_name

SUMMARY = "draw one or more networks"
EXAMPLES = ["nndsl draw lenet autoencoder -o networks.svg"]


def add_arguments(parser: Parser) -> None:
    parser.add_argument("specs", metavar="SPEC", nargs="+", help=SPEC_OR_MODEL)
    add_output(parser, "FILE", "the .svg, .png, .pdf or .dot file to write", required=True)
    parser.add_argument("--view", default="zoo", help="zoo (default), layers, cell or unrolled")
    parser.add_argument("--theme", default="zoo", help="zoo (default), dark, colorblind or print")
    parser.add_argument("--legend", action="store_true", help="explain the cells and edges in use")
    parser.add_argument("--cell", type=normal_name, metavar="NAME", help="the cell to show in the cell view")
    parser.add_argument("--watch", action="store_true", help="draw again whenever a file is saved, until Ctrl-C")
    add_parameters(parser)
    add_shapes(parser)


def execute(options: Namespace) -> None:
    from nndsl.cli.resolve import is_model
    from nndsl.draw.picture import checked_format
    from nndsl.plugins.dependencies import dependencies

    def watched() -> Iterator[Path]:
        for name in options.specs:
            yield from [Path(name)] if is_model(name) else dependencies(Path(name))

    if options.watch:
        checked_format(options.output, options.view, options.theme, options.cell)
        watch(lambda: _draw(options), watched)
    else:
        _draw(options)


def _draw(options: Namespace) -> None:
    from nndsl.cli.resolve import check_destination, files_of, is_model, open_for_view
    from nndsl.draw.picture import draw

    specs, weights = zip(*(open_for_view(name, options) for name in options.specs), strict=True)
    named = list(zip(options.specs, specs, strict=True))
    taken = {key for name, spec in named if not is_model(name) for key in spec.params}
    if spare := [key for key, _ in options.params if key not in taken]:
        raise ZooError(f"none of these specs has a parameter `{spare[0]}`")
    check_destination(options.output, [file for name, spec in named for file in files_of(name, spec)])
    look = {"view": options.view, "theme": options.theme, "legend": options.legend, "cell": options.cell}
    draw([spec.graph for spec in specs], options.output, weights=weights, **look)
    say(f"wrote {options.output}")
