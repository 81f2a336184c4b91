"""Does a job again whenever one of its files is saved."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from nndsl.cli.terminal import say
from nndsl.errors import ZooError

PAUSE = 0.1  # seconds between polls


def watch(job: Callable[[], None], files: Callable[[], Iterable[Path]]) -> None:
    """Ends at Ctrl-C. Polls by name, which outlasts a save by renaming, and works on network drives."""
    say("watching for changes; Ctrl-C stops")
    with suppress(KeyboardInterrupt):
        while True:
            # Stamped before the job, so that a save during it is not missed.
            done = _stamps(files())
            try:
                job()
            except ZooError as error:
                say(f"error: {error}")
            earlier = done
            # A save can take several steps, so a change counts once it has stood for a pause.
            while (now := _stamps(done)) == done or now != earlier:
                earlier = now
                time.sleep(PAUSE)


def _stamps(paths: Iterable[Path]) -> dict[Path, tuple[int, ...]]:
    stamps: dict[Path, tuple[int, ...]] = dict.fromkeys(paths, ())
    for path in stamps:
        with suppress(OSError):
            status = path.stat()
            stamps[path] = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return stamps
