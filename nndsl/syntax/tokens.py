"""A spec's tokens, each with the comments and line breaks before it, for the formatter."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from nndsl.errors import Span

LAYOUT = re.compile(r"#[^\r\n]*|\r\n?|\n")


@dataclass(frozen=True)
class Comment:
    """`breaks` counts the line breaks before it: with none it trails code, and with two it follows a blank line."""

    text: str
    breaks: int


@dataclass
class Token:
    """`comments` stand before it, and `breaks` counts the line breaks after the last of them."""

    text: str
    start: int
    comments: list[Comment] = field(default_factory=list)
    breaks: int = 0

    def take_layout(self, other: Token) -> None:
        """Moves what stands before a neighbouring token to stand before this one."""
        first, second = (self, other) if self.start < other.start else (other, self)
        comments = first.comments + second.comments
        if first.comments and second.comments:
            comments[len(first.comments)] = Comment(second.comments[0].text, max(1, second.comments[0].breaks))
        self.comments, self.breaks = comments, max(first.breaks * (not second.comments), second.breaks)
        other.comments, other.breaks = [], 0


def read_tokens(text: str, spans: Sequence[Span]) -> list[Token]:
    """Leaves out each `;`, and ends with an empty token that holds the last comments."""
    tokens, end = [], 0
    for word, start in [*((span.text, span.start) for span in spans if span.text != ";"), ("", len(text))]:
        token = Token(word, start)
        for found in LAYOUT.findall(text, end, start):
            if found.startswith("#"):
                token.comments.append(Comment(found.rstrip(), token.breaks))
            token.breaks = 0 if found.startswith("#") else token.breaks + 1
        tokens.append(token)
        end = start + len(word)
    return tokens
