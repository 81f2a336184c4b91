"""The one holdout: which examples training does not see, and how well the model does on them.

The command, `fit`, sweeps and the estimators all split by `split`. So do the validation rows, which are cut from the
training part to choose a stopping epoch or a weight decay, and whose score is therefore never reported as held out.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from nndsl.errors import ZooError, counted
from nndsl.lower.axes import LENGTHS
from nndsl.lower.forward import is_weighting
from nndsl.lower.randomness import generator
from nndsl.runtime.fingerprints import occurrences, row_hashes
from nndsl.tensor.program import Array
from nndsl.training.loader import LazyArray, Shard

ROWS_SAMPLED = 500  # enough to estimate how often two values of a column agree
RARE = 0.01  # equal rows are copies if a row has less than this chance of meeting its equal by coincidence


def split(
    columns: Sequence[Array],
    share: float,
    seed: int,
    *,
    in_order: bool = False,
    among: Array | None = None,
    unseen: Array | None = None,
) -> tuple[Array, Array]:
    """The sorted numbers of the rows to train on, and of the `share` to hold out: random ones, or the last.

    `columns` are the rows' inputs and targets, and `among` the numbers of those that take part. Of these, only the ones
    that `unseen` marks are held out, even if that makes the share smaller. Copies of a row stay on one side.
    """
    rows = np.arange(len(columns[0])) if among is None else among
    if not share:
        return rows, rows[:0]
    count = max(1, round(share * len(rows)))
    is_held = np.ones(len(rows), bool) if unseen is None else unseen.copy()
    if in_order:
        is_held[np.flatnonzero(is_held)[:-count]] = False
    else:
        is_held = _drawn(columns, rows, count, seed, is_held)
    if not is_held.any():
        hint = "train with no holdout, hold out new data, or train afresh from the spec"
        message = "this model has trained on these rows before, or on ones that they replace, so none can be held out"
        raise ZooError(message, hint=hint)
    if is_held.all():
        message = f"a holdout of {share:g} leaves none of {counted(len(rows), 'row')} to train on"
        raise ZooError(message, hint="choose a smaller one")
    return rows[~is_held], rows[is_held]


def _drawn(columns: Sequence[Array], rows: Array, count: int, seed: int, unseen: Array) -> Array:
    """Marks `count` of the unseen rows at random, and any copies of them."""
    _, kinds, sizes = np.unique(row_hashes(columns)[rows], return_inverse=True, return_counts=True)
    order = generator(seed, "holdout").permutation(len(rows))[::-1]
    if len(sizes) < len(rows) and _are_copies(columns):
        drawn = kinds[order][occurrences(kinds[order]) == 0]
        drawn = drawn[~np.isin(drawn, kinds[~unseen])]
        before = np.cumsum(sizes[drawn]) - sizes[drawn]
        return np.isin(kinds, drawn[before < count])
    # Of equal rows it takes the last, which are those that `SeenRows` finds unseen the next time.
    wanted = np.bincount(kinds[order[unseen[order]][:count]], minlength=len(sizes))
    backwards = np.flatnonzero(unseen)[::-1]
    is_held = np.zeros(len(rows), bool)
    is_held[backwards] = occurrences(kinds[backwards]) < wanted[kinds[backwards]]
    return is_held


def _are_copies(columns: Sequence[Array]) -> bool:
    """Whether equal rows are one observation written twice, as after oversampling.

    In a table of a few categories they are separate observations, and keeping them together would hold out whole
    combinations. The chance that two rows agree is estimated as if the columns were independent.
    """
    rows = len(columns[0])
    chance = float(rows)
    for column in columns:
        sample = column[:: -(-rows // ROWS_SAMPLED)]
        for values in sample.reshape(len(sample), -1).T:
            counts = np.unique(values, return_counts=True)[1]
            chance *= float(counts @ (counts - 1)) / (len(values) * (len(values) - 1))
            if chance < RARE:
                return True
    return False


@dataclass(frozen=True)
class ShardSplit:
    """Training and held-out examples. Only the targets of `held` from `first_step` on are not in `training`."""

    training: Shard
    held: Shard
    first_step: int = 0


def splits_in_time(shard: Shard, share: float) -> bool:
    """Whether there are too few sequences to spare one, so that each must lose its end."""
    graph = shard.layout.graph
    if not (graph.sequential and share * len(shard) < 1 and all(output.per_step for output in graph.outputs)):
        return False
    if len(graph.clocks) > 1 or graph.fixed_clocks:
        return False
    return len(shard) == 1 or all(mask.all() for mask in shard.batch.masks.values())


def split_shard(shard: Shard, share: float, seed: int, shuffle: bool, unseen: Array | None = None) -> ShardSplit:
    """`split`, for checked data. `unseen` marks steps if it `splits_in_time`, and else rows.

    What may be windows of one series loses its last rows.
    """
    if splits_in_time(shard, share):
        return _split_in_time(shard, share, unseen)
    is_series = _may_be_windows(shard)
    named = [array for name, array in shard.batch.arrays.items() if not is_weighting(name)]
    columns = [array.array if isinstance(array, LazyArray) else array for array in named]
    kept, held = split(columns, share, seed, in_order=is_series or not shuffle, among=shard.rows, unseen=unseen)
    parts = ShardSplit(replace(shard, chosen=kept), replace(shard, chosen=held))
    if is_series:
        parts = replace(parts, training=_purged(parts.training, int(held[0])))
    parts.training.check_long_enough("sequence that is left to train on")
    parts.held.check_long_enough("sequence of the holdout")
    return parts


def folds(shard: Shard, share: float, count: int, seed: int) -> list[ShardSplit]:
    """Up to `count` folds for cross-validation. A series has only one, since it must be validated on its end."""
    found = [split_shard(shard, share, seed, True)]
    if _may_be_windows(shard) or found[0].first_step:
        return found
    unused = ~np.isin(shard.rows, found[0].held.rows)
    while len(found) < count and unused.any():
        found.append(split_shard(shard, share, seed, True, unused))
        unused &= ~np.isin(shard.rows, found[-1].held.rows)
    return found


def _may_be_windows(shard: Shard) -> bool:
    """Sequences that are not being classified may follow one another in time. Images and pairs of texts do not."""
    graph = shard.layout.graph
    is_pair = len(graph.clocks) > 1 and any(layer.cell.encoding == "tokens" for layer in graph.inputs)
    return graph.sequential and not (shard.batch.labelled or is_pair or graph.fixed_clocks)


def _purged(training: Shard, first_held: int) -> Shard:
    """Without the last windows, if they share targets with the first one that is held out ("purging")."""
    graph = training.layout.graph
    if not all(output.per_step for output in graph.outputs):
        return training
    timed = [layer for layer in graph.inputs if layer.per_step and layer.clock == graph.clocks[0]]
    if not timed:
        return training
    series = training.batch.arrays[timed[0].name]
    steps = training.batch.steps[graph.clocks[0]]
    head = series[first_held : first_held + 1][0, :steps]
    shortest = max(2, *(output.ahead + 1 for output in graph.outputs))
    rows = training.rows
    kept = len(rows)
    overlap = len(head)
    while kept > 1:
        window = series[rows[kept - 1 : kept]][0, :steps]
        overlap = next((n for n in range(overlap - 1, shortest - 1, -1) if np.array_equal(window[-n:], head[:n])), 0)
        if not overlap:
            break
        kept -= 1
    return replace(training, chosen=rows[:kept])


def scorable(shard: Shard) -> Shard:
    """Refuses NaN, which would make every epoch's loss NaN, and no epoch the best."""
    if fault := shard.non_finite_row():
        raise ZooError(fault, hint="fill it in, or leave that row out")
    return shard


def _split_in_time(shard: Shard, share: float, unseen: Array | None) -> ShardSplit:
    """The holdout runs from the very start, so that the network comes to its end in the right state."""
    graph = shard.layout.graph
    batch = shard.whole()
    steps = min((int(mask.sum(1).min()) for mask in batch.masks.values()), default=batch.extents.steps)
    kept = len(split([np.arange(steps)], share, 0, in_order=True, unseen=None if unseen is None else unseen[:steps])[0])
    if kept <= max(output.ahead for output in graph.outputs):
        raise ZooError(f"the holdout leaves {counted(kept, 'step')} to train on", hint="choose a smaller one")
    arrays = {name: array for name, array in batch.arrays.items() if name != LENGTHS}
    timed = {layer.name for layer in graph.layers.values() if layer.per_step}
    arrays |= {name: np.ascontiguousarray(x[:, :kept]) for name, x in arrays.items() if name.partition("#")[0] in timed}
    extents = batch.extents._replace(steps=kept)
    start = replace(batch, extents=extents, arrays=arrays, masks={}, steps=dict.fromkeys(batch.steps, kept))
    return ShardSplit(Shard(shard.layout, start), Shard(shard.layout, batch), kept)
