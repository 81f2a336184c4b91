"""Attention over time, as `attend`.

A product of two sequences has a value for each pair of steps, which no layer holds. So it stays symbolic, as `Scores`,
while the graph scales it, masks it and takes its softmax. The product with the values then makes one layer of it all.
"""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from nndsl.onnx.importing.derived import Derived
from nndsl.onnx.importing.elementwise import apply_formula
from nndsl.onnx.importing.ir import DraftArrow, DraftClock, DraftLayer, DraftPort, Unsupported
from nndsl.onnx.importing.masks import HIDING, BandedMask, band_of, narrowest, seen_by
from nndsl.onnx.importing.movement import REARRANGING, cast_type
from nndsl.onnx.importing.node import CONVERTERS, FLOATS, OnnxNode, OnnxValue, OperatorRegistry
from nndsl.onnx.importing.tracing import Traced, Tracer, collapsed
from nndsl.tensor.program import Array

LOWEST_MASK = "-1e30"  # hides as well as minus infinity does, and cannot overflow in a dot product
SCALING = re.compile(r"(v\d+) ([*/]) (v\d+)")

ON_SCORES = OperatorRegistry[Callable[[OnnxNode], OnnxValue]]()  # these stand in for the converters


@dataclass(frozen=True, eq=False, kw_only=True)
class Scores(Traced):
    """Each element is `scale` times the dot product of a row of `queries` and one of `keys`, plus its `mask`.

    `ids` and `key` are the numbers of those rows. Where `is_seen` is false, a constant mask has hidden the element.
    """

    queries: Array
    keys: Array
    key: Array
    is_seen: Array
    window: int = 0  # one that may be too wide to show in `is_seen`
    scale: float = 1.0
    mask: Traced | None = None
    stage: Literal["scores", "weights", "is_nan"] = "scores"

    @property
    def tagged(self) -> tuple[Array, ...]:
        return self.queries[self.ids, 0], self.keys[self.key, 0]

    def moved(self, move: Callable[[Array], Array]) -> Self:
        mask = self.mask and self.mask.moved(move)
        return replace(self, ids=move(self.ids), key=move(self.key), is_seen=move(self.is_seen), mask=mask)


def scores_of(queries: Traced, keys: Traced) -> Scores:
    """The product of (..., steps, width) and (..., width, steps)."""
    sides = queries.ids, keys.ids.swapaxes(-1, -2)
    query, key = (np.arange(math.prod(ids.shape[:-1])).reshape(ids.shape[:-1]) for ids in sides)
    query, key, is_seen = np.broadcast_arrays(query[..., :, None], key[..., None, :], np.True_)
    rows = [ids.reshape(-1, queries.shape[-1]) for ids in sides]
    return Scores(query, queries.dtype, queries=rows[0], keys=rows[1], key=key, is_seen=is_seen)


def convert_with_scores(node: OnnxNode) -> OnnxValue | Sequence[OnnxValue]:
    has_masks = any(isinstance(x, BandedMask) for x in node.inputs)
    if node.operator in (*REARRANGING, "Shape", "Dropout", "MatMul", "Einsum") and not has_masks:  # they know `Scores`
        return CONVERTERS[node.operator](node)
    if node.operator not in ON_SCORES:
        raise Unsupported("it has a value for each pair of steps, as only attention may")
    return ON_SCORES[node.operator](node)


@ON_SCORES.register("Cast")
def _cast(node: OnnxNode) -> Scores:
    x = _scores(node.inputs[0], "scores", "weights", "is_nan")
    if (dtype := cast_type(node)) not in (*FLOATS, x.dtype):
        raise Unsupported(f"it rounds {x.dtype} to {dtype}")
    return replace(x, dtype=dtype)


@ON_SCORES.register("Mul", "Div")
def _scaled(node: OnnxNode) -> Scores:
    position = int(node.operator == "Mul" and not isinstance(node.inputs[0], Scores))
    x = _scores(node.inputs[position], "scores")
    factor = node.constant(1 - position)
    is_masked = x.mask or x.window or not x.is_seen.all()
    if factor.size != 1 or factor.ndim > x.ndim or not 0 < factor.item() < math.inf or is_masked:
        raise Unsupported("it scales attention's scores by more than one positive number, or after their mask")
    return replace(x, scale=x.scale * factor.item() ** (1 if node.operator == "Mul" else -1))


@ON_SCORES.register("Add")
def _biased(node: OnnxNode) -> Scores:
    position = int(isinstance(node.inputs[0], Scores))
    bias = node.inputs[position]
    assert bias is not None
    return masked(node.tracer, _scores(node.inputs[1 - position], "scores"), bias, node.derived[position])


@ON_SCORES.register("Where")
def _filled(node: OnnxNode) -> Scores:
    """As `masked_fill`. Or the guard that PyTorch puts after a softmax, for a query that sees no key."""
    condition = node.inputs[0]
    keeps = isinstance(node.inputs[1], Scores)
    fill = collapsed(node.constant(1 + keeps))[0]
    if isinstance(condition, Scores):
        x = _scores(node.inputs[2], "weights")
        if _scores(condition, "is_nan").ids is not x.ids or fill.any():
            raise Unsupported("it changes attention's weights")
        return x
    if fill.size != 1 or not fill.item() <= HIDING:
        raise Unsupported(f"it fills attention's scores with a value above {HIDING:g}")
    assert condition is not None
    x = _scores(node.inputs[2 - keeps], "scores")
    return hidden(node.tracer, x, condition, node.derived[0], fill.item(), keeps)


@ON_SCORES.register("IsNaN")
def _is_nan(node: OnnxNode) -> Scores:
    return replace(_scores(node.inputs[0], "weights"), stage="is_nan", dtype=np.dtype(bool))


@ON_SCORES.register("Softmax")
def _softmax(node: OnnxNode) -> Scores:
    x = _scores(node.inputs[0], "scores")
    if node.attribute("axis", -1 if node.opset >= 13 else 1) % x.ndim != x.ndim - 1:
        raise Unsupported("it is not over the last axis of attention's scores")
    return weights_of(node.tracer, x)


def weights_of(tracer: Tracer, x: Scores) -> Scores:
    if collapsed(x.ids)[0].shape[-1] > 1:  # the product was keys by queries
        x = replace(x, ids=x.key, key=x.ids, queries=x.keys, keys=x.queries)
    if collapsed(x.ids)[0].shape[-1] > 1 or not tracer.clock_along(x.keys[collapsed(x.key)[0], 0], -1):
        raise Unsupported("its softmax is not over all the steps of the keys")
    return replace(x, stage="weights")


def hidden(tracer: Tracer, x: Scores, where: OnnxValue, derived: Derived | None, fill: float, keeps: bool) -> Scores:
    """Hides the scores where a condition holds, or if it `keeps` them, where it does not."""
    if not isinstance(where, Traced):
        return _narrowed(x, *seen_by(tracer, where, derived, map(tracer.clock_of, x.tagged), lambda y: y == keeps))
    choices = [np.array(value, x.dtype) for value in ((0, fill) if keeps else (fill, 0))]
    if isinstance(where, BandedMask):
        x = _narrowed(x, where.is_seen, where.window, is_hiding=where.otherwise.item() != keeps)
        where = where.inside
    return masked(tracer, x, apply_formula(tracer, "where({0}, {1}, {2})", [where, *choices], "Where"), None)


def masked(tracer: Tracer, x: Scores, bias: OnnxValue, derived: Derived | None) -> Scores:
    """Adds to the scores: a mask that depends on the data, or a constant that leaves each query a band of steps."""
    if isinstance(bias, Scores):
        raise Unsupported("it adds two kinds of scores, as relative positions do")
    if not isinstance(bias, Traced):
        return _narrowed(x, *seen_by(tracer, bias, derived, map(tracer.clock_of, x.tagged)))
    if isinstance(bias, BandedMask):
        x = _narrowed(x, bias.is_seen, bias.window, is_hiding=bias.otherwise.item() <= HIDING)
        bias = bias.inside
    mask = apply_formula(tracer, "{0} + {1}", [x.mask, bias], "Mask") if x.mask else bias
    return replace(x, mask=replace(mask, ids=np.broadcast_to(mask.ids, x.shape)))


def _narrowed(x: Scores, is_seen: Array, window: int, is_hiding: bool = True) -> Scores:
    if not is_hiding:
        raise Unsupported("its mask depends on the data, and differs between queries")
    return replace(x, is_seen=x.is_seen & np.broadcast_to(is_seen, x.shape), window=narrowest(x.window, window))


def attended(tracer: Tracer, weights: Traced, values: Traced) -> Traced:
    """The product of attention's weights and (..., steps, width)."""
    x = _scores(weights, "weights")
    query, key = collapsed(x.ids)[0], collapsed(x.key)[0]
    if query.shape[-1] > 1 or key.shape[-2] > 1 or isinstance(values, Scores):
        raise Unsupported("it does not sum over the keys of attention")
    stack = np.broadcast_shapes(x.shape[:-2], values.shape[:-2])
    sides = {"q": x.queries[query[..., 0]], "k": x.keys[key[..., 0, :]], "v": values.ids}
    if x.mask:
        if (mask := collapsed(x.mask.ids)[0]).shape[-2] > 1:
            raise Unsupported("its mask depends on the data, and differs between queries")
        sides["mask"] = mask.swapaxes(-1, -2)
    sides = {port: np.broadcast_to(ids, stack + ids.shape[-2:]) for port, ids in sides.items()}
    clock, *others = (tracer.clock_along(ids, -2) for ids in sides.values())
    rows = [tracer.steps_and_rows(ids[..., 0, 0])[1] for ids in sides.values()]
    if not (clock and others[0]) or len(set(others)) > 1 or (np.array(rows) != rows[0]).any():
        raise Unsupported("its queries, keys, values and mask are not whole sequences of the same row")
    factored = {port: tracer.factor(ids, [-1]) for port, ids in sides.items()}
    tables = {port: found.table for port, found in factored.items()}
    if x.mask:
        tables["mask"] = collapsed(tables["mask"])[0]
    causal, window = band_of(x.is_seen)
    layer = _attention_layer(tracer, tables, x.scale, (causal, narrowest(window, x.window)), clock, others[0])
    return Traced(factored["q"].expand(tracer.units(layer).reshape(tables["v"].shape)), values.dtype, layer)


def _attention_layer(
    tracer: Tracer, tables: dict[str, Array], scale: float, band: tuple[bool, int], own: DraftClock, other: DraftClock
) -> DraftLayer:
    """The tables are (heads, width) for each port. `own` is the clock of the queries, and `other` that of the keys."""
    causal, window = band
    own.check_whole()
    other.check_whole()
    if own is not other and (causal or window):
        raise Unsupported("its mask orders the steps of two sequences that may differ in length")
    sources = {port: tracer.layer_of(table.ravel()) for port, table in tables.items()}
    if "mask" in sources:
        sources["mask"].purpose = "mask"
    for port in "qk":
        sources[port], factor = _unscaled(sources[port])
        scale *= factor
    heads, width = tables["q"].shape
    value = "key" if tables["v"].shape[1] == width else "value"
    axes = "head = heads, " + (f"key = {width}, " if value == "value" else "") + f"{value} = units / heads"
    ports = f"q[head, key], k[head, key], v[head, {value}]"
    is_usual = math.isclose(scale, width**-0.5, rel_tol=4 * np.finfo(np.float32).eps)  # as two square roots round
    query = " / sqrt(size(key))" if is_usual else "" if scale == 1 else f" * {scale:.9g}"
    options = f"causal={str(causal).lower()}" + f", window={window}" * bool(window)
    if "mask" in tables:
        lines = [
            f"axes {axes}, entry = size(key) + 1",
            f"ports {ports}, mask[{'head' * (tables['mask'].size > 1)}]",
            "# The mask is added to the scores as one more entry of each key.",
            f"queries = where(entry < size(key), q[key=entry]{query}, 1)",
            f"keys = where(entry < size(key), k[key=entry], maximum(mask, {LOWEST_MASK}))",
            f"out[head, {value}] = attend(queries, keys, v, over=entry, {options})",
        ]
    else:
        lines = [f"axes {axes}", f"ports {ports}", f"out[head, {value}] = attend(q{query}, k, v, over=key, {options})"]
    tracer.ends_time = True
    layer = DraftLayer(
        (tables["v"].size,),
        {port: DraftPort([DraftArrow(source)]) for port, source in sources.items()},
        cell="masked_" * ("mask" in tables) + "causal_" * causal + "multihead",
        arguments=[f"heads={heads}"],
        definition="\n".join(lines),
        purpose="attention",
        clock=own,
    )
    return tracer.add(layer)


def _scores(x: OnnxValue | None, *stages: str) -> Scores:
    if not isinstance(x, Scores) or x.stage not in stages:
        raise Unsupported("it has a value for each pair of steps, and is not the next part of attention")
    return x


def _unscaled(layer: DraftLayer) -> tuple[DraftLayer, float]:
    """Exporters scale the queries, or also the keys, ahead of their product."""
    found = SCALING.fullmatch(layer.formula)
    if not found or layer.cell or found[1] not in layer.ports or found[3] not in layer.params:
        return layer, 1.0
    factor = layer.params[found[3]]
    if factor.size != 1 or not 0 < factor.item() < math.inf:
        return layer, 1.0
    return next(layer.arrows).source, factor.item() ** (1 if found[2] == "*" else -1)
