"""`nndsl demo`: the other commands in turn, on a shipped spec and table."""

import shlex
import subprocess
import sys
from argparse import Namespace
from importlib.resources import files
from pathlib import Path

from nndsl.cli.terminal import note, say
from nndsl.files import file_errors, write_atomically


def execute(options: Namespace) -> None:
    with file_errors("make the folder", options.output):
        options.output.mkdir(parents=True, exist_ok=True)
    names = ("penguins.zoo", "penguins.csv", "penguins.svg", "penguins.safetensors", "species.csv")
    spec, table, picture, model, answers = (str(options.output / name) for name in names)
    for path in map(Path, (spec, table)):
        sample = files("nndsl.data").joinpath("samples", path.name).read_bytes()
        with file_errors("read", path):
            if not path.exists():
                write_atomically(path, sample)
            elif path.read_bytes() != sample:
                note(f"using your own {path}; delete it to get the shipped one back")
    chosen = [f"-D{name}={value}" for name, value in options.params] + _given(network=options.network)
    computing = _given(target=None if options.target == "cpu" else options.target, threads=options.threads)
    training = ["--data", table, "--predict", "species", "--holdout", "0.2", *_given(seed=options.seed)]
    for command in (
        ["draw", spec, *chosen, "-o", picture],
        ["train", spec, *chosen, *training, *computing, "-o", model],
        ["run", model, "--input", table, *computing, "-o", answers],
    ):
        say(_line(*command))
        options.dispatch(command)
        say("")
    say(f"The network is the few lines in {spec}, and {picture} is its picture.\nChange it, or try:")
    say(_line("check", model))
    say(_line("run", model, "--input", table, "--read", "h"))
    say(_line("train", spec, "-D", "width=2", *training, "-o", model))
    say(_line("draw", "lenet", "lstm", "autoencoder", "-o", str(options.output / "zoo.svg")))


def _given(**options: object) -> list[str]:
    return [word for name, value in options.items() if value is not None for word in (f"--{name}", str(value))]


def _line(*words: str) -> str:
    """Quoted for this system's shell: cmd.exe knows no single quotes."""
    join = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
    return f"$ nndsl {join(words)}"
