"""Notes to the user about what was done with the data: rows skipped, cells filled, columns left out."""

from collections import Counter
from collections.abc import Callable, Mapping

from nndsl.errors import listing

LONGEST_QUOTED = 40

Note = Callable[[str], None]
Formatter = Callable[[Counter[str]], str | None]  # from counts to a note's text, or None if they are not worth one


def discard(_: str) -> None:
    """A `Note` that says nothing, for data that is read a second time."""


def quoted(*cells: str) -> str:
    """Cells for a message: short, and on one line."""
    lines = [" ".join(cell.split()) for cell in cells]
    return listing((f"{line[:LONGEST_QUOTED]}..." if len(line) > LONGEST_QUOTED else line for line in lines), 8)


class NoteAggregator:
    """A `Note` for a file that is read in chunks. It says each thing once, and sums the counts of `tally`."""

    def __init__(self, note: Note) -> None:
        self._note = note
        self._said = set[str]()
        self.tallies: dict[str, tuple[Counter[str], Formatter]] = {}

    def __call__(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._note(text)

    def close(self) -> None:
        """Says the summed counts."""
        for topic, (counts, formatter) in self.tallies.items():
            tally(self._note, topic, counts, formatter)


def tally(note: Note, topic: str, counts: Mapping[str, int], formatter: Formatter) -> None:
    """Notes the counts at once or, with a `NoteAggregator`, adds them to those of the same topic."""
    if isinstance(note, NoteAggregator):
        note.tallies.setdefault(topic, (Counter(), formatter))[0].update(counts)
    elif any(counts.values()) and (text := formatter(Counter(counts))):
        note(text)
