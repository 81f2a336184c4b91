"""Runs a command, and turns whatever ends it into a message and an exit status."""

import atexit
import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from nndsl.cli.arguments import parse_arguments
from nndsl.cli.stopping import status_of, stop_on_signals
from nndsl.cli.terminal import say, show_json, warn
from nndsl.errors import Span, ZooError

FAILED, PIPE_CLOSED = 1, 141
LONG_NATIVE_CALLS = ("train", "run", "compile", "demo", "import", "export")
OBJECTS_BETWEEN_COLLECTIONS = 500_000


def main(arguments: Sequence[str] | None = None) -> int:
    if "_ARGCOMPLETE" in os.environ:  # the Tab key was pressed
        import_module("nndsl.cli.completion").complete()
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
    except ZooError as error:
        say(f"error: {error}")
        return FAILED
    except MemoryError:
        say("error: there is not enough memory")
        return FAILED
    except KeyboardInterrupt as stop:
        return status_of(stop)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python would fail again as it exits
        if isinstance(error, BrokenPipeError):
            return PIPE_CLOSED
        say(f"error: {error}")
        return FAILED
    return 0


def dispatch(arguments: Sequence[str] | None) -> None:
    """Each command has a module of its name, imported only when it runs."""
    options = parse_arguments(arguments)
    if arguments is None:
        stop_on_signals(at_once=options.command in LONG_NATIVE_CALLS)
    try:
        import_module(f"nndsl.cli.{options.command}").execute(options)
    except ZooError as error:
        if getattr(options, "json", False):
            show_json({"error": {"message": error.message, "hint": error.hint, **_place(error.span)}})
        raise


def _place(span: Span | None) -> dict[str, object]:
    """Lines and columns count characters from 1, and the end is just past the last one."""
    keys = ("file", "line", "column", "end_line", "end_column")
    if span is None:
        return dict.fromkeys(keys)
    end = Span(span.source, span.end, span.end)
    return dict(zip(keys, (span.source.name, span.line, span.column, end.line, end.column), strict=True))
