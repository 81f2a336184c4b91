"""`nndsl devices`: what each target can run on here."""

from argparse import Namespace

from nndsl.backends.cpu.helpers import usable_cores
from nndsl.backends.cpu.machine import processor
from nndsl.backends.cuda.choice import descriptions
from nndsl.cli.terminal import show
from nndsl.errors import ZooError, counted


def execute(options: Namespace) -> None:
    show(f"cpu   {processor()[1]}, {counted(usable_cores(), 'core')}")
    try:
        found = descriptions()
    except ZooError as error:
        found = [f"none: {error.message}; {error.hint}"]
    show("\n".join(f"cuda  {line}" for line in found))
