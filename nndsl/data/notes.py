"""How the readers tell what they did with a file that was not plain."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

Note = Callable[[str], None]
Words = Callable[[Counter[str]], str | None]
"""Says what was counted, if that is worth a note."""


def unsaid(_: str) -> None:
    """For a second pass over data that has been spoken of."""


class Ledger:
    """A `Note` for a file that comes in pieces. It says each thing once, and adds up what is counted."""

    def __init__(self, note: Note) -> None:
        self._note, self._said = note, set[str]()
        self.tallies: dict[str, tuple[Counter[str], Words]] = {}

    def __call__(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._note(text)


@contextmanager
def gathered(note: Note) -> Iterator[Ledger]:
    """What was counted is said at the end."""
    yield (ledger := Ledger(note))
    for topic, (counts, words) in ledger.tallies.items():
        tally(note, topic, counts, words)


def tally(note: Note, topic: str, counts: Mapping[str, int], words: Words) -> None:
    if isinstance(note, Ledger):
        note.tallies.setdefault(topic, (Counter(), words))[0].update(counts)
    elif any(counts.values()) and (text := words(Counter(counts))):
        note(text)
