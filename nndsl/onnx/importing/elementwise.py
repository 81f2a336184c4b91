"""Activations and arithmetic. Each becomes a layer with a formula, and `merging` joins those later."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from nndsl.onnx.importing.net import Arrow, Layer, Port, Refusal, Sizes
from nndsl.onnx.importing.node import FLOATS, Node, Value, translates
from nndsl.onnx.importing.tracing import Tracer, View
from nndsl.tensor.program import Array

FORMULAS: dict[str, tuple[str, dict[str, float]]] = {
    **{name: (name.lower() + "({0})", {}) for name in ("Relu", "Sigmoid", "Tanh", "Softplus", "Exp", "Log", "Sqrt")},
    **{name: (name.lower() + "({0})", {}) for name in ("Sin", "Cos", "Erf", "Floor", "Abs", "Sign")},
    "Neg": ("-{0}", {}),
    "Ceil": ("-floor(-{0})", {}),
    "Reciprocal": ("1 / {0}", {}),
    "Softsign": ("{0} / (1 + abs({0}))", {}),
    "Mish": ("{0} * tanh(softplus({0}))", {}),
    "HardSwish": ("{0} * clip({0} / 6 + 0.5, 0, 1)", {}),
    "HardSigmoid": ("clip({alpha} * {0} + {beta}, 0, 1)", {"alpha": 0.2, "beta": 0.5}),
    "LeakyRelu": ("leaky_relu({0}, {alpha})", {"alpha": 0.01}),
    "ThresholdedRelu": ("where({0} > {alpha}, {0}, 0)", {"alpha": 1.0}),
    "Elu": ("elu({0}, {alpha})", {"alpha": 1.0}),
    "Celu": ("{alpha} * elu({0} / {alpha})", {"alpha": 1.0}),
    "Selu": ("{gamma} * elu({0}, {alpha})", {"alpha": 1.6732632, "gamma": 1.050701}),
    "Swish": ("{0} * sigmoid({alpha} * {0})", {"alpha": 1.0}),
    "PRelu": ("leaky_relu({0}, {1})", {}),
    "Add": ("{0} + {1}", {}),
    "Sub": ("{0} - {1}", {}),
    "Mul": ("{0} * {1}", {}),
    "Div": ("{0} / {1}", {}),
    "Pow": ("{0} ** {1}", {}),
    "Where": ("where({0}, {1}, {2})", {}),
}
COMPARISONS = {"Greater": ">", "GreaterOrEqual": ">=", "Less": "<", "LessOrEqual": "<=", "Equal": "=="}
FOLDS = {"Sum": "{} + {}", "Mean": "{} + {}", "Max": "maximum({}, {})", "Min": "minimum({}, {})"}
TANH_GELU = "{0} * (1 + tanh(sqrt(2 / pi) * ({0} + 0.044715 * {0} ** 3))) / 2"


@translates(*FORMULAS)
def _formula(node: Node) -> View:
    formula, defaults = FORMULAS[node.operator]
    settings = {name: node.attribute(name, default) for name, default in defaults.items()}
    if not np.isfinite(list(settings.values())).all():
        raise Refusal("an attribute is not finite")
    return _applied(node, formula.format("{0}", "{1}", "{2}", **settings), node.inputs)


@translates(*COMPARISONS)
def _comparison(node: Node) -> View:
    result = _applied(node, f"{{0}} {COMPARISONS[node.operator]} {{1}}", node.inputs)
    return View(result.ids, np.dtype(bool), result.whole)


@translates(*FOLDS)
def _fold(node: Node) -> View:
    formula = reduce(FOLDS[node.operator].format, (f"{{{n}}}" for n in range(len(node.inputs))))
    return _applied(node, f"({formula}) / {len(node.inputs)}" if node.operator == "Mean" else formula, node.inputs)


@translates("Gelu")
def _gelu(node: Node) -> View:
    return _applied(node, "gelu({0})" if node.only("approximate", "none", "tanh") == "none" else TANH_GELU, node.inputs)


@translates("Clip")
def _clip(node: Node) -> View:
    x = node.view()
    low, high = (
        np.array(node.attribute(name, default), x.dtype) if node.given(position) is None else node.given(position)
        for name, position, default in (("min", 1, -np.inf), ("max", 2, np.inf))
    )
    has_low, has_high = (isinstance(bound, View) or bound != side * np.inf for bound, side in ((low, -1), (high, 1)))
    if has_low and has_high:
        return _applied(node, "clip({0}, {1}, {2})", [x, low, high])
    return _applied(node, "maximum({0}, {1})" if has_low else "minimum({0}, {1})", [x, low if has_low else high])


def _applied(node: Node, formula: str, operands: Sequence[Any]) -> View:
    dtype = operands[node.operator == "Where"].dtype
    if dtype not in FLOATS:
        raise Refusal(f"it computes in {dtype}")
    return applied(node.tracer, formula, operands, dtype, node.operator)


def applied(tracer: Tracer, formula: str, operands: Sequence[Value], dtype: np.dtype[Any], purpose: str = "") -> View:
    """`formula` has `{0}` for the first operand, and so on. They broadcast as in NumPy."""
    names = [tracer.variable() for _ in operands]
    views = {name: value for name, value in zip(names, operands, strict=True) if isinstance(value, View)}
    constants = {
        name: np.asarray(value, dtype) for name, value in zip(names, operands, strict=True) if name not in views
    }
    shape = np.broadcast_shapes(*(value.shape for value in operands))

    def made(shape: Sizes, sources: Sequence[Layer], params: dict[str, Array]) -> Layer:
        ports = {name: Port([Arrow(source)]) for name, source in zip(views, sources, strict=True)}
        return tracer.add(Layer(shape, ports, formula.format(*names), params, purpose=purpose))

    scalars = {name: values.ravel() for name, values in constants.items() if values.size == 1}
    if len(scalars) == len(constants) and (wholes := _alike(tracer, list(views.values()))):
        layer = made(wholes[0].shape, wholes, scalars)
        layer.uniform = all(whole.uniform for whole in wholes)
        ids = next(iter(views.values())).ids + (layer.offset - wholes[0].offset << tracer.bits)
        return View(np.broadcast_to(ids, shape), dtype, layer)

    rows = tracer.rows(np.stack([np.broadcast_to(view.ids, shape) for view in views.values()], -1), [-1])
    lead = rows.table[:, np.argmax([view.ids.size for view in views.values()])]
    order = np.argsort(lead, kind="stable")
    by_unit = {name: rows.constant(values)[order] for name, values in constants.items() if name not in scalars}
    sizes = _shape_for(tracer, lead[order], list(by_unit.values()))
    params = scalars | {name: values.reshape(sizes[0], -1)[:, 0] for name, values in by_unit.items()}
    layer = made(sizes, [tracer.layer_of(units.reshape(sizes)) for units in rows.table[order].T], params)
    return View(rows.ids(layer.offset + np.argsort(order)), dtype, layer)


def _alike(tracer: Tracer, views: Sequence[View]) -> list[Layer]:
    """The layers that the views show, if those have one shape and are laid out in the same way."""
    wholes = [view.whole for view in views if view.whole]
    if len(wholes) < len(views) or len({whole.shape for whole in wholes}) > 1:
        return []
    for view, whole in zip(views[1:], wholes[1:], strict=True):
        if not np.array_equal(view.ids - (whole.offset - wholes[0].offset << tracer.bits), views[0].ids):
            return []
    return wholes


def _shape_for(tracer: Tracer, units: Array, constants: Sequence[Array]) -> Sizes:
    """Keeps the positions of the layer that the units come from, unless a constant differs within a channel."""
    for layer, _ in tracer.owners(units):
        if not len(units) % layer.positions:
            by_channel = (values.reshape(-1, layer.positions) for values in constants)
            if all((values == values[:, :1]).all() for values in by_channel):
                return len(units) // layer.positions, *layer.shape[1:]
    return (len(units),)
