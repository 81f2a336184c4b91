"""Ends a command within a second of Ctrl-C or SIGTERM, even while native code keeps Python from noticing."""

import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from nndsl.files import remove_partial_files

SECONDS_OF_GRACE = 0.6  # for the main thread to stop by itself
SIGNALS = (signal.SIGINT, signal.SIGTERM)
SHOW_CURSOR = "\x1b[?25h\n"

_interrupt_handlers: list[Callable[[], None]] = []


class Terminated(KeyboardInterrupt):
    """SIGTERM, which is cleaned up after just as Ctrl-C is."""


def exit_status(stop: KeyboardInterrupt) -> int:
    """The exit status that a shell gives a process that the signal killed."""
    return 128 + (signal.SIGTERM if isinstance(stop, Terminated) else signal.SIGINT)


def stop_on_signals(watchdog: bool) -> None:
    """Makes SIGTERM raise. The `watchdog` exits without unwinding, so it is not for a command with workers to end."""

    def terminate(*_: object) -> None:
        raise Terminated

    signal.signal(signal.SIGTERM, terminate)
    if watchdog:
        reader, writer = socket.socketpair()
        writer.setblocking(False)
        signal.set_wakeup_fd(writer.detach())
        threading.Thread(target=_exit_on_signal, args=[reader], daemon=True).start()


@contextmanager
def on_interrupt(handler: Callable[[], None]) -> Iterator[None]:
    """Calls `handler` if the command is stopped within this block, by an exception or by the watchdog."""
    _interrupt_handlers.append(handler)
    try:
        yield
    except KeyboardInterrupt:
        _run_handlers()
        raise
    finally:
        _interrupt_handlers.clear()


def _run_handlers() -> None:
    while _interrupt_handlers:
        _interrupt_handlers.pop()()


def _exit_on_signal(reader: socket.socket) -> None:
    """The self-pipe trick: Python's C handler writes a signal's number to the socket, even during a native call."""
    while (number := reader.recv(1)[0]) not in SIGNALS:
        pass
    time.sleep(SECONDS_OF_GRACE)
    try:
        remove_partial_files()
        if os.isatty(2):  # a progress bar may have hidden the cursor, and taken `sys.stderr` over
            os.write(2, SHOW_CURSOR.encode())
            sys.stderr = sys.__stderr__
        _run_handlers()
    finally:
        os._exit(128 + number)
