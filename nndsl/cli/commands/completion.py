"""`nndsl completion`: prints a shell's script for the Tab key, and answers that script's questions."""

from argparse import Action, ArgumentParser, Namespace
from importlib.resources import files
from pathlib import Path
from typing import Any, cast

import argcomplete
from argcomplete.completers import FilesCompleter

from nndsl.cli.terminal import show


def execute(options: Namespace) -> None:
    show(argcomplete.shellcode(["nndsl"], shell=options.shell))


def complete(parser: ArgumentParser) -> None:
    """Answers the shell, and ends the process."""
    argcomplete.autocomplete(parser, always_complete_options=False, default_completer=cast(Any, _values))


def _values(prefix: str, action: Action, **_: object) -> list[str]:
    """The completions of an argument with no fixed choices."""
    if action.dest in ("view", "theme"):
        from nndsl.draw.picture import VIEWS
        from nndsl.draw.themes import THEMES

        return list(VIEWS if action.dest == "view" else THEMES)
    paths = FilesCompleter()(prefix) if action.type is Path or action.metavar in ("FILE", "SPEC") else []
    # Not through `nndsl.api`, whose imports would be felt at each key press.
    shipped = files("nndsl.zoo_specs").iterdir() if action.metavar == "SPEC" or action.dest == "name" else ()
    return [*(path.name.removesuffix(".zoo") for path in shipped if path.name.endswith(".zoo")), *paths]
