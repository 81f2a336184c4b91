"""A pretrained model's tokenizer. The `tokenizers` library does the work, and is imported when a text first comes."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from typing import Any, NoReturn

import numpy as np

from nndsl.errors import ZooError, extra
from nndsl.memory import check_memory
from nndsl.tensor.program import Array

Messages = Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class Tokenizer:
    """`definition` is the text of a `tokenizer.json`. An encoder's texts are cut to the `longest` number of tokens.

    A language model stops at any of its `ends`, and `start` stands for an empty prompt. Its `chat_template` is Jinja,
    and knows the `special_tokens` by names such as `eos_token`.
    """

    definition: str = field(repr=False)
    longest: int | None = None
    start: int | None = None
    ends: tuple[int, ...] = ()
    chat_template: str | None = field(default=None, repr=False)
    special_tokens: dict[str, str] = field(default_factory=dict, repr=False)

    @property
    def size(self) -> int:
        return int(_compiled(self.definition, self.longest).get_vocab_size())

    def encode(self, texts: Iterable[str], add_special_tokens: bool = True) -> list[list[int]]:
        if isinstance(texts, str):
            raise ZooError("this model takes a list of texts", hint="for one, write `[text]`")
        texts = list(texts)
        for row, text in enumerate(texts):
            if not isinstance(text, str):
                raise ZooError(f"row {row} holds {text!r}, which is not a text", hint='give "" for a missing one')
            try:
                text.encode()
            except UnicodeEncodeError as error:
                raise ZooError(f"the text of row {row} has {text[error.start]!a}, which is not a character") from None
        compiled = _compiled(self.definition, self.longest)
        try:
            return [found.ids for found in compiled.encode_batch(texts, add_special_tokens=add_special_tokens)]
        except ValueError as error:
            raise ZooError(f"the model's tokenizer fails: {error}") from None

    def rows(self, texts: Iterable[str]) -> tuple[Array, Array]:
        """The tokens of each text, padded to the longest, and their lengths: as a model takes them."""
        encoded = [ids or self._empty(row) for row, ids in enumerate(self.encode(texts))]
        lengths = np.fromiter(map(len, encoded), int)
        shape = len(lengths), int(lengths.max(initial=1))
        check_memory(5 * shape[0] * shape[1], f"{shape[0]:,} texts, padded to {shape[1]:,} tokens,")
        tokens = np.zeros(shape, np.int32)
        tokens[np.arange(shape[1]) < lengths[:, None]] = [token for ids in encoded for token in ids]
        return tokens, lengths

    def names(self, tokens: Sequence[int]) -> list[str]:
        """Each token as the vocabulary spells it."""
        return [_compiled(self.definition, self.longest).id_to_token(token) or str(token) for token in tokens]

    def decoder(self, before: Sequence[int]) -> Callable[[int], str | None]:
        """Gives the text that each next token adds, or None while a character is not yet whole."""
        step: Callable[[int], str | None] = _compiled(self.definition, self.longest).decode_stream(list(before)).step
        return step

    def chat(self, messages: Messages) -> str:
        """The prompt that has the model answer these messages. The template is not ours, so it is sandboxed."""
        if self.chat_template is None:
            raise ZooError("this model has no chat template", hint="give it a text to continue")
        for number, message in enumerate(messages):
            if not all(isinstance(message.get(key), str) for key in ("role", "content")):
                raise ZooError(f"message {number} needs a `role` and a `content`, both as text")
        with extra("hub"):
            from jinja2.sandbox import ImmutableSandboxedEnvironment

        def raise_exception(message: str) -> NoReturn:
            raise ValueError(message)

        # These are the settings that transformers renders with.
        sandbox = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        sandbox.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False} | options)
        sandbox.globals |= {"raise_exception": raise_exception, "strftime_now": lambda form: f"{datetime.now():{form}}"}
        names = {**self.special_tokens, "messages": json.loads(json.dumps(messages, default=str))}
        try:
            template = sandbox.from_string(self.chat_template)
            return template.render(names, add_generation_prompt=True, tools=None, documents=None)
        except Exception as error:  # a template's own expressions may raise anything
            raise ZooError(f"the model's chat template fails: {error}") from None

    def _empty(self, row: int) -> list[int]:
        if self.start is None:
            raise ZooError(f"the text of row {row} is empty, and this model has no token to begin with")
        return [self.start]


def texts_in(x: Any) -> list[Any] | None:
    """The rows of a list, an iterator or a column of texts. None for other data, such as numbers or a DataFrame."""
    if not isinstance(x, Collection | Iterator) or isinstance(x, Mapping) or hasattr(x, "columns"):
        return None
    if getattr(x, "ndim", 1) != 1 and not (isinstance(x, np.ndarray) and x.ndim == 2 and x.dtype.kind in "OU"):
        return None
    rows = x.tolist() if isinstance(x, np.ndarray) else list(x)
    if rows and all(isinstance(row, list | tuple) and row and isinstance(row[0], str) for row in rows):
        if max(map(len, rows)) > 1:
            raise ZooError("this model takes one text a row, and no pairs or lists of words")
        return [text for (text,) in rows]
    return rows if not rows or any(isinstance(row, str) for row in rows) else None


@lru_cache(4)
def _compiled(definition: str, longest: int | None) -> Any:
    """Without the padding and truncation of the file, which are only what its last user happened to set."""
    with extra("hub"):
        import tokenizers

    if not hasattr(tokenizers, "CompiledTokenizer"):
        raise ZooError(f"texts need tokenizers 1.0 or newer, not {tokenizers.__version__}", hint="upgrade it")
    try:
        tokenizer = tokenizers.Tokenizer.from_str(definition)
        tokenizer.padding = None
        tokenizer.truncation = tokenizers.Truncation(longest) if longest else None
        return tokenizer.compile()
    except ValueError as error:
        raise ZooError(f"the model's tokenizer cannot be read: {error}") from None
