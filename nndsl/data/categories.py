"""Names to numbers: the categories of a column, and the classes of an output."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from nndsl.data.cells import is_number, label_key, number_in, quoted
from nndsl.data.notes import Note
from nndsl.tensor.program import Array

UNSEEN = -1


def categories_in(labels: Iterable[str], note: Note) -> list[str]:
    """Sorted, numbers by their value, and each in its commonest spelling."""
    spellings: dict[str, list[str]] = {}
    for label, _ in Counter(labels).most_common():
        if (key := label_key(label)) is not None:
            spellings.setdefault(key, []).append(label.strip())
    for alike in spellings.values():
        if len(set(alike)) > 1:
            note(f"{quoted(*alike)} are taken to be the same")
    order = sorted(spellings, key=lambda key: (number_in(key) if is_number(key) else np.inf, key))
    return [spellings[key][0] for key in order]


def numbered(labels: Array, categories: Sequence[str]) -> Array:
    """Each label's place among the categories: NaN if it is missing, and `UNSEEN` if it is not one of them."""
    places = {label_key(category): float(place) for place, category in enumerate(categories)} | {None: np.nan}
    if labels.dtype.kind in "OU":  # sorting texts is slow
        texts = labels.ravel().tolist()
        known = {text: places.get(label_key(text), UNSEEN) for text in set(texts)}
        return np.fromiter(map(known.__getitem__, texts), float, len(texts)).reshape(labels.shape)
    distinct, where = np.unique(labels, return_inverse=True)
    return numbered(distinct.astype(str), categories)[where].reshape(labels.shape)


def unseen_among(labels: Array, numbers: Array) -> Counter[str]:
    names, counts = np.unique(labels[numbers == UNSEEN], return_counts=True)
    return Counter(dict(zip(map(str, names), counts.tolist(), strict=True)))


def in_order(labels: Iterable[str]) -> str:
    """For a message, with numbers by their value."""
    return quoted(*sorted(labels, key=lambda label: (number_in(label) if is_number(label) else np.inf, label)))
