"""Writes WAV files, by libsndfile. They hold 32-bit floats, so that nothing is clipped or rounded."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from nndsl.data.notes import Note
from nndsl.errors import ZooError
from nndsl.files import atomic_writer
from nndsl.runtime.inputs.batch import first_index
from nndsl.tensor.program import Array

MOST_BYTES = 2**32 - 2**16  # sizes in the header have 32 bits, and count the header too


def is_wav(path: Path | None) -> bool:
    return path is not None and path.suffix.lower() == ".wav"


def write_wav(path: Path, blocks: Iterable[Array], rate: int, channels: int, note: Note) -> int:
    """Writes blocks of (samples, channels), and returns the number of samples in each channel."""
    import soundfile

    length = 0
    peak = 0.0
    over = 0
    try:
        with (
            atomic_writer(path) as file,
            soundfile.SoundFile(os.dup(file.fileno()), "w", rate, channels, "FLOAT", format="WAV") as sound,
        ):
            for block in blocks:
                levels = np.abs(block)
                if place := first_index(~(levels <= np.finfo(np.float32).max)):
                    cause = f"the model gives {block[place]} at {(length + place[0]) / rate:.3f} s"
                    raise ZooError(f"cannot write {path}: {cause}", hint="its state may grow without bound")
                length += len(block)
                if 4 * length * channels > MOST_BYTES:
                    raise ZooError(f"cannot write {path}: a WAV file holds 4 GB", hint="cut the input into parts")
                peak = max(peak, float(levels.max()))
                over += int((levels > 1).sum())
                sound.write(block)
    except soundfile.LibsndfileError as error:
        raise ZooError(f"cannot write {path}: {error.error_string}", hint="the disk may be full") from None
    if over:
        level = f"{path} peaks {20 * np.log10(peak):.2g} dB above full scale, with {over:,} of its samples over it"
        note(f"{level}; the file keeps them, but a player will clip them unless you turn it down")
    return length
