"""`nndsl completion`: the script that makes a shell ask this program what may come next, and the answers."""

from argparse import Action, Namespace
from pathlib import Path
from typing import Any, cast

from nndsl.cli.options import Parser
from nndsl.cli.terminal import show

SUMMARY = "print the script that makes the Tab key complete these commands"
EXAMPLES = ['eval "$(nndsl completion bash)"', 'eval "$(nndsl completion zsh)"', "nndsl completion fish | source"]


def add_arguments(parser: Parser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh", "fish"), metavar="SHELL", help="bash, zsh or fish")


def execute(options: Namespace) -> None:
    import argcomplete

    show(argcomplete.shellcode(["nndsl"], shell=options.shell))


def complete(parser: Parser) -> None:
    """Answers the shell, and ends the process."""
    import argcomplete

    argcomplete.autocomplete(parser, always_complete_options=False, default_completer=cast(Any, _values))


def _values(prefix: str, action: Action, **_: object) -> list[str]:
    """The completions of an argument with no fixed choices."""
    from importlib.resources import files

    from argcomplete.completers import FilesCompleter

    if action.dest in ("view", "theme"):
        from nndsl.draw.picture import VIEWS
        from nndsl.draw.themes import THEMES

        return list(VIEWS if action.dest == "view" else THEMES)
    paths = FilesCompleter()(prefix) if action.type is Path or action.metavar in ("FILE", "SPEC") else []
    # Not through `nndsl.api`, whose imports would be felt at each key press.
    shipped = files("nndsl.zoo_specs").iterdir() if action.metavar == "SPEC" or action.dest == "name" else ()
    return [*(path.name.removesuffix(".zoo") for path in shipped if path.name.endswith(".zoo")), *paths]
