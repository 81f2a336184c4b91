"""Names to numbers: the categories of a column, and the classes of an output."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from nndsl.data.cells import is_number, label_key, number_in, quoted
from nndsl.data.notes import Note
from nndsl.tensor.program import Array

if TYPE_CHECKING:
    from nndsl.data.columnar import Cells

UNSEEN = -1


def categories_in(labels: Iterable[str], note: Note) -> list[str]:
    """Sorted, numbers by their value, and each in its commonest spelling. The labels may be counted already."""
    spellings: dict[str, list[str]] = {}
    for label, _ in Counter(labels).most_common():
        if (key := label_key(label)) is not None:
            spellings.setdefault(key, []).append(label.strip())
    for alike in spellings.values():
        if len(set(alike)) > 1:
            note(f"{quoted(*alike)} are taken to be the same")
    order = sorted(spellings, key=lambda key: (number_in(key) if is_number(key) else np.inf, key))
    return [spellings[key][0] for key in order]


def numbered(labels: "Array | Cells", categories: Sequence[str]) -> Array:
    """Each label's place among the categories: NaN if it is missing, and `UNSEEN` if it is not one of them."""
    places = {label_key(category): float(place) for place, category in enumerate(categories)} | {None: np.nan}
    texts, where = _coded(labels)
    return np.array([places.get(label_key(text), UNSEEN) for text in texts], float)[where]


def label_counts(labels: "Array | Cells") -> Counter[str]:
    """Texts, in the order in which they first come."""
    texts, where = _coded(labels)
    return Counter(dict(zip(texts, np.bincount(where.ravel()).tolist(), strict=True)))


def _coded(labels: "Array | Cells") -> tuple[Iterable[str], Array]:
    if not isinstance(labels, np.ndarray):
        return labels.coded
    if labels.dtype.kind == "U":  # sorting texts is slow
        from nndsl.data.columnar import coded_texts

        distinct, where = coded_texts(labels)
    else:
        distinct, where = np.unique(labels, return_inverse=True)
    return distinct.astype(str).tolist(), where.reshape(labels.shape)


def unseen_among(labels: "Array | Cells", numbers: Array) -> Counter[str]:
    return label_counts(labels[numbers == UNSEEN])


def lone_among(categories: Sequence[str], counts: Counter[str]) -> list[str]:
    """Those that come once, in all their spellings together."""
    totals = Counter[str | None]()
    for text, count in counts.items():
        totals[label_key(text)] += count
    return [category for category in categories if totals[label_key(category)] == 1]


def in_order(labels: Iterable[str]) -> str:
    """For a message, with numbers by their value."""
    return quoted(*sorted(labels, key=lambda label: (number_in(label) if is_number(label) else np.inf, label)))
