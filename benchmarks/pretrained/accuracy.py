"""What bfloat16 and int8 lose beside float32, on real text."""

from collections.abc import Iterator

import numpy as np

import nndsl
from benchmarks.pretrained.rows import least_cosine
from benchmarks.pretrained.sources import DISTILGPT2, MINILM, SMOLLM, Sources, short

WINDOW = 512
TOKENS_PER_SENTENCE = 16  # about the text's mean, so that both measures read about as much
LEAST_COSINE = 0.99
MOST_RISE = 0.02


def perplexity(model: nndsl.Model, windows: np.ndarray) -> float:
    """Each window starts afresh, and every token but its first is scored."""
    chances = [model(window[None])[0, np.arange(len(window) - 1), window[1:]] for window in windows]
    return float(np.exp(-np.log(np.float64(chances)).mean()))


def accuracy_rows(sources: Sources, precisions: list[str], tokens: int) -> Iterator[str]:
    reduced = [precision for precision in precisions if precision != "float32"]
    ids, lengths = sources.sentences(max(1, tokens // TOKENS_PER_SENTENCE))
    exact = nndsl.from_pretrained(MINILM)(ids, lengths)
    for precision in reduced:
        cosine = least_cosine(exact, nndsl.from_pretrained(MINILM, precision=precision)(ids, lengths))
        what = f"{short(MINILM)}, {precision}: least cosine of {len(ids)} sentences"
        yield f"| {what} | {cosine:.5f} | over {LEAST_COSINE}{', missed' * (not cosine > LEAST_COSINE)} |"
    for name in (SMOLLM, DISTILGPT2):
        windows = sources.tokens(name, max(1, tokens // WINDOW), min(tokens, WINDOW))
        exact = perplexity(nndsl.from_pretrained(name), windows)
        for precision in reduced:
            rise = perplexity(nndsl.from_pretrained(name, precision=precision), windows) / exact - 1
            what = f"{short(name)}, {precision}: rise in perplexity from {exact:.2f}, on {windows.size:,} tokens"
            yield f"| {what} | {rise:+.2%} | under {MOST_RISE:.0%}{', missed' * (not rise < MOST_RISE)} |"
