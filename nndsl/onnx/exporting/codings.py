"""Patterns that are written as bits for units of spins, or the reverse: `nndsl.runtime.codings`, as ONNX nodes."""

from nndsl.graph.ir import Layer
from nndsl.onnx.exporting.builder import FLOAT, Builder
from nndsl.runtime.codings import BITS, FROM_OTHER_CODING, SPINS, own_coding


def in_own_coding(build: Builder, layer: Layer, given: str, trained: str | None, by_row: bool) -> str:
    """Each row is judged on its own or, unless `by_row`, the whole array at once. `trained` is what `fit` saw."""
    own = own_coding(layer)
    if own is None or own == trained == SPINS:
        return given
    axes = list(range(by_row, 1 + len(layer.shape or ())))

    def everywhere(condition: str) -> str:
        return build("Greater", build("ReduceMin", build("Cast", condition, to=FLOAT), axes), 0.0)

    none_negative = everywhere(build("GreaterOrEqual", given, 0.0))
    if own == BITS:
        size = build("Abs", given)
        is_other = everywhere(build("Or", build("Equal", size, 0.0), build("Equal", size, 1.0)))
        if trained != SPINS:
            is_other = build("And", is_other, build("Not", none_negative))
    else:
        is_other = build("And", none_negative, everywhere(build("LessOrEqual", given, 1.0)))
    centre, spread = FROM_OTHER_CODING[own]
    return build("Where", is_other, build("Div", build("Sub", given, centre), spread), given)
