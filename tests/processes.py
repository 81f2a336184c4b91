"""Runs Python in a fresh process, from the root of the project."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
QUICK_EXIT = "import atexit, gc; atexit.register(gc.freeze)\n"
"""As in the command line. Python's last collections, over all of Numba's objects, take a quarter of a short run."""


def start(*arguments, **environment):
    if arguments[0] == "-c":
        arguments = "-c", QUICK_EXIT + arguments[1], *arguments[2:]
    command = [sys.executable, *map(str, arguments)]
    environment = os.environ | {name: str(value) for name, value in environment.items()}
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True, cwd=ROOT)


def output_of(process):
    try:
        output = process.communicate(timeout=600)[0]
    finally:
        process.kill()
    assert process.returncode == 0, output
    return output
