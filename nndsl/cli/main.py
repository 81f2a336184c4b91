"""Parses the command line, runs the command, and turns whatever ends it into a message and an exit status."""

import argparse
import atexit
import gc
import io
import os
import sys
import warnings
from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

from nndsl.cli.options import Parser
from nndsl.cli.signals import exit_status, stop_on_signals
from nndsl.cli.terminal import escape_controls, say, show_json, warn
from nndsl.errors import Span, ZooError

FAILED = 1
PIPE_CLOSED = 128 + 13  # as a shell reports SIGPIPE
NAMES = "zoo check fmt draw compile train sweep run import export devices demo completion"
COMMANDS = {name: import_module(f"nndsl.cli.commands.{name}") for name in NAMES.split()}
LONG_NATIVE_CALLS = ("train", "run", "compile", "demo", "import", "export")  # in which Python sees no signal
OBJECTS_BETWEEN_COLLECTIONS = 500_000


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **settings)

    def error(self, message: str) -> NoReturn:
        super().error(escape_controls(message))


class _Version(argparse.Action):
    """Looks the version up only when asked, as that is slow."""

    def __call__(self, parser: Parser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print(f"nndsl {version('nndsl')}")
        parser.exit()


def main(arguments: Sequence[str] | None = None) -> int:
    if "_ARGCOMPLETE" in os.environ:  # the Tab key was pressed
        COMMANDS["completion"].complete(parsers()[0])
    if arguments is None:  # the process is ours, and most of its objects are modules, which are never garbage
        gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
        atexit.register(gc.freeze)
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # closed, as by `>&-`
            setattr(sys, name, Path(os.devnull).open(mode))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: warn(str(message))
            dispatch(arguments)
        sys.stdout.flush()
    except (ZooError, MemoryError) as error:
        say(f"error: {error if isinstance(error, ZooError) else 'there is not enough memory'}")
        return FAILED
    except KeyboardInterrupt as stop:
        return exit_status(stop)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python would fail again as it exits
        if isinstance(error, BrokenPipeError):
            return PIPE_CLOSED
        say(f"error: {error}")
        return FAILED
    return 0


def dispatch(arguments: Sequence[str] | None) -> None:
    """Runs a command. None stands for the arguments of this process, whose signals it then handles too."""
    options = parse_arguments(arguments)
    if arguments is None:
        stop_on_signals(at_once=options.command in LONG_NATIVE_CALLS)
    try:
        COMMANDS[options.command].execute(options)
    except ZooError as error:
        if getattr(options, "json", False):
            show_json({"error": {"message": error.message, "hint": error.hint, **_place(error.span)}})
        raise


def parse_arguments(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser, commands = parsers()
    options, spare = parser.parse_known_args(arguments)
    error = commands[options.command].error
    if spare:
        lacks_file = options.command == "run" and not (options.input or options.sample)
        is_file = spare[0] == "--data" or not spare[0].startswith("-")
        advice = "; give the file to run on with --input FILE" * (lacks_file and is_file)
        error(f"unrecognized arguments: {' '.join(spare)}{advice}")
    if (check := getattr(COMMANDS[options.command], "usage_error", None)) and (message := check(options)):
        error(message)
    return options


def parsers() -> tuple[Parser, Mapping[str, Parser]]:
    """The program's parser, and that of each command."""
    parser = _Parser(
        prog="nndsl",
        description="Write a neural network as a few lines of text; draw it, compile it, train it and run it.",
        epilog="example:\n  nndsl demo\n\n`nndsl COMMAND --help` tells more of each command.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    parser.set_defaults(dispatch=dispatch)  # `demo` runs other commands
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in COMMANDS.items():
        description = f"{command.SUMMARY[0].upper()}{command.SUMMARY[1:]}."
        epilog = "\n  ".join(["example:", *command.EXAMPLES])
        command.add_arguments(commands.add_parser(name, help=command.SUMMARY, description=description, epilog=epilog))
    return parser, commands.choices


def _place(span: Span | None) -> dict[str, object]:
    """Lines and columns count characters from 1, and the end is just past the last one."""
    keys = ("file", "line", "column", "end_line", "end_column")
    if span is None:
        return dict.fromkeys(keys)
    end = Span(span.source, span.end, span.end)
    return dict(zip(keys, (span.source.name, span.line, span.column, end.line, end.column), strict=True))
