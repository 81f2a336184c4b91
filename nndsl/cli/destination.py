"""Checks where a command will write, before it does the work."""

from collections.abc import Iterable
from pathlib import Path

from nndsl.errors import ZooError
from nndsl.files import check_writable, explained


def check_destination(path: Path, inputs: Iterable[Path | None], flag: str = "-o") -> None:
    with explained("write", path):
        if path.is_dir():
            raise ZooError(f"cannot write {path}: it is a folder", hint=f"give `{flag}` the name of a file")
        if path.is_file() and any(source and source.exists() and source.samefile(path) for source in inputs):
            raise ZooError(f"cannot write {path}: it is one of the inputs", hint=f"give `{flag}` another name")
    check_writable(path)
