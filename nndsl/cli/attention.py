"""`nndsl run --read LAYER.attention -o FILE.png`: a heat map of what the first sequence attends to."""

from collections.abc import Sequence
from pathlib import Path

from nndsl.cli.terminal import note, say
from nndsl.data.preprocessing import Examples
from nndsl.data.roles import takes_tokens
from nndsl.data.tables.schema import Schema
from nndsl.draw.heat_map import MOST_STEPS, write_heat_map
from nndsl.errors import counted
from nndsl.model import Model
from nndsl.runtime.fetches import fetches_for
from nndsl.tensor.program import Array


def draw_attention(path: Path, model: Model, examples: Examples, name: str, theme: str) -> None:
    """A series is cut short before it is run, since the weights grow with the square of its length."""
    graph = model.spec.graph
    if examples.is_series:
        x = {layer: array[None, :MOST_STEPS] for layer, array in examples.x.items()}
        if len(examples) > MOST_STEPS:
            note(f"ran the first {MOST_STEPS} of {len(examples):,} steps")
    else:
        end = None if examples.lengths is None else int(examples.lengths[0])
        x = {
            layer: array[:1, :end] if graph.layers[layer].per_step else array[:1] for layer, array in examples.x.items()
        }
    weights = model(x, read=name)[name][0]
    fetches = fetches_for(graph, x, name)

    def labels(clock: str | None, count: int) -> list[str]:
        for layer in (
            layer for layer in graph.inputs if takes_tokens(layer) and layer.per_step and layer.clock == clock
        ):
            if tokenizer := model.preparation.tokenizer:
                return tokenizer.names([int(token) for token in x[layer.name][0]])
            if names := model.preparation.vocabulary or Schema.of(model.preparation).states(layer.name):
                return [names[int(token)] for token in x[layer.name][0]]
        return list(map(str, range(count)))

    queries, keys = labels(fetches.clocks[name], len(weights)), labels(fetches.key_clocks[name], weights.shape[2])
    draw_weights(path, name, weights, queries, keys, theme=theme)


def draw_weights(
    path: Path, name: str, weights: Array, queries: Sequence[str], keys: Sequence[str], *, theme: str
) -> None:
    shown = write_heat_map(path, name, weights, queries, keys, theme)
    parts = zip(shown, weights.shape, ("step", "head", "key"), strict=True)
    cut = [f"the first {part:,} of {counted(whole, kind)}" for part, whole, kind in parts if part < whole]
    say(f"wrote {' and '.join(cut)}{' to ' * bool(cut)}{path}")
