"""Where data comes from, and what format it has. The format is told by the magic number, so a pipe needs no name."""

import os
import re
import shutil
import sys
import tempfile
import unicodedata
import weakref
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, Literal

from nndsl.errors import ZooError
from nndsl.files import file_errors, read_text

Format = Literal["arrays", "audio", "images", "parquet", "xlsx", "jsonl", "text"]

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".gif", ".bmp", ".tif", ".tiff", ".webp", ".pbm", ".pgm", ".ppm")
AUDIO_SUFFIXES = (".wav", ".wave", ".aif", ".aiff", ".flac", ".m4a", ".mp3", ".ogg", ".opus")  # to refuse all but WAV
PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
HIDDEN = (".", "_")
BY_SUFFIX: dict[str, Format] = {
    **dict.fromkeys(IMAGE_SUFFIXES, "images"),
    **dict.fromkeys((".npy", ".npz"), "arrays"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
    ".parquet": "parquet",
    ".xlsx": "xlsx",
}


class _Copy(type(Path())):  # type: ignore[misc]
    """Has the name of a pipe, and opens a copy of all that came through it."""

    stored_at: str

    def __fspath__(self) -> str:
        return self.stored_at

    def __reduce__(self) -> Any:
        return Path, (str(self),)


def rereadable(path: Path) -> Path:
    """`-` is standard input. A pipe is copied to a temporary file, which lasts as long as the path that is returned."""
    is_input = path.as_posix() in ("-", "/dev/stdin")
    with file_errors("read", path):
        if not (is_input or path.is_fifo()):
            return path
        if is_input and sys.stdin is None:
            raise ZooError("cannot read standard input: it is closed")
        copy = _Copy("standard input" if is_input else path)
        # Windows would let no reader open a file that deletes itself on closing.
        with tempfile.NamedTemporaryFile(prefix="nndsl-", delete=False) as file:
            copy.stored_at = file.name
            weakref.finalize(copy, _delete, file.name)
            with nullcontext(sys.stdin.buffer) if is_input else path.open("rb") as pipe:
                shutil.copyfileobj(pipe, file)
        return copy


def _delete(name: str) -> None:
    with suppress(OSError):  # Windows refuses while an array still maps the file
        Path(name).unlink()


def read_characters(path: Path) -> str:
    return unicodedata.normalize("NFC", read_text(path))


def format_of(path: Path) -> Format:
    with file_errors("read", path):
        if path.is_dir():
            return "parquet" if parquet_parts(path) else "images"
        with path.open("rb") as file:
            start = file.read(64)
    if (start.startswith((b"RIFF", b"RF64")) and start[8:12] == b"WAVE") or path.suffix.lower() in AUDIO_SUFFIXES:
        return "audio"
    if start.startswith(b"PK\3\4") and _is_workbook(path):
        return "xlsx"
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        raise ZooError(f"{path} is an old .xls workbook, or has a password", hint="save it as .xlsx, with no password")
    if start.startswith((b"\x1f\x8b", b"\0\0", b"\x93NUM", b"PK\3\4")):  # gzipped IDX, IDX, .npy, .npz
        return "arrays"
    if start.startswith((b"\x89PNG", b"\xff\xd8\xff")):  # PNG, JPEG
        return "images"
    if start.startswith(b"PAR1\x15"):
        return "parquet"
    is_object = start.removeprefix(b"\xef\xbb\xbf").translate(None, b" \t\r\n").startswith(b'{"')
    return BY_SUFFIX.get(path.suffix.lower(), "jsonl" if is_object else "text")


def parquet_parts(folder: Path) -> list[Path]:
    """The files of a table that is a folder, in the order of their numbers. Empty if the folder has images."""
    parts = []
    for root, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(HIDDEN)]
        if any(name.lower().endswith(IMAGE_SUFFIXES) for name in names):
            return []
        parts += [Path(root, name) for name in names if name.lower().endswith(PARQUET_SUFFIXES)]
    visible = (part for part in parts if not part.name.startswith(HIDDEN))
    return sorted(visible, key=natural_key)


def natural_key(path: Path) -> tuple[str, Path]:
    """Sorts as a file manager does: `2.png` before `10.png`."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.as_posix().casefold()), path


@contextmanager
def undamaged(path: Path, kind: str) -> Iterator[None]:
    """Goes around a library's reader, which may meet a damaged file with any error at all."""
    try:
        yield
    except (ZooError, ImportError):
        raise
    except MemoryError:
        raise ZooError(f"{path} is damaged, or too large for the memory here") from None
    except Exception as error:
        raise ZooError(f"{path} is damaged or cut short, or is not {kind}: {error}") from None


def _is_workbook(path: Path) -> bool:
    try:
        with zipfile.ZipFile(os.fspath(path)) as archive:
            return "xl/workbook.xml" in archive.namelist()
    except (OSError, ValueError, RuntimeError, zipfile.BadZipFile):  # the reader will say what is wrong with it
        return path.suffix.lower() == ".xlsx"
