"""Ends a command within a second of Ctrl-C or SIGTERM, even while native code keeps Python from noticing."""

import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from nndsl.files import abandon

SECONDS_OF_GRACE = 0.6
SIGNALS = (signal.SIGINT, signal.SIGTERM)
SHOW_CURSOR = "\x1b[?25h\n"

_last_words: list[Callable[[], None]] = []


class Terminated(KeyboardInterrupt):
    """SIGTERM, which is cleaned up after just as Ctrl-C is."""


def status_of(stop: KeyboardInterrupt) -> int:
    return 128 + (signal.SIGTERM if isinstance(stop, Terminated) else signal.SIGINT)


def stop_on_signals(at_once: bool) -> None:
    """For a process that is ours. A command that has workers to dismiss must not end `at_once`."""

    def terminate(*_: object) -> None:
        raise Terminated

    signal.signal(signal.SIGTERM, terminate)
    if at_once:
        reader, writer = socket.socketpair()
        writer.setblocking(False)
        signal.set_wakeup_fd(writer.detach())
        threading.Thread(target=_end_after_a_signal, args=[reader], daemon=True).start()


@contextmanager
def last_words(speak: Callable[[], None]) -> Iterator[None]:
    """Calls `speak` if the command is stopped within this block, in whichever way."""
    _last_words.append(speak)
    try:
        yield
    except KeyboardInterrupt:
        _speak()
        raise
    finally:
        _last_words.clear()


def _speak() -> None:
    while _last_words:
        _last_words.pop()()


def _end_after_a_signal(reader: socket.socket) -> None:
    while (number := reader.recv(1)[0]) not in SIGNALS:
        pass
    time.sleep(SECONDS_OF_GRACE)
    try:
        abandon()
        if os.isatty(2):  # a progress bar has hidden it, and taken `sys.stderr` over
            os.write(2, SHOW_CURSOR.encode())
            sys.stderr = sys.__stderr__
        _speak()
    finally:
        os._exit(128 + number)
