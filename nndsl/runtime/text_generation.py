"""`generate` for a model with a tokenizer: from a prompt or a chat to text, piece by piece."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from types import EllipsisType
from typing import Any

import numpy as np

from nndsl.errors import ZooError
from nndsl.lower.randomness import key_hash
from nndsl.runtime.engine import Engine
from nndsl.runtime.generation import Decoding, Until, pieces, stops_of
from nndsl.runtime.inputs.preparation import Preparation
from nndsl.runtime.inputs.tokenizer import Messages


def with_ends(until: Until | EllipsisType, preparation: Preparation) -> Until:
    """What ends a row: the model's own end tokens beside those of `until`, unless that is None."""
    ends = list(preparation.tokenizer.ends) if preparation.tokenizer else []
    if until is ...:
        return ends or None
    if until is None or not ends:
        return until
    return [*ends, *stops_of(until)]


def is_prompt(prime: object) -> bool:
    """Whether it is one text, or the messages of one chat."""
    if isinstance(prime, list | tuple) and prime:
        return all(isinstance(x, Mapping) for x in prime)
    return isinstance(prime, str)


def generate_text(engine: Engine, preparation: Preparation, prime: Any, steps: int, decoding: Decoding) -> Any:
    """A text for a prompt or a chat, and a list of them for a list of prompts, which are taken one by one."""
    if not is_prompt(prime):
        for row, prompt in enumerate(prime):
            if not is_prompt(prompt):
                raise ZooError(f"row {row} holds {prompt!r}, which is not a text")
        return [generate_text(engine, preparation, x, steps, _for_row(decoding, row)) for row, x in enumerate(prime)]
    return "".join(text_pieces(engine, preparation, prime, steps, decoding))


def _for_row(decoding: Decoding, row: int) -> Decoding:
    """Each prompt draws its own numbers. The first draws those that it would alone."""
    return replace(decoding, seed=key_hash(int(decoding.seed), row)) if row and decoding.seed is not None else decoding


def text_pieces(
    engine: Engine, preparation: Preparation, prompt: str | Messages, steps: int, decoding: Decoding
) -> Iterator[str]:
    """The text that follows, without what ends it. In `until`, a number is a token and a string is any text."""
    tokenizer = preparation.tokenizer
    assert tokenizer
    if isinstance(prompt, str):
        prime = tokenizer.rows([prompt])[0]
    else:  # the template writes the special tokens itself
        prime = np.array(tokenizer.encode([tokenizer.chat(prompt)], add_special_tokens=False), int)
    several = stops_of(decoding.until)
    stops = [stop for stop in several if isinstance(stop, str)]
    ends = [end for end in several if not isinstance(end, str)]
    if "" in stops:
        raise ZooError("`until` cannot be an empty text")
    decode = tokenizer.decoder(prime[0].tolist())

    def texts() -> Iterator[str]:
        for piece in pieces(engine, preparation, prime, steps, None, None, replace(decoding, until=ends or None)):
            for token in piece[engine.graph.inputs[0].name][0].tolist():
                if token in ends:
                    return
                yield decode(token) or ""

    return _up_to(stops, texts())


def _up_to(stops: Sequence[str], texts: Iterable[str]) -> Iterator[str]:
    """Holds back so much as could be the start of a stop, which may lie across tokens."""
    held = max(map(len, stops), default=1) - 1
    waiting = ""
    for text in texts:
        waiting += text
        if places := [place for stop in stops if (place := waiting.find(stop)) >= 0]:
            yield waiting[: min(places)]
            return
        ready = max(0, len(waiting) - held)
        yield waiting[:ready]
        waiting = waiting[ready:]
    yield waiting
