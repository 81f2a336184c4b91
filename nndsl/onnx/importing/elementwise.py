"""Converters for activations and arithmetic. Each node becomes a layer with a formula, which `fusion` joins later."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from nndsl.lower.axes import Sizes
from nndsl.onnx.importing.ir import DraftArrow, DraftLayer, DraftPort, Unsupported
from nndsl.onnx.importing.node import FLOATS, OnnxNode, converts
from nndsl.onnx.importing.timing import by_position
from nndsl.onnx.importing.tracing import TAG_BITS, Traced, Tracer, collapsed
from nndsl.runtime.inputs.batch import LARGEST_COUNT
from nndsl.tensor.program import Array

# A formula has `{0}` for the first input, and so on. Beside it are the defaults of the operator's attributes.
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
CONDITIONS = {"Greater": ">", "GreaterOrEqual": ">=", "Less": "<", "LessOrEqual": "<=", "Equal": "==", "Xor": "!="}
CONDITIONS = {name: f"{{0}} {sign} {{1}}" for name, sign in CONDITIONS.items()}
CONDITIONS |= {"Not": "1 - {0}", "And": "{0} * {1}", "Or": "maximum({0}, {1})"}
VARIADIC = {"Sum": "{} + {}", "Mean": "{} + {}", "Max": "maximum({}, {})", "Min": "minimum({}, {})"}
ONE_HOT = "ports x[]\nout = x == unit"
TANH_GELU = "{0} * (1 + tanh(sqrt(2 / pi) * ({0} + 0.044715 * {0} ** 3))) / 2"


@converts(*FORMULAS)
def _from_table(node: OnnxNode) -> Traced:
    formula, defaults = FORMULAS[node.operator]
    settings = {name: node.attribute(name, default) for name, default in defaults.items()}
    if not np.isfinite(list(settings.values())).all():
        raise Unsupported("an attribute is not finite")
    return apply_formula(node.tracer, formula.format("{0}", "{1}", "{2}", **settings), _operands(node), node.operator)


@converts(*CONDITIONS)
def _condition(node: OnnxNode) -> Traced:
    if node.operator == "Equal" and not any(node.derived) and (one_hot := _one_hot(node.tracer, *node.inputs)):
        return one_hot
    return condition(node.tracer, CONDITIONS[node.operator], _operands(node), node.operator)


@converts(*VARIADIC)
def _variadic(node: OnnxNode) -> Traced:
    formula = reduce(VARIADIC[node.operator].format, (f"{{{n}}}" for n in range(len(node.inputs))))
    formula = f"({formula}) / {len(node.inputs)}" if node.operator == "Mean" else formula
    return apply_formula(node.tracer, formula, _operands(node), node.operator)


@converts("Gelu")
def _gelu(node: OnnxNode) -> Traced:
    formula = "gelu({0})" if node.one_of("approximate", "none", "tanh") == "none" else TANH_GELU
    return apply_formula(node.tracer, formula, node.inputs, node.operator)


@converts("Clip")
def _clip(node: OnnxNode) -> Traced:
    x = node.traced()
    low, high = (
        np.array(node.attribute(name, default), x.dtype) if node.input(position) is None else node.input(position)
        for name, position, default in (("min", 1, -np.inf), ("max", 2, np.inf))
    )
    if not isinstance(low, Traced) and low == -np.inf:
        return apply_formula(node.tracer, "minimum({0}, {1})", [x, high], "Clip")
    if not isinstance(high, Traced) and high == np.inf:
        return apply_formula(node.tracer, "maximum({0}, {1})", [x, low], "Clip")
    return apply_formula(node.tracer, "clip({0}, {1}, {2})", [x, low, high], "Clip")


def _one_hot(tracer: Tracer, x: Any, classes: Any) -> Traced | None:
    """A comparison with 0, 1, 2 and so on, along a new last axis, is a cell that knows its unit's number."""
    x, classes = (x, classes) if isinstance(x, Traced) else (classes, x)
    if isinstance(classes, Traced) or not classes.ndim or classes.size != classes.shape[-1] or classes.ndim > x.ndim:
        return None
    if x.shape[-1] != 1 or classes.size == 1 or not np.array_equal(classes.ravel(), range(classes.size)):
        return None

    def make_layer(table: Array) -> DraftLayer:
        ports = {"x": DraftPort([DraftArrow(tracer.layer_of(table))])}
        shape = classes.size, *table.shape[1:]
        return tracer.add(DraftLayer(shape, ports, cell="one_hot", definition=ONE_HOT, purpose="classes"))

    return replace(tracer.along(x, [-1], make_layer), dtype=np.dtype(bool))


def condition(tracer: Tracer, formula: str, operands: Sequence[Any], purpose: str) -> Traced:
    """A formula that gives 0 or 1. An integer may be compared with one that float32 holds, for that is exact."""
    if operands[0].dtype.kind in "iu":
        constants = [x for x in operands if not isinstance(x, Traced)]
        if not constants or np.abs(constants[0].astype(float)).max() >= LARGEST_COUNT:
            raise Unsupported(f"it computes in {operands[0].dtype}")
    if operands[0].dtype.kind in "biu":
        single = np.dtype(np.float32)
        operands = [replace(x, dtype=single) if isinstance(x, Traced) else x.astype(single) for x in operands]
    return replace(apply_formula(tracer, formula, operands, purpose), dtype=np.dtype(bool))


def _operands(node: OnnxNode) -> list[Any]:
    """Its inputs. A constant that differs between steps becomes a position table."""
    like = max((x for x in node.inputs if isinstance(x, Traced)), key=lambda x: x.ids.size)
    return [
        by_position(node.tracer, x, derived, like) if isinstance(x, np.ndarray) and (derived or x.size > 1) else x
        for x, derived in zip(node.inputs, node.derived, strict=True)
    ]


def apply_formula(tracer: Tracer, formula: str, operands: Sequence[Any], purpose: str = "") -> Traced:
    """Adds a layer for a formula of traced tensors and constants, which broadcast as in NumPy."""
    dtype = operands[1 if purpose == "Where" else 0].dtype
    if dtype not in FLOATS:
        raise Unsupported(f"it computes in {dtype}")
    named = {next(tracer.variables): value for value in operands}
    traced = {name: value for name, value in named.items() if isinstance(value, Traced)}
    constants = {name: np.asarray(value, dtype) for name, value in named.items() if name not in traced}
    shape = np.broadcast_shapes(*(value.shape for value in operands))

    def add_layer(sizes: Sizes, sources: Sequence[DraftLayer], params: dict[str, Array]) -> DraftLayer:
        ports = {name: DraftPort([DraftArrow(source)]) for name, source in zip(traced, sources, strict=True)}
        layer = DraftLayer(sizes, ports, formula.format(*named), params, purpose=purpose)
        if len(scalars) < len(params):
            return tracer.add(layer)
        terms = tuple(scalars[name].item() if name in scalars else None for name in named)
        return tracer.once((formula, terms, *sources), lambda: tracer.add(layer))  # as a mask that each block makes

    scalars = {name: values.ravel() for name, values in constants.items() if values.size == 1}
    if len(scalars) == len(constants) and (sources := _aligned_layers(tracer, list(traced.values()))):
        layer = add_layer(sources[0].shape, sources, scalars)  # the ids need only be shifted, not factored
        layer.uniform = all(source.uniform for source in sources)
        ids = next(iter(traced.values())).ids + (layer.offset - sources[0].offset << TAG_BITS)
        return Traced(np.broadcast_to(ids, shape), dtype, layer)

    # What is only repeated along an axis, as a mask is for each query, is worked out once.
    arrays = collapsed(*(x.ids for x in traced.values()), *constants.values())
    constants = dict(zip(constants, arrays[len(traced) :], strict=True))
    factored = tracer.factor(np.stack(np.broadcast_arrays(*arrays)[: len(traced)], -1), [-1])
    largest = factored.table[:, np.argmax([x.ids.size for x in traced.values()])]  # the operand whose order is kept
    order = np.argsort(largest, kind="stable")
    by_unit = {name: factored.constant(values)[order] for name, values in constants.items() if name not in scalars}
    sizes = _shape_for(tracer, largest[order], list(by_unit.values()))
    params = scalars | {name: values.reshape(sizes[0], -1)[:, 0] for name, values in by_unit.items()}
    layer = add_layer(sizes, [tracer.layer_of(units.reshape(sizes)) for units in factored.table[order].T], params)
    return Traced(np.broadcast_to(factored.expand(layer.offset + np.argsort(order)), shape), dtype, layer)


def _aligned_layers(tracer: Tracer, tensors: Sequence[Traced]) -> list[DraftLayer]:
    """The layers that the tensors hold, if those have one shape and are laid out in the same way."""
    layers = [x.layer for x in tensors if x.layer]
    if len(layers) < len(tensors) or len({layer.shape for layer in layers}) > 1:
        return []
    for x, layer in zip(tensors[1:], layers[1:], strict=True):
        if not np.array_equal(x.ids - (layer.offset - layers[0].offset << TAG_BITS), tensors[0].ids):
            return []
    return layers


def _shape_for(tracer: Tracer, units: Array, constants: Sequence[Array]) -> Sizes:
    """Keeps the positions of the layer that the units come from, unless a constant differs within a channel."""
    for layer, _ in tracer.owners(units):
        if not len(units) % layer.positions:
            by_channel = (values.reshape(-1, layer.positions) for values in constants)
            if all((values == values[:, :1]).all() for values in by_channel):
                return len(units) // layer.positions, *layer.shape[1:]
    return (len(units),)
