"""`class_weight` and `sample_weight`: how much each target counts in the loss."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral, Real

import numpy as np

from nndsl.errors import ZooError, unknown
from nndsl.graph.activations import has_margin, is_binary
from nndsl.graph.ir import Layer
from nndsl.lower.axes import positions
from nndsl.lower.forward import ROW_WEIGHTING, target_name, weighting_name
from nndsl.runtime.inputs.batch import Batch, first_index, numeric, padded
from nndsl.tensor.program import Array
from nndsl.training.loader import Shard
from nndsl.training.targets import chosen_classes

BALANCED = "balanced"
ALL_ZERO = "every `sample_weight` is zero, so there is nothing to learn from"


def sample_weights(shard: Shard, given: object, dtype: np.dtype[np.floating]) -> Array:
    """Checked, as (rows,) or as (rows, steps) on the main clock. The largest is 1, and padding has 0."""
    weights = numeric(given, "`sample_weight`")
    steps, rows = shard.batch.extents
    shapes: dict[tuple[int, ...], str] = {(rows,): "row"}
    if timed := [output for output in shard.layout.graph.outputs if output.per_step]:
        shapes[rows, shard.batch.steps.get(timed[0].clock, steps)] = "step"
    if weights.shape not in shapes:
        wanted = ", or ".join(f"{shape}, one for each {unit}" for shape, unit in shapes.items())
        raise ZooError(f"`sample_weight` must have the shape {wanted}, not {weights.shape}")
    if weights.ndim == 2 and (valid := shard.batch.valid(timed[0])) is not None:
        weights = np.where(valid, padded(weights, steps), 0)
    if place := first_index(~((weights >= 0) & (weights < math.inf))):
        where = ", step ".join(map(str, place))
        raise ZooError(f"the `sample_weight` of row {where} is {weights[place]}, not a finite number from 0 up")
    return np.ascontiguousarray(weights / (weights.max() or 1), dtype)


def with_row_weights(shard: Shard, weights: Array) -> Shard:
    if not weights[shard.rows].any():
        raise ZooError(ALL_ZERO)
    return shard.with_arrays({ROW_WEIGHTING: weights})


def with_step_weights(shard: Shard, weights: Array) -> Shard:
    """Weights each step's errors and penalties. A forecast has the weight of the step that it foresees."""
    graph = shard.layout.graph
    for layer in graph.layers.values():
        if layer.per_step and layer.clock == graph.clocks[0] and (layer.is_output or layer.cell.penalties):
            shard = reweighted(shard, layer, np.pad(weights[:, layer.ahead :], [(0, 0), (0, layer.ahead)]))
    return shard


def check_steps_count(shard: Shard, first_step: int = 0, fault: str = ALL_ZERO) -> None:
    """Refuses weights of steps that leave no target in the shard, from `first_step` on."""
    for output in shard.layout.graph.outputs:
        steps = slice(max(0, first_step - output.ahead), shard.batch.extents.steps - output.ahead)
        weights = shard.batch.arrays.get(weighting_name(output.name)) if output.per_step else None
        if weights is None or weights[shard.rows, steps].any():
            return
    raise ZooError(fault)


def reweighted(shard: Shard, layer: Layer, factors: Array) -> Shard:
    """Multiplies a layer's weighting. `factors` are by row, by step if it has time, and perhaps by position."""
    name = weighting_name(layer.name)
    lead = factors.shape[: 1 + layer.per_step]
    weights = factors.reshape(*lead, -1) * shard.batch.arrays.get(name, np.ones(positions(layer.sizes), factors.dtype))
    return shard.with_arrays({name: np.ascontiguousarray(weights)})


def weights_of(output: Layer, batch: Batch) -> Array:
    """By row, or by row and step: the mean weight of an output's targets, apart from their row's."""
    if (weights := batch.arrays.get(weighting_name(output.name))) is None:
        return np.ones((batch.extents.batch, batch.extents.steps)[: 1 + output.per_step])
    return np.asarray(weights.mean(-1, dtype=float))


def with_class_weights(
    shard: Shard, given: object, names: Mapping[str, Sequence[str]], dtype: np.dtype[np.floating]
) -> Shard:
    """`names` are those of each output's classes, where they have any."""
    if not (isinstance(given, Mapping) or (isinstance(given, str) and given == BALANCED)):
        raise ZooError(f'`class_weight` is "{BALANCED}", or a dict of weights by class, not {given!r}')
    if not (outputs := [x for x in shard.layout.graph.outputs if not x.target and takes_classes(x, shard)]):
        raise ZooError("`class_weight` needs an output whose given targets are classes", hint="use `sample_weight`")
    counts = {output.name: max(2, output.sizes[0]) for output in outputs}
    tables = {} if isinstance(given, str) else _tables(given, counts, names)
    for output in outputs:
        classes = np.concatenate([classes_in(output, chunk) for _, chunk in replace(shard, chosen=None).chunks()])
        if isinstance(given, str):
            rows = slice(None) if shard.chosen is None else shard.chosen
            counted = weights_of(output, shard.batch) > 0
            counted &= True if (valid := shard.batch.valid(output)) is None else valid
            seen = classes[rows][counted[rows]]
            found = np.bincount(seen.ravel(), minlength=counts[output.name])
            tables[output.name] = max(1, seen.size) / (max(1, np.count_nonzero(found)) * np.maximum(found, 1))
        shard = reweighted(shard, output, (tables[output.name] / tables[output.name].max()).astype(dtype)[classes])
    return shard


def takes_classes(output: Layer, shard: Shard) -> bool:
    """As numbers or as one-hot rows; or as the two levels of a single unit."""
    if output.name in shard.batch.labelled or output.cell.final_function == "softmax":
        return True
    name = target_name(output.name)
    is_decision = output.sizes[0] == 1 and name in shard.batch.arrays and (is_binary(output) or has_margin(output))
    return is_decision and not shard.first_wrong(output, name, lambda values: ~np.isin(values, (-1, 0, 1)))


def classes_in(output: Layer, batch: Batch) -> Array:
    targets = batch.arrays[target_name(output.name)]
    classes = targets if output.name in batch.labelled else chosen_classes(output, targets)
    if (valid := batch.valid(output)) is not None:
        classes = np.where(valid.reshape(*valid.shape, *[1] * (classes.ndim - 2)), classes, 0)
    return classes.astype(np.int32)


def _tables(
    given: Mapping[object, object], counts: Mapping[str, int], names: Mapping[str, Sequence[str]]
) -> dict[str, Array]:
    """By output, the weight of each class. A class is its number, or its name."""
    known = {output: names.get(output) or list(map(str, range(count))) for output, count in counts.items()}
    tables = {output: np.ones(count) for output, count in counts.items()}
    for key, weight in given.items():
        if not (isinstance(weight, Real) and 0 <= float(weight) < math.inf):
            raise ZooError(f"the weight of the class `{key}` must be a finite number from 0 up, not {weight!r}")
        if isinstance(key, Integral | np.bool_) or (isinstance(key, float) and key.is_integer()):
            places = {output: int(key) for output, count in counts.items() if 0 <= int(key) < count}
        else:
            places = {output: classes.index(str(key)) for output, classes in known.items() if key in classes}
        if not places:
            raise unknown("class", key, dict.fromkeys(name for classes in known.values() for name in classes))
        for output, place in places.items():
            tables[output][place] = weight
    if not all(table.any() for table in tables.values()):
        raise ZooError("every class has the weight zero, so there is nothing to learn from")
    return tables
