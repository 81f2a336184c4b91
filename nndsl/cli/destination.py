"""Checks where a command will write, before it does the work."""

import os
from collections.abc import Sequence
from pathlib import Path

from nndsl.errors import ZooError
from nndsl.files import check_writable, explained


def check_destination(path: Path, inputs: Sequence[Path | None], flag: str = "-o") -> None:
    with explained("write", path):
        if path.is_dir():
            raise ZooError(f"cannot write {path}: it is a folder", hint=f"give `{flag}` the name of a file")
        if path.is_file() and any(source and source.exists() and source.samefile(path) for source in inputs):
            raise ZooError(f"cannot write {path}: it is one of the inputs", hint=f"give `{flag}` another name")
        # A file in a folder of inputs is one of them, or would be one the next time.
        for folder in (source for source in inputs if source and source.is_dir()):
            if _is_read_from(folder, path):
                raise ZooError(
                    f"cannot write {path}: it is among the inputs in {folder}", hint=f"give `{flag}` another folder"
                )
    check_writable(path)


def _is_read_from(folder: Path, path: Path) -> bool:
    """Links may lead into the folder, or from it to files elsewhere."""
    from nndsl.data.readers.sources import IMAGE_SUFFIXES, PARQUET_SUFFIXES, format_of

    if path.suffix.lower() not in (PARQUET_SUFFIXES if format_of(folder) == "parquet" else IMAGE_SUFFIXES):
        return False
    if any(parent.samefile(folder) for parent in path.resolve().parents if parent.exists()):
        return True
    files = (Path(root, name) for root, _, names in os.walk(folder, followlinks=True) for name in names)
    return path.exists() and any(file.exists() and file.samefile(path) for file in files)
