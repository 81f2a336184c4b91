"""Generated networks against the reference. Run it with `NNDSL_CHECKED=1`, so that bounds are tested too.

A mismatch may be rounding in an ill-conditioned network: `count` starts its weights at -10,000, and loops can explode.
"""

import random
import sys
from pathlib import Path

from driver import fuzz

sys.path.insert(0, str(Path(__file__).parents[1]))
from wild_networks import awkward, compare, odd


def attempt(path):
    text = path.read_text()
    compare(text, random.Random(text), "float32" if "Awkward" in text else "float64")


if __name__ == "__main__":
    fuzz("networks", lambda rng: (awkward if rng.random() < 0.2 else odd)(rng).encode(), attempt, ".zoo")
