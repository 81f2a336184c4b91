"""`model.weights`: the weights under their public keys and shapes, over a back end's own layout."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import ml_dtypes
import numpy as np

from nndsl.backends.base import Backend
from nndsl.errors import ZooError, suggestion
from nndsl.graph.spec import Spec
from nndsl.graph.styles import Random
from nndsl.lower.initializers import first_outside, initial_entries
from nndsl.lower.pairs import initial_pattern
from nndsl.lower.patterns import SparsePattern
from nndsl.lower.variables import WeightLayout
from nndsl.mapping import reading
from nndsl.memory import check_memory
from nndsl.passes.repacking import pieces_of
from nndsl.runtime.delays import Delays, UnknownWeight, delayed_as_before, delayed_as_given, delays_of
from nndsl.runtime.inputs.batch import numeric
from nndsl.tensor.program import Array

BYTES_TO_INITIALIZE_A_WEIGHT = 24  # its float64 draw, its index and its stored copy
CHECKED_AT_ONCE = 2**21  # values, so that little of a mapped file is resident
ASYMMETRY_OF_ROUNDING = 1e-4  # relative: what a symmetric float32 matrix may differ from its transpose by
Entries = tuple[Array, SparsePattern | None]  # the values of a weight, and its pattern if it is sparse


class Weights(Mapping[str, Any]):
    """Reading gives a read-only copy: an array, or a `scipy.sparse.csr_array` for a `random` connection.

    `on_new_layout` is called when a sparse weight is given other pairs or delays, which outdates every program.
    NaN and infinity are refused, since kernels that skip zeros would hide them; old files keep those that they have.
    It takes over another model's `layout` if their sparse weights have the same patterns.
    """

    def __init__(
        self,
        spec: Spec,
        backend: Backend,
        seed: int,
        given: Mapping[str, Any],
        on_new_layout: Callable[[], None],
        layout: WeightLayout | None = None,
    ) -> None:
        self._spec = spec
        self._graph = graph = spec.graph
        self._backend = backend
        self._seed = seed
        self._on_new_layout = on_new_layout
        count = sum(weight.count or 0 for key, weight in graph.weights.items() if key not in given)
        check_memory(count * BYTES_TO_INITIALIZE_A_WEIGHT, f"{count:,} weights")
        found = self._checked(given, {})
        if spec.bundle.edition > 1:
            self._check_values(found)
        self._lay_out(found | {key: self._initial(key, seed) for key in graph.weights if key not in found}, layout)

    def __iter__(self) -> Iterator[str]:
        return iter(self._graph.weights)

    def __len__(self) -> int:
        return len(self._graph.weights)

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and key in self._graph.weights

    def __getitem__(self, key: str) -> Any:
        self._check_key(key)
        value = self.assembled(key, self.store.read)
        (value.data if key in self.layout.patterns else value).setflags(write=False)
        return value

    def __setitem__(self, key: str, value: object) -> None:
        self.update({key: value})

    def __repr__(self) -> str:
        return f"Weights({ {key: weight.shape for key, weight in self._graph.weights.items()} })"

    @property
    def delays(self) -> Delays:
        return Delays(lambda: self.layout.patterns, self._assign_delays)

    def update(self, values: Mapping[str, Any]) -> None:
        """Assigns all of these or, if one does not fit, none. Another model's `weights` bring their delays."""
        if not isinstance(values, Mapping):
            raise ZooError(f"`update` takes a dict of weights by key, not {type(values).__name__}")
        self._assign(self._checked(values, self.layout.patterns))

    def has_patterns_of(self, values: Mapping[str, Any]) -> bool:
        """Whether assigning these would leave all pairs and their delays as they are."""
        return _fits(self.layout, self._checked(values, self.layout.patterns))

    def are_initial(self, given: Mapping[str, Any]) -> bool:
        """Whether each is as it was `given`, or else as the seed first made it."""
        start = Weights(self._spec, self._backend, self._seed, given, lambda: None)
        return all(pairs.same_as(start.layout.patterns[key]) for key, pairs in self.layout.patterns.items()) and all(
            np.array_equal(self.store.read(name), start.store.read(name)) for name in self.layout.variables
        )

    def _checked(self, values: Mapping[str, Any], before: Mapping[str, SparsePattern]) -> dict[str, Entries]:
        found = {}
        delays = delays_of(values)
        for key, value in values.items():
            entries, pairs = self._entries(key, value)
            weight = self._graph.weights[key]
            if key not in delays:
                found[key] = entries, pairs and delayed_as_before(weight, pairs, before.get(key), self._seed)
            elif pairs and weight.connection and weight.connection.pair_delays:
                found[key] = entries, delayed_as_given(weight, pairs, delays[key])
            else:
                raise ZooError(f"the weight `{key}` comes with a delay for each pair, which its arrow does not have")
        return found

    def _assign_delays(self, key: str, value: object) -> None:
        pairs = delayed_as_given(self._graph.weights[key], self.layout.patterns[key], value)
        self._assign({key: (self.layout.join(key, self.store.read), pairs)})

    def _initial(self, key: str, seed: int) -> Entries:
        pairs = initial_pattern(weight := self._graph.weights[key], seed)
        return initial_entries(weight, self._graph.layers[weight.layer], pairs, seed), pairs

    def _check_values(self, found: Mapping[str, Entries]) -> None:
        dtype = self._backend.dtype
        largest = np.finfo(dtype).max
        for key, (entries, pairs) in found.items():
            pieces = (
                (piece for *_, piece in pieces_of(entries, size=CHECKED_AT_ONCE))
                if entries.ndim == 2 and entries.size
                else [entries]
            )
            weight = self._graph.weights[key]
            if not all(_is_representable(piece, largest) for piece in pieces):
                first = int(np.argmin(np.abs(entries.astype(np.float64)) <= largest))
                fault = f"is too large for {dtype}" if np.isfinite(entries.flat[first]) else "is not a finite number"
            elif (outside := first_outside(weight, entries, pairs)) is not None:
                first = outside
                fault = "is not `within({:g}, {:g})`".format(*weight.within or ())
            else:
                continue
            shape = weight.shape or ()
            place = (pairs.rows[first], pairs.columns[first]) if pairs else np.unravel_index(first, shape)
            value = float(entries.flat[first])
            raise ZooError(f"the weight `{key}` holds {value:g} at {list(map(int, place))}, which {fault}")

    def _assign(self, found: Mapping[str, Entries]) -> None:
        self._check_values(found)
        if _fits(self.layout, found):
            self._write(found)
            return
        kept = {key: (self.layout.join(key, self.store.read), self.layout.patterns.get(key)) for key in self}
        self._lay_out({**kept, **found})
        self._on_new_layout()

    def assembled(self, key: str, read: Callable[[str], Array]) -> Any:
        """A weight, or its gradient, from the variables that `read` gives."""
        entries = self.layout.join(key, read)
        pairs = self.layout.patterns.get(key)
        return pairs.matrix(entries) if pairs else entries.reshape(self._graph.weights[key].shape or ())

    def _check_key(self, key: str) -> None:
        if key not in self:
            raise UnknownWeight(f"unknown weight `{key}`", None, suggestion(str(key), self._graph.weights))

    def _entries(self, key: str, value: Any) -> Entries:
        """Checks a caller's value. Its entries come in the order of `WeightLayout`."""
        self._check_key(key)
        weight = self._graph.weights[key]
        is_sparse = hasattr(value, "tocsr")
        value = value if is_sparse else _numbers(value, key)
        if value.shape != weight.shape:
            raise ZooError(f"the weight `{key}` must have the shape {weight.shape}, not {value.shape}")
        if weight.is_lateral:
            _check_lateral(key, value.tocsr() if is_sparse else value)
        if not (weight.connection and isinstance(weight.connection.style, Random)):
            return _numbers(value.toarray(), key) if is_sparse else value, None
        entries, pairs = SparsePattern.of_matrix(value if is_sparse else value.astype(np.float64))
        return _numbers(entries, key), pairs

    def _lay_out(self, found: Mapping[str, Entries], layout: WeightLayout | None = None) -> None:
        if not (layout and _fits(layout, found)):
            layout = WeightLayout(self._graph, {key: pairs for key, (_, pairs) in found.items() if pairs})
        self.store = self._backend.store(layout.variables)  # first, since it may not fit in memory
        self.layout: WeightLayout = layout
        self._write(found)

    def _write(self, found: Mapping[str, Entries]) -> None:
        for key, (entries, _) in found.items():
            for name, values in self.layout.split(key, entries).items():
                self.store.write(name, values)


def _numbers(value: Any, key: str) -> Array:
    is_bfloat16 = isinstance(value, np.ndarray) and value.dtype == ml_dtypes.bfloat16
    return value if is_bfloat16 else numeric(value, f"the weight `{key}`")


def _is_representable(entries: Array, largest: Any) -> bool:
    """NumPy has no vector code for bfloat16, whose finite values of each sign lie, as integers, below infinity."""
    with reading(entries):
        if entries.dtype == ml_dtypes.bfloat16:
            return bool(entries.view("i2").max(initial=0) < 0x7F80 and entries.view("u2").max(initial=0) < 0xFF80)
        return bool(-largest <= entries.min(initial=0) and entries.max(initial=0) <= largest)


def _fits(layout: WeightLayout, found: Mapping[str, Entries]) -> bool:
    return all(pairs is None or pairs.same_as(layout.patterns[key]) for key, (_, pairs) in found.items())


@np.errstate(invalid="ignore")  # infinite entries are refused afterwards
def _check_lateral(key: str, matrix: Any) -> None:
    """Of an array, or of a sparse one, which may be too large to write out."""
    matrix = matrix * 1.0
    if matrix.diagonal().any():
        hint = "no unit is joined to itself: `np.fill_diagonal(weights, 0)`"
        raise ZooError(f"the weight `{key}` must have zeros on its diagonal", hint=hint)
    if abs(matrix - matrix.T).max() > ASYMMETRY_OF_ROUNDING * abs(matrix).max():
        raise ZooError(f"the weight `{key}` must be symmetric", hint="give `(weights + weights.T) / 2`")
