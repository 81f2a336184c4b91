"""Reading and writing files, so that a failure is a `ZooError` and never leaves half a file."""

import os
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from nndsl.errors import ZooError

PathLike = str | os.PathLike[str]
ONNX_HINT = "open an ONNX file with `nndsl.from_onnx`, or convert it with `nndsl import`"

_drafts: set[Path] = set()
_finishing = threading.RLock()


@contextmanager
def explained(action: str, path: PathLike) -> Iterator[None]:
    """Turns the system's refusal to `action` ("read", "write") a file into a `ZooError`."""
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise ZooError(f"cannot {action} {path!r}: that is not a path")
    try:
        yield
    except OSError as error:
        raise ZooError(f"cannot {action} {path}: {error.strerror or error}") from None
    except UnicodeDecodeError as error:
        raise not_utf8(path, error.object.count(b"\n", 0, error.start) + 1) from None


def not_utf8(path: PathLike, line: int) -> ZooError:
    return ZooError(f"cannot read {path}: line {line} is not UTF-8 text", hint="save it as UTF-8")


def read_text(path: PathLike) -> str:
    with explained("read", path):
        return Path(path).read_text(encoding="utf-8-sig")


def check_writable(path: PathLike) -> None:
    """Before the work whose result is to go there."""
    with explained("write", path):
        if Path(path).is_dir():
            raise ZooError(f"cannot write {path}: it is a folder", hint="name a file")
        if Path(path).exists() and not os.access(path, os.W_OK):
            raise ZooError(f"cannot write {path}: it is read-only")
        if Path(path).is_file() or not Path(path).exists():
            with tempfile.TemporaryFile(dir=_real(path).parent, buffering=0) as trial:
                trial.write(b"\0")  # a full disk still has room for an empty file


def _real(path: PathLike) -> Path:
    """`Path.resolve` raises `RuntimeError` at a link that leads to itself."""
    return Path(os.path.realpath(path))


@contextmanager
def finishing() -> Iterator[None]:
    """Work that `abandon` waits for."""
    with _finishing:
        yield


def abandon() -> None:
    """For a process that is about to end at once, with no clean-up of its own."""
    _finishing.acquire()
    for draft in list(_drafts):
        draft.unlink(missing_ok=True)


def write_whole(path: PathLike, content: bytes) -> None:
    with written_whole(path) as file:
        file.write(content)


@contextmanager
def written_whole(path: PathLike) -> Iterator[IO[bytes]]:
    """Writes beside the file and renames, so that the old content stays until the new is complete."""
    with explained("write", path):
        if Path(path).exists() and not Path(path).is_file():
            with tempfile.TemporaryFile() as spool:  # a pipe or a device must be written to, not replaced
                yield spool
                spool.seek(0)
                with Path(path).open("wb") as device:
                    shutil.copyfileobj(spool, device)
            return
        destination = _real(path)
        draft = destination.with_name(f".{os.urandom(8).hex()}.part")
        try:
            _drafts.add(draft)
            with draft.open("xb") as file:
                if destination.exists():
                    draft.chmod(destination.stat().st_mode)
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(destination)
        finally:
            draft.unlink(missing_ok=True)
            _drafts.discard(draft)
