"""Names: the labels of classes, the categories of a column, and the headers of columns.

A name is text, and is never parsed as a number. A model's `matching` says which spellings are one name:

- `words`: spacing, letter case and a final `.` or `.0` do not count. Codes that differ only in case, such as `AA` and
  `Aa`, may well be two things, so they raise an error.
- `caseless`: the same, for codes too.
- `exact`: every spelling is a name of its own.
- `loose`: as `caseless`, and whole numbers count by their value. It is for files of formats 1 to 4, which saved
  `007` as `7`, and for labels that come as numbers and so have no spelling.
"""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from nndsl.data.notes import Note, quoted
from nndsl.data.tables.numerals import MISSING, is_number, scalar_value
from nndsl.errors import ZooError
from nndsl.tensor.program import Array

if TYPE_CHECKING:
    from nndsl.data.tables.cells import Cells

UNSEEN = -1  # the code of a label that training did not see
COMMON_WORDS = frozenset({"yes", "no", "ok", "on", "off", "up", "true", "false", "male", "female"})
"""Known to be words and not codes, however short they are or however they are capitalised."""
FORMULA_GUARDS = ("'=", "'+", "'-", "'@")  # how the writers escape a text that a spreadsheet would run


def folded(text: str) -> str:
    """Case folding: the text with its letter case, spacing and Unicode form normalised."""
    plain = unicodedata.normalize("NFKC", text).casefold()
    if not plain.isprintable():
        plain = "".join(letter for letter in plain if letter.isspace() or unicodedata.category(letter)[0] != "C")
    return " ".join(_exact_key(plain).split())


def column_key(name: str) -> str:
    """The key by which a header is looked up: `Body Mass (g)` and `body_mass_g` have the same one."""
    return re.sub(r"[\s_()\[\]]+", " ", folded(name)).strip()


def name_key(name: str, matching: str = "words") -> str:
    """A key that is equal for all the spellings that count as one name."""
    if matching == "exact":
        return _exact_key(name)
    key = folded(name)
    if matching == "loose" and (whole := re.fullmatch(r"([-+]?\d{1,18})([.,]0*)?", key)):
        return str(int(whole[1]))
    if re.fullmatch(r"[-+]?\d\.\d+e\+0\d", key) and float(key).is_integer():  # as `numpy.savetxt` writes labels
        return str(int(float(key)))
    return re.sub(r"^([-+]?\d+)[.,]0+$", r"\1", key).removesuffix(".") or key


def _exact_key(name: str) -> str:
    return unicodedata.normalize("NFC", name[name.startswith(FORMULA_GUARDS) :].strip())


def is_missing(cell: str) -> bool:
    return folded(cell) in MISSING


def missing_among(names: Collection[str], target: str | None = None) -> set[str]:
    """The names that mean "no value". `NA` is a name of its own among others of its shape, such as `EU` and `AS`.

    Among longer words in capitals it may be either. An input is encoded apart from all other names in both cases, but
    the rows of a `target` would be dropped, so there the doubt is an error.
    """
    markers = set(filter(is_missing, names))
    others = [name for name in names if name not in markers]
    for marker in sorted(marker for marker in markers if marker.isalpha()):
        has_its_case = str.isupper if marker.isupper() else str.islower if marker.islower() else str.istitle
        alike = [name for name in others if has_its_case(name) and folded(name) not in COMMON_WORDS]
        if len(marker) == 2 and 2 * sum(len(name) == 2 and name.isalpha() for name in alike) > len(others):
            markers.remove(marker)
        elif target and others and alike == others and not marker.islower() and max(map(len, others)) > 1:
            message = f"{quoted(marker)} in {target} may be a class like {quoted(*alike[:3])}, or mean no value"
            raise ZooError(message, hint=f"give `--missing {marker}` if it means no value, or else `--missing ''`")
    return markers


def distinct_names(counts: Counter[str], matching: str, what: str, note: Note) -> list[str]:
    """The names, sorted, each in its commonest spelling. `what` says in messages where they come from."""
    spellings = defaultdict(list)
    for name, _ in counts.most_common():
        spellings[name_key(name, matching)].append(name.strip())
    for alike in spellings.values():
        if len(set(alike)) > 1:
            _check_one_name(alike, matching, what)
            note(f"{quoted(*alike)} are taken to be the same")
    return [spellings[key][0] for key in sorted(spellings, key=sort_key)]


def as_numbered(names: list[str], size: int | None) -> list[str]:
    """If all the names are indices of a layer's units, each gets that unit, and the other units get their index."""
    by_key = {name_key(name): name for name in names}
    numbers = [str(number) for number in range(size or 0)]
    is_numbered = names and len(by_key) == len(names) and by_key.keys() <= set(numbers)
    return [by_key.get(number, number) for number in numbers] if is_numbered else names


def sort_key(name: str) -> tuple[float, str]:
    """Numerals come first, by their value."""
    return scalar_value(name) if is_number(name) else math.inf, name


def _check_one_name(spellings: Sequence[str], matching: str, what: str) -> None:
    letters = {"".join(filter(str.isalpha, unicodedata.normalize("NFKC", name))) for name in spellings}
    if matching == "words" and len(letters) > 1 and not all(map(is_words, spellings)):
        message = f"{quoted(*spellings)} in {what} differ only in letter case, and may or may not be the same"
        raise ZooError(message, hint="give `--case keep` to tell them apart, or `--case ignore` to merge them")


def is_words(name: str) -> bool:
    """Whether it reads as words, whose case is a matter of style, and not as a code such as `Aa`, `aB3` or `mW`."""
    runs = [run for run in re.findall(r"[^\W_]+", unicodedata.normalize("NFC", name)) if run.lower() != run.upper()]
    is_regular = all(run.isalpha() and (run.islower() or run.isupper() or run.istitle()) for run in runs)
    return is_regular and any(run in COMMON_WORDS or (len(run) > 2 and len(set(run)) > 1) for run in map(folded, runs))


def codes_of(labels: "Array | Cells", names: Sequence[str], matching: str, what: str) -> Array:
    """Each label's place among the names: NaN if it is missing, and `UNSEEN` if it is none of them."""
    is_text = labels.dtype.kind == "U" if isinstance(labels, np.ndarray) else labels.is_text
    matching = matching if is_text else "loose"
    exact = {_exact_key(name): place for place, name in enumerate(names)}
    alike = defaultdict(list)
    for place, name in enumerate(names):
        alike[name_key(name, matching)].append(place)

    def code(label: str) -> float:
        if (place := exact.get(_exact_key(label))) is not None:
            return place
        if len(places := alike.get(name_key(label, matching), [])) != 1:
            return math.nan if is_missing(label) else UNSEEN
        _check_one_name([label, names[places[0]]], matching, f"{what} and in training")
        return places[0]

    distinct, where = _dictionary_encoded(labels)
    return np.array([code(label) for label in distinct], float)[where]


def value_counts(labels: "Array | Cells") -> Counter[str]:
    distinct, where = _dictionary_encoded(labels)
    return Counter(dict(zip(distinct, np.bincount(where.ravel()).tolist(), strict=True)))


def singletons(labels: "Array | Cells", names: Sequence[str]) -> list[str]:
    """The names that occur just once among the labels, and so may be typing errors."""
    codes = codes_of(labels, names, "caseless", "the labels")
    counts = np.bincount(codes[codes >= 0].astype(int), minlength=len(names))
    return [name for name, count in zip(names, counts, strict=True) if count == 1]


def _dictionary_encoded(labels: "Array | Cells") -> tuple[Iterable[str], Array]:
    """The distinct labels, and each label's index among them."""
    if not isinstance(labels, np.ndarray):
        return labels.coded
    if labels.dtype.kind == "U":  # `np.unique` sorts, which is slow for texts
        places: dict[str, int] = {}
        where = np.array([places.setdefault(label, len(places)) for label in labels.ravel().tolist()], int)
        return places, where.reshape(labels.shape)
    distinct, where = np.unique(labels, return_inverse=True)
    return distinct.astype(str).tolist(), where.reshape(labels.shape)
