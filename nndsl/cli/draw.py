"""`nndsl draw`: a picture of one or more networks."""

from argparse import Namespace

from nndsl.cli.destination import check_destination
from nndsl.cli.opening import files_of, open_spec
from nndsl.cli.terminal import say
from nndsl.draw.picture import draw


def execute(options: Namespace) -> None:
    specs = [(name, open_spec(name, options)) for name in options.specs]
    check_destination(options.output, [file for name, spec in specs for file in files_of(name, spec)])
    draw([spec.graph for _, spec in specs], options.output, options.view)
    say(f"wrote {options.output}")
