"""`nndsl fmt`: formats specs in place, or checks that they are formatted."""

import os
import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from nndsl.cli.terminal import one_line, say, show
from nndsl.errors import ZooError, counted
from nndsl.files import check_writable, file_errors, write_atomically
from nndsl.syntax.formatter import formatted
from nndsl.syntax.parser import LARGEST_SOURCE, decoded

STANDARD_INPUT = "-"


def execute(options: Namespace) -> None:
    """An error in one file does not keep the others from being formatted."""
    errors = []
    changed = 0
    for name in dict.fromkeys(name for given in options.files for name in _specs_in(given)):
        try:
            changed += _format(name, options.check)
        except ZooError as error:
            errors.append(error)
    if options.check and changed:
        errors.append(ZooError(f"{counted(changed, 'file')} would change", hint="leave out `--check` to format"))
    for earlier in errors[:-1]:
        say(f"error: {earlier}")
    if errors:
        raise errors[-1]


def _specs_in(given: str) -> Iterator[str]:
    """Hidden folders, such as `.venv`, are left alone."""
    if given == STANDARD_INPUT or not Path(given).is_dir():
        yield given
        return
    for folder, folders, files in os.walk(given):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (str(Path(folder, name)) for name in sorted(files) if name.endswith(".zoo"))


def _format(name: str, only_check: bool) -> bool:
    """Says whether the text differs from its formatted self. Windows line ends stay."""
    is_piped = name == STANDARD_INPUT
    shown = "<stdin>" if is_piped else name
    with file_errors("read", shown), sys.stdin.buffer if is_piped else Path(name).open("rb") as file:
        old = file.read(LARGEST_SOURCE + 1)
        new = formatted(decoded(shown, old)).encode()
    if old.partition(b"\n")[0].endswith(b"\r"):
        new = new.replace(b"\n", b"\r\n")
    if only_check:
        if new != old:
            show(one_line(shown))
    elif is_piped:
        sys.stdout.buffer.write(new)
    elif new != old:
        check_writable(name)
        write_atomically(name, new)
        say(f"formatted {one_line(name)}")
    return new != old
