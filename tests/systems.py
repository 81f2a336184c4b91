"""What a test may not take for granted on Windows."""

import os
from contextlib import suppress
from pathlib import Path

import pytest

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX: its signals, modes, limits, devices or shell")


def symlink(target, name):
    """Skips the test where there are none: Windows asks for a privilege, and Wine 8 only pretends to make one."""
    with suppress(OSError if os.name == "nt" else ()):
        Path(name).symlink_to(Path(target))
    if not Path(name).is_symlink():
        pytest.skip("cannot make a symbolic link here")


def native(text):
    """A message or a path, with this system's separator for each `/`."""
    return text.replace("/", os.sep)
