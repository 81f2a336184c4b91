"""Parses the command line, runs the command, and turns whatever ends it into a message and an exit status."""

import atexit
import errno
import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from nndsl.cli.arguments import parse_arguments, parsers
from nndsl.cli.signals import exit_status, stop_on_signals
from nndsl.cli.terminal import say, show_json, warn
from nndsl.errors import Span, ZooError

FAILED = 1
PIPE_CLOSED = 128 + 13  # as a shell reports SIGPIPE
LONG_NATIVE_CALLS = ("train", "run", "compile", "demo", "import", "export")  # these need the signal watchdog
OBJECTS_BETWEEN_COLLECTIONS = 500_000


def main(arguments: Sequence[str] | None = None) -> int:
    if "_ARGCOMPLETE" in os.environ:  # the Tab key was pressed
        from nndsl.cli.commands.completion import complete

        complete(parsers()[0])
    if arguments is None:  # we own the process: collect less often, as most objects belong to modules
        gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
        atexit.register(gc.freeze)
    _set_up_streams()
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
        if isinstance(error, BrokenPipeError) or (sys.platform == "win32" and error.errno == errno.EINVAL):
            return PIPE_CLOSED
        say(f"error: {error}")
        return FAILED
    return 0


def _set_up_streams() -> None:
    """A file or a pipe gets UTF-8 with line feeds, as from `-o`. Windows would use a code page, which we refuse."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # closed, as by `>&-`
            setattr(sys, name, Path(os.devnull).open(mode))  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            if not stream.isatty():
                stream.reconfigure(encoding="utf-8", newline="\n")
            stream.reconfigure(errors="backslashreplace")


def dispatch(arguments: Sequence[str] | None) -> None:
    """Runs a command. None stands for the arguments of this process, whose signals it then handles too."""
    options = parse_arguments(arguments)
    options.dispatch = dispatch  # for `demo`, which runs other commands
    if arguments is None:
        stop_on_signals(watchdog=options.command in LONG_NATIVE_CALLS)
    try:
        import_module(f"nndsl.cli.commands.{options.command}").execute(options)
    except ZooError as error:
        if getattr(options, "json", False):
            show_json({"error": {"message": error.message, "hint": error.hint, **_place(error.span)}})
        raise


def _place(span: Span | None) -> dict[str, object]:
    """An error's place in JSON. Lines and columns count characters from 1, and the end is just past the last one."""
    keys = ("file", "line", "column", "end_line", "end_column")
    if span is None:
        return dict.fromkeys(keys)
    end = Span(span.source, span.end, span.end)
    return dict(zip(keys, (span.source.name, span.line, span.column, end.line, end.column), strict=True))
