"""Refuses work that would not fit in memory, before any of it is allocated; and rests the cycle collector."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from nndsl.errors import ZooError

USABLE_SHARE = 0.8  # the rest is headroom for temporaries that no check counts
BYTES_BETWEEN_QUERIES = 64 * 2**20
BYTES_PER_TABLE_ENTRY = 32  # an index, and the copies made while it is worked out
OWN_GROUPS = Path("/proc/self/cgroup")
ALL_GROUPS = Path("/sys/fs/cgroup")
GROUP_FILES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}
"""By controller, which version 2 leaves unnamed: the limit, the use, and the prefix of the counts of cached files."""

_allowance = BYTES_BETWEEN_QUERIES
_is_paused = False


def check_memory(size: int, purpose: str, hint: str | None = None) -> None:
    """Asking the system takes longer than a small call does, so small sizes are added up until they matter."""
    global _allowance
    size = int(size)  # a NumPy integer would make the allowance one too, which a later huge size overflows
    _allowance -= size
    if _allowance >= 0:
        return
    if size > (usable := int(free_memory() * USABLE_SHARE)):
        gc.collect()  # a model that was dropped holds its weights until then
        usable = int(free_memory() * USABLE_SHARE)
    _allowance = min(BYTES_BETWEEN_QUERIES, usable - size if size <= usable else usable)
    if size > usable:
        message = f"{purpose} would take {_in_units(size)}, and the limit here is {_in_units(usable)}"
        raise ZooError(f"{message}: {USABLE_SHARE:.0%} of the memory that is free", hint=hint)


def check_table(entries: int) -> None:
    """The compiler spells out where each value goes, in tables that grow with the layers."""
    check_memory(entries * BYTES_PER_TABLE_ENTRY, f"laying out {entries:,} values", "make the layer smaller")


@contextmanager
def collector_paused() -> Iterator[None]:
    """Compiling makes many objects that last. The cycle collector would scan them again and again, and free none."""
    global _is_paused
    if not gc.isenabled():
        yield
        return
    try:
        _is_paused = True
        gc.disable()
        yield
    finally:
        _resume_collector()


def _resume_collector() -> None:
    """Also for the child of a fork, which lacks the thread that paused it."""
    global _is_paused
    if _is_paused:
        _is_paused = False
        gc.enable()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_resume_collector)


def free_memory() -> int:
    """The least that the machine, a container and `ulimit` leave."""
    import psutil

    return max(0, min([int(psutil.virtual_memory().available), *_left_by_groups(), *_left_by_limits()]))


def _left_by_limits() -> Iterator[int]:
    import psutil

    if psutil.LINUX:
        process = psutil.Process()
        used = process.memory_info()
        for kind, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                yield limit - taken


def _left_by_groups() -> Iterator[int]:
    """A limit may be on any cgroup above ours, and a container may see its own as the root."""
    for line in OWN_GROUPS.read_text().splitlines() if OWN_GROUPS.exists() else ():
        _, controller, path = line.split(":", 2)
        if controller not in GROUP_FILES:
            continue
        limit, use, prefix = GROUP_FILES[controller]
        own = Path(path.lstrip("/"))
        for folder in (ALL_GROUPS / controller / group for group in (own, *own.parents)):
            with suppress(OSError, ValueError):  # no such group here, or its limit is `max`
                left = int((folder / limit).read_text()) - int((folder / use).read_text())
                counts = dict(entry.split() for entry in (folder / "memory.stat").read_text().splitlines())
                yield left + sum(int(counts.get(f"{prefix}{kind}_file", 0)) for kind in ("active", "inactive"))


def _in_units(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.0f} MB"
