"""Notes to the user about what was done with the data: rows skipped, cells filled, columns left out."""

from collections import Counter
from collections.abc import Callable, Mapping

from nndsl.errors import listing

LONGEST_QUOTED = 40

Note = Callable[[str], None]
Words = Callable[[Counter[str]], str | None]
"""Turns counts into the text of a note, or None if they are not worth one."""


def unsaid(_: str) -> None:
    """Drops a note."""


def quoted(*cells: str) -> str:
    """Cells for a message: short, and on one line."""
    lines = [" ".join(cell.split()) for cell in cells]
    return listing((line[:LONGEST_QUOTED] + "..." * (len(line) > LONGEST_QUOTED) for line in lines), 8)


class Ledger:
    """A `Note` for a file that is read in chunks. It says each thing once, and sums the counts of `tally`."""

    def __init__(self, note: Note) -> None:
        self._note = note
        self._said = set[str]()
        self.tallies: dict[str, tuple[Counter[str], Words]] = {}

    def __call__(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._note(text)

    def close(self) -> None:
        """Says the summed counts."""
        for topic, (counts, words) in self.tallies.items():
            tally(self._note, topic, counts, words)


def tally(note: Note, topic: str, counts: Mapping[str, int], words: Words) -> None:
    """Notes the counts at once or, with a `Ledger`, adds them to those of the same topic."""
    if isinstance(note, Ledger):
        note.tallies.setdefault(topic, (Counter(), words))[0].update(counts)
    elif any(counts.values()) and (text := words(Counter(counts))):
        note(text)
