"""The wait for a language model's first token, and the peak memory, in a fresh process with warm kernels.

The hub is not asked whether the files are current, since that would time the network.
"""

from collections.abc import Iterator

from benchmarks.pretrained.sources import DISTILGPT2, SMOLLM, short, weight_bytes
from benchmarks.startup import Row, python

MOST_SECONDS = 1
MOST_TIMES_THE_WEIGHTS = 1.3
MEGABYTES_BESIDES = 150
FIRST_TOKEN = """
import os
os.environ["HF_HUB_OFFLINE"] = "{:d}"
import nndsl
nndsl.from_pretrained({!r}, precision={!r}).generate("The capital of France is", 1, temperature=0, until=None)
os._exit(0)
"""


def waiting_rows(precisions: list[str]) -> Iterator[Row]:
    for name in (SMOLLM, DISTILGPT2):
        for precision in precisions:
            python("-c", FIRST_TOKEN.format(False, name, precision))  # downloads and compiles
            cost = python("-c", FIRST_TOKEN.format(True, name, precision))
            weights = weight_bytes(name, precision) / 1e6
            most = round(MOST_TIMES_THE_WEIGHTS * weights + MEGABYTES_BESIDES)
            yield Row(f"{short(name)}, {precision}: first token", cost.seconds, MOST_SECONDS, " s")
            what = f"{short(name)}, {precision}: peak memory, with {weights:.0f} MB of weights"
            yield Row(what, cost.memory * 1024 / 1e6, most, " MB")
