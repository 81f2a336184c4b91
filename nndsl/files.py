"""File access whose failures are `ZooError`s, and atomic writes, which never leave half a file."""

import errno
import os
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO

from nndsl.errors import ZooError

PathLike = str | os.PathLike[str]
ONNX_HINT = "open an ONNX file with `nndsl.from_onnx`, or convert it with `nndsl import`"
RESERVED_ON_WINDOWS = frozenset('<>"|?*')

_partial_files: dict[Path, IO[bytes] | None] = {}  # None until it is open
_finishing = threading.RLock()


@contextmanager
def file_errors(action: str, path: PathLike) -> Iterator[None]:
    """Turns the system's refusal to `action` ("read", "write") a file into a `ZooError`."""
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise ZooError(f"cannot {action} {path!r}: that is not a path")
    try:
        yield
    except OSError as error:
        if error.errno == errno.EINVAL and (reserved := RESERVED_ON_WINDOWS.intersection(str(path))):
            raise ZooError(f"cannot {action} {path}: no file here can have `{min(reserved)}` in its name") from None
        raise ZooError(f"cannot {action} {path}: {error.strerror or error}") from None
    except UnicodeDecodeError as error:
        raise not_utf8(path, error.object.count(b"\n", 0, error.start) + 1) from None


def not_utf8(path: PathLike, line: int) -> ZooError:
    return ZooError(f"cannot read {path}: line {line} is not UTF-8 text", hint="save it as UTF-8")


def read_text(path: PathLike) -> str:
    with file_errors("read", path):
        return Path(path).read_text(encoding="utf-8-sig")


def check_writable(path: PathLike) -> None:
    """Fails early, before the long work whose result is to go there."""
    with file_errors("write", path):
        if Path(path).is_dir():
            raise ZooError(f"cannot write {path}: it is a folder", hint="name a file")
        if Path(path).exists() and not os.access(path, os.W_OK):
            raise ZooError(f"cannot write {path}: it is read-only")
        if Path(path).is_file() or not Path(path).exists():
            # Not by `tempfile`, which on Windows tries two billion names in a folder that it may not write to.
            with _partial_file(_real(path)) as trial:
                trial.write(b"\0")  # a full disk still has room for an empty file


def _real(path: PathLike) -> Path:
    """The path with links resolved. `Path.resolve` would raise `RuntimeError` at a link that leads to itself."""
    return Path(os.path.realpath(path))


def critical_section() -> AbstractContextManager[object]:
    """Marks a critical section, which `remove_partial_files` waits for."""
    return _finishing


def remove_partial_files() -> None:
    """Removes the partial files of a process that is about to exit without unwinding."""
    _finishing.acquire()
    for partial, file in list(_partial_files.items()):
        if file and not file.closed:  # Windows deletes no open file, and closing it would fail the thread that writes
            os.dup2(os.open(os.devnull, os.O_WRONLY), file.fileno())
        partial.unlink(missing_ok=True)


def write_atomically(path: PathLike, content: bytes) -> None:
    with atomic_writer(path) as file:
        file.write(content)


@contextmanager
def atomic_writer(path: PathLike) -> Iterator[IO[bytes]]:
    """An atomic write: to a temporary file in the same folder, which then replaces the old one."""
    with file_errors("write", path):
        if Path(path).exists() and not Path(path).is_file():
            with tempfile.TemporaryFile() as spool:  # a pipe or a device must be written to, not replaced
                yield spool
                spool.seek(0)
                with Path(path).open("wb") as device:
                    shutil.copyfileobj(spool, device)
            return
        destination = _real(path)
        with _partial_file(destination) as file:
            partial = Path(file.name)
            if destination.exists():
                partial.chmod(destination.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
            file.close()  # Windows renames no open file
            partial.replace(destination)


@contextmanager
def _partial_file(destination: Path) -> Iterator[IO[bytes]]:
    """A new file beside the destination, which is removed unless it has been renamed."""
    partial = destination.with_name(f".{os.urandom(8).hex()}.part")
    try:
        _partial_files[partial] = None
        with partial.open("xb") as file:
            _partial_files[partial] = file
            yield file
    finally:
        partial.unlink(missing_ok=True)
        _partial_files.pop(partial, None)
