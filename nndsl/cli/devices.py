"""`nndsl devices`: what each target can run on here."""

from argparse import Namespace

from nndsl.backends.cpu.executor.thread_pool import usable_cores
from nndsl.backends.cpu.target import host_target
from nndsl.backends.cuda.driver.discovery import descriptions
from nndsl.cli.terminal import show, show_json
from nndsl.errors import ZooError, counted


def execute(options: Namespace) -> None:
    name, cores = host_target().cpu, usable_cores()
    try:
        gpus, why_none = descriptions(), None
    except ZooError as error:
        gpus, why_none = [], f"{error.message}; {error.hint}"
    if options.json:
        show_json({"cpu": {"name": name, "cores": cores}, "cuda": {"devices": gpus, "why_none": why_none}})
        return
    show(f"cpu   {name}, {counted(cores, 'core')}")
    show("\n".join(f"cuda  {line}" for line in gpus or [f"none: {why_none}"]))
