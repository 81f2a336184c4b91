"""Reads WAV files, by libsndfile, as float32 (samples, channels) in which full scale is 1."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nndsl.errors import ZooError
from nndsl.files import file_errors
from nndsl.memory import check_memory
from nndsl.runtime.inputs.batch import first_index
from nndsl.tensor.program import Array

CONTAINERS = ("WAV", "WAVEX", "RF64")
CONVERT_HINT = "export it from your audio editor as WAV"
SHORT_DATA = re.compile(
    r"^data : (\d+) \(should be \d+\)|^\*\*\* Calculated frame count \d+ does not match", re.MULTILINE
)
"""libsndfile reads what there is of a truncated WAV or RF64 file, and says so only in its log."""
UNKNOWN_SIZES = range(2**31 - 2**16, 2**31 + 1), range(2**32 - 1, 2**32)
"""What SoX, arecord and FFmpeg put in the header when they write to a pipe."""


@dataclass(frozen=True)
class WavFile:
    """A file whose header has been checked. `length` is the number of samples in each channel."""

    path: Path
    rate: int
    channels: int
    length: int

    @classmethod
    def of(cls, path: Path) -> "WavFile":
        with _opened(path) as file:
            if file.format not in CONTAINERS:
                raise ZooError(f"{path} is {file.format}, not WAV", hint=CONVERT_HINT)
            short = SHORT_DATA.search(file.extra_info)
            if short and not any(int(short[1] or 0) in sizes for sizes in UNKNOWN_SIZES):
                message = f"{path} is cut short: it ends after {file.frames:,} samples, and its header promises more"
                raise ZooError(message, hint="copy or export it again")
            if not file.frames:
                raise ZooError(f"{path} has a header, but no samples")
            return cls(path, file.samplerate, file.channels, file.frames)

    def blocks(self, size: int) -> Iterator[Array]:
        """The samples, `size` at a time."""
        check_memory(4 * size * self.channels, f"the samples of {self.path}")
        with _opened(self.path) as file:
            for start in range(0, self.length, size):
                block = file.read(size, "float32", always_2d=True)
                if len(block) != min(size, self.length - start):
                    raise ZooError(f"{self.path} cannot be read past sample {start + len(block):,}")
                if place := first_index(~np.isfinite(block)):
                    raise ZooError(f"{self.path} holds {block[place]} at {(start + place[0]) / self.rate:.3f} s")
                yield block


def _opened(path: Path) -> Any:
    import soundfile

    with file_errors("read", path):
        if path.is_dir():
            raise ZooError(f"{path} is a folder, not a WAV file")
        if not path.stat().st_size:
            raise ZooError(f"{path} is empty")
        try:
            return soundfile.SoundFile(os.open(path, os.O_RDONLY))
        except soundfile.LibsndfileError as error:
            message = f"{path} is not a WAV file, or is damaged or cut short: {error.error_string.rstrip('.')}"
            raise ZooError(message, hint=CONVERT_HINT) from None
