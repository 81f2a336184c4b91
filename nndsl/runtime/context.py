"""A stream's context: the inputs on other clocks than its own, which are known in full before its first step."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from nndsl.errors import ZooError, counted, error_context, listing
from nndsl.graph.ir import Graph, Layer
from nndsl.lower.attention import room_for
from nndsl.lower.axes import LENGTHS
from nndsl.lower.forward import Mode
from nndsl.lower.randomness import at_step
from nndsl.runtime.engine import Engine
from nndsl.runtime.inputs.batch import Batch, by_layer, open_sizes, padded
from nndsl.runtime.inputs.preparation import Preparation
from nndsl.tensor.program import Array, Extents, Program


def streamed_inputs(graph: Graph) -> list[Layer]:
    return [layer for layer in graph.inputs if layer.name not in graph.context]


def streamed_data(graph: Graph, x: object, taker: str) -> dict[str, Array]:
    """The data for each input on the main clock. `taker` is the start of the error message."""
    inputs = streamed_inputs(graph)
    data = {} if x is None else by_layer(x, inputs, graph.layers, "data")
    if not graph.context and data.keys() != {layer.name for layer in inputs}:
        raise ZooError(f"{taker} for every input, and for no other layer")
    if data.keys() != {layer.name for layer in inputs}:
        hint = "an input on another clock goes in `given`"
        raise ZooError(f"{taker} for {listing(layer.name for layer in inputs)}, and for no other layer", hint=hint)
    return data


def given_by_input(
    graph: Graph, preparation: Preparation, given: object, lengths: object
) -> tuple[dict[str, Array], object]:
    """`given` as arrays, and their lengths. A string, or a list of them, brings its own."""
    if given is None:
        return {}, lengths
    if not isinstance(given, Mapping):
        raise ZooError(f"`given` must be a dict of arrays by the name of an input, not {type(given).__name__}")
    inputs = {layer.name: layer for layer in graph.inputs}
    texts = {name: [x] if isinstance(x, str) else x for name, x in given.items() if isinstance(x, str) or is_texts(x)}
    if not texts:
        return by_layer(given, [], inputs, "given values"), lengths
    by_layer(dict.fromkeys(texts, 0), [], inputs, "given values")
    if lengths is not None or not all(all(rows) for rows in texts.values()):
        raise ZooError("each text in `given` needs at least one character, and takes no `lengths`")
    rows = {name: preparation.rows_of(name, list(x)) for name, x in texts.items()}
    arrays = by_layer({**given, **{name: tokens for name, (tokens, _) in rows.items()}}, [], inputs, "given values")
    return arrays, {name: ends for name, (_, ends) in rows.items() if name in graph.context} or None


def is_texts(x: object) -> bool:
    """Whether it is a list, an array or a column of strings."""
    return (
        isinstance(x, Collection)
        and not isinstance(x, str)
        and getattr(x, "ndim", 1) == 1
        and len(x) > 0
        and all(isinstance(row, str) for row in x)
    )


@dataclass(frozen=True)
class Context:
    """The checked data, if the network has a context, and the `shapes` that it gives to inputs with a `?`."""

    batch: Batch | None
    shapes: dict[str, tuple[int, ...]]

    @classmethod
    def of(cls, engine: Engine, preparation: Preparation, given: Mapping[str, Array], lengths: object) -> "Context":
        graph = engine.graph
        if missing := [x.name for x in graph.inputs if x.name in graph.context and x.name not in given]:
            message = f"all of {listing(missing)} must be known before the first step"
            raise ZooError(message, hint=f'pass it as `given={{"{missing[0]}": ...}}`')
        if lengths is not None and not given:
            raise ZooError("`lengths` are those of `given` inputs on another clock, and there are none")
        if not given:
            return cls(None, {})
        with error_context("in `given`"):
            batch = engine.prepare(given, {}, lengths, preparation.scaling)[1]
        if LENGTHS in batch.arrays:
            raise ZooError("`lengths` are those of `given` inputs on another clock, and not of the steps to come")
        copies = {name: array.copy() for name, array in batch.arrays.items()}
        return cls(replace(batch, arrays=copies), open_sizes(graph, given))

    @property
    def mode(self) -> Mode:
        return Mode(streaming=True, key_steps=room_for(self.batch.extents.steps) if self.batch else 1)

    def inputs(
        self, engine: Engine, program: Program | None, seeds: Mapping[str, float], rows: int
    ) -> dict[str, Array]:
        """Runs the context's program, and gives what each step takes from it, with the lengths of its clocks."""
        batch = self.batch or Batch(Extents(1, rows))
        if batch.extents.batch != rows:
            raise ZooError(f"`given` has {counted(batch.extents.batch, 'row')}, but the steps have {rows}")
        found = {name: array for name, array in batch.arrays.items() if name.startswith(LENGTHS)}
        if program:
            results = engine.loaded(program).run(batch, at_step(seeds, 0))
            for (name, output), array in zip(program.outputs.items(), results, strict=True):
                found[name] = padded(array, self.mode.key_steps) if output.tensor.type.time else array
        return found
