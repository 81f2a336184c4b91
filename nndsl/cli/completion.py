"""`nndsl completion`: the script that makes a shell ask this program what may come next, and the answers."""

from argparse import Action, Namespace
from importlib.resources import files
from pathlib import Path
from typing import cast

import argcomplete
from argcomplete.completers import BaseCompleter, FilesCompleter

from nndsl.cli.arguments import parsers
from nndsl.cli.terminal import show


def execute(options: Namespace) -> None:
    show(argcomplete.shellcode(["nndsl"], shell=options.shell))


def complete() -> None:
    """Answers the shell, and ends the process."""
    values = cast(BaseCompleter, _values)
    argcomplete.autocomplete(parsers()[0], always_complete_options=False, default_completer=values)


def _values(prefix: str, action: Action, **_: object) -> list[str]:
    """For an argument with no fixed choices."""
    if action.dest in ("view", "theme"):
        from nndsl.draw.picture import VIEWS
        from nndsl.draw.themes import THEMES

        return list(VIEWS if action.dest == "view" else THEMES)
    if action.metavar == "SPEC":
        return [*_shipped(), *FilesCompleter()(prefix)]
    if action.dest == "name":
        return _shipped()
    return FilesCompleter()(prefix) if action.type is Path or action.metavar == "FILE" else []


def _shipped() -> list[str]:
    """Not through `nndsl.api`, whose imports would be felt at each key press."""
    return [path.name.removesuffix(".zoo") for path in files("nndsl.zoo_specs").iterdir() if path.name.endswith(".zoo")]
