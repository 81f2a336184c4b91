"""`nndsl devices`: lists the processor and the GPUs."""

from argparse import Namespace

from nndsl.backends.cpu.executor.thread_pool import usable_cores
from nndsl.backends.cpu.target import host_target
from nndsl.backends.cuda.driver.discovery import descriptions
from nndsl.cli.terminal import show, show_json
from nndsl.errors import ZooError, counted


def execute(options: Namespace) -> None:
    name = host_target().cpu
    cores = usable_cores()
    why_none = None
    try:
        gpus = descriptions()
    except ZooError as error:
        gpus = []
        why_none = f"{error.message}; {error.hint}"
    if options.json:
        show_json({"cpu": {"name": name, "cores": cores}, "cuda": {"devices": gpus, "why_none": why_none}})
    else:
        show(f"cpu   {name}, {counted(cores, 'core')}")
        show("\n".join(f"cuda  {line}" for line in gpus or [f"none: {why_none}"]))
