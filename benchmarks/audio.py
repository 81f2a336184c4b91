"""Synthesises the recordings of docs/audio.md: plucked strings, dry and through an overdrive pedal.

python -m benchmarks.audio    writes dry.wav, wet.wav, guitar.wav and guitar-wet.wav to the working folder
"""

import numpy as np
import soundfile
from scipy import signal

RATE = 48_000


def plucks(seconds, seed, rate=RATE):
    """Karplus-Strong notes of random pitch and force, about four a second, which ring into one another."""
    random = np.random.default_rng(seed)
    sound = np.zeros(round(seconds * rate))
    for start in random.integers(len(sound), size=max(1, round(4 * seconds))):
        period = round(rate / (82.4 * 2 ** (random.integers(36) / 12)))
        cycle = signal.lfilter([0.2], [1, -0.8], random.uniform(-1, 1, period))
        cycle = (cycle - cycle.mean()) * 10 ** random.uniform(-1.2, 0)
        cycles = [cycle := 0.496 * (cycle + np.roll(cycle, 1)) for _ in range(rate // period)]
        note = (np.concatenate(cycles) * np.linspace(1, 0, len(cycles) * period))[: len(sound) - start]
        sound[start : start + len(note)] += note
    return 0.7 * sound / np.abs(sound).max()


def overdrive(dry, rate=RATE):
    """Cuts the bass, clips unevenly after a gain of 28 dB, and then takes off the treble and the offset."""

    def filtered(sound, order, hertz, kind):
        return signal.lfilter(*signal.butter(order, hertz, kind, fs=rate), sound, axis=0)

    clipped = np.tanh(25 * filtered(dry, 1, 300, "highpass") + 0.3) - np.tanh(0.3)
    return 0.4 * filtered(filtered(clipped, 2, 3000, "lowpass"), 1, 40, "highpass")


if __name__ == "__main__":
    for names, dry in (("dry.wav", "wet.wav"), plucks(60, 0)), (("guitar.wav", "guitar-wet.wav"), plucks(180, 1)):
        for name, sound in zip(names, (dry, overdrive(dry)), strict=True):
            soundfile.write(name, sound, RATE, "PCM_24")
            print(f"wrote {name}")
