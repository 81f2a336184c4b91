"""The folder of compiled kernels, for every back end. Whatever is wrong with it only costs time.

An entry is one file, renamed into place: a checksum of its name and content, then the content. It is read whole and
checked before any of it is used, so it may be deleted at any moment.
"""

import hashlib
import os
import re
import stat
import time
import warnings
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import platformdirs

from nndsl.errors import ZooError

DEFAULT_MEGABYTES = 256
SHARE_BETWEEN_TRIMS = 0.1
DISK_BLOCK = 4096
LONGEST_WAIT = 60  # seconds, for another process that is making the same entry
HOUR = 3600
CHECKSUM_BYTES = 32
ENTRY_OR_DRAFT = re.compile(r"[0-9a-f]{32}\.(kernel|\w+\.part)")

_room_before_a_trim: dict[Path, float] = {}


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def cache_folder() -> Path:
    """Each user has a folder of their own, so `NNDSL_CACHE` may be one that they share."""
    root = Path(os.environ.get("NNDSL_CACHE") or platformdirs.user_cache_dir("nndsl")).expanduser().absolute()
    return root / f"kernels-{_user()}"


def cached(name: str, make: Callable[[], bytes]) -> bytes:
    """`name` is a `digest` of all that the content depends on."""
    folder = _private_folder()
    if folder is None:
        return make()
    path = folder / f"{name}.kernel"
    if (content := _read(path)) is not None:
        return content
    import filelock

    with ExitStack() as held:
        with suppress(OSError, NotImplementedError):  # the lock only saves doing the same work twice
            held.enter_context(filelock.FileLock(folder / f"{name[:2]}.lock", LONGEST_WAIT, mode=0o600))
        if (content := _read(path)) is None:
            content = make()
            with suppress(OSError):
                _write(path, content)
    return content


def _user() -> int:
    """Windows gives every file the owner 0, and keeps a user's cache private by other means."""
    return os.geteuid() if hasattr(os, "geteuid") else 0


def _is_private(status: os.stat_result) -> bool:
    return os.name == "nt" or (status.st_uid == _user() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH))


def _private_folder() -> Path | None:
    try:
        folder = cache_folder()
        if not folder.exists():
            folder.parent.mkdir(0o700, parents=True, exist_ok=True)
            folder.mkdir(0o700, exist_ok=True)
        if _is_private(folder.lstat()):
            return folder
    except (OSError, RuntimeError):  # the latter where there is no home
        return None
    warnings.warn(f"kernels are not cached, because another user could write to {folder}: delete it", stacklevel=1)
    return None


def _checksum(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + content).digest()


def _read(path: Path) -> bytes | None:
    try:
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            checksum = file.read(CHECKSUM_BYTES)
            content = file.read()
    except OSError:
        return None
    # The folder was private, but whoever can write to its parent may since have put another in its place.
    if not _is_private(status) or checksum != _checksum(path, content):
        return None
    if status.st_mtime < time.time() - HOUR:  # `_trim` takes this for the time of its last use
        with suppress(OSError):
            os.utime(path)
    return content


def _write(path: Path, content: bytes) -> None:
    folder = path.parent
    limit = _limit()
    draft = folder / f"{path.stem}.{os.urandom(8).hex()}.part"  # not by `tempfile`: see `files.check_writable`
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            size = file.write(_checksum(path, content) + content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    _room_before_a_trim[folder] = _room_before_a_trim.get(folder, 0) - _on_disk(size)
    if _room_before_a_trim[folder] < 0:
        _room_before_a_trim[folder] = limit * SHARE_BETWEEN_TRIMS
        _trim(folder, limit * (1 - SHARE_BETWEEN_TRIMS))


def _limit() -> int:
    megabytes = os.environ.get("NNDSL_CACHE_MB") or str(DEFAULT_MEGABYTES)
    if not megabytes.isdecimal():
        raise ZooError(f"NNDSL_CACHE_MB must be a whole number of megabytes, not `{megabytes}`")
    return int(megabytes) * 10**6


def _on_disk(size: int) -> int:
    return size + -size % DISK_BLOCK


def _trim(folder: Path, room: float) -> None:
    """Keeps the entries that were used last, and drops the drafts that killed processes have left."""
    found = []
    for entry in os.scandir(folder):
        if ENTRY_OR_DRAFT.fullmatch(entry.name):
            with suppress(OSError):  # another process is trimming too
                found.append((entry.stat().st_mtime, entry.stat().st_size, entry.name))
    for used, size, name in sorted(found, reverse=True):
        room -= _on_disk(size)
        if room < 0 or (name.endswith(".part") and used < time.time() - HOUR):
            with suppress(OSError):
                (folder / name).unlink()
