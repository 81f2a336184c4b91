"""Memory-mapped files, whose arrays take no memory of the process's own until they are copied."""

import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from nndsl.errors import ZooError


class MappedFile(mmap.mmap):
    """A whole file, read-only. Arrays that view it must be read within `reading`."""

    path: Path
    status: os.stat_result

    @classmethod
    def of(cls, path: Path) -> "MappedFile":
        with path.open("rb") as file:
            mapped = cls(file.fileno(), 0, access=mmap.ACCESS_READ)
            mapped.path = path.absolute()
            mapped.status = os.fstat(file.fileno())
        return mapped

    def check_unchanged(self) -> None:
        """Writing over a file changes what is mapped. Deleting it, or renaming another over it, does not."""
        now = self.status
        with suppress(OSError):
            now = self.path.stat()
        is_written = os.path.samestat(now, self.status) and now.st_mtime_ns != self.status.st_mtime_ns
        if is_written or self.size() != len(self):
            raise ZooError(f"{self.path} was written over while a model was using it", hint="load the model again")


def file_behind(array: Any) -> MappedFile | None:
    while array is not None and not isinstance(array, MappedFile):
        array = array.obj if isinstance(array, memoryview) else getattr(array, "base", None)
    return array


@contextmanager
def reading(array: Any) -> Iterator[None]:
    """If the array is mapped, checks its file, and afterwards takes the pages out of the resident set again."""
    file = file_behind(array)
    if file is not None:
        file.check_unchanged()
    yield
    if file is not None and hasattr(mmap, "MADV_DONTNEED"):  # Windows trims a working set by itself
        file.madvise(mmap.MADV_DONTNEED)
