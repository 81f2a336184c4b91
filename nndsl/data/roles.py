"""What a network's layers are for, as its rules and cells tell: which take targets, choose classes or make examples."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path

from nndsl.errors import ZooError, listing
from nndsl.graph.activations import has_margin, is_binary
from nndsl.graph.expressions import Read
from nndsl.graph.ir import Graph, Layer
from nndsl.graph.learning import rules_of
from nndsl.graph.rules import RULES, RuleTraits
from nndsl.lower.programs import needed_for

VALUES_PER_SLICE = 2**22  # of all layers together
ROWS_PER_SLICE = 2**15
ASSUMED_SIZE = 64  # of an axis that waits for the data


def rows_at_once(graph: Graph, steps: int, more: int = 0) -> int:
    """How many rows of so many steps to read and run at a time, so that the layers' values and `more` stay small."""
    units = more + sum(math.prod(size or ASSUMED_SIZE for size in layer.shape or ()) for layer in graph.layers.values())
    return min(ROWS_PER_SLICE, max(1, VALUES_PER_SLICE // (max(1, units) * steps)))


def takes_tokens(layer: Layer) -> bool:
    return layer.cell.encoding == "tokens"


def takes_index(layer: Layer) -> bool:
    return layer.cell.encoding == "index"


def any_rule(graph: Graph, has_trait: Callable[[RuleTraits], object]) -> bool:
    return any(map(has_trait, rules_of(graph).values()))


def supervised(graph: Graph) -> list[Layer]:
    """The outputs whose targets must be given."""
    needs_targets = any_rule(graph, lambda rule: rule.supervised)
    return [output for output in graph.outputs if needs_targets and not output.target]


def visible(graph: Graph) -> list[str]:
    """The inputs of the symmetric groups, which both take data and give it back."""
    return [name for group in graph.groups for name in group.visible]


def chooses_class(output: Layer) -> bool:
    return output.cell.final_function == "softmax" or is_binary(output) or has_margin(output)


def is_map(graph: Graph, layer: Layer) -> bool:
    """Whether it is a Kohonen map or k-means centres: a result whose units give squared distances from the input."""
    return (
        layer in graph.results
        and not any_rule(graph, lambda rule: rule.supervised)
        and isinstance(layer.cell.final_term, Read)
        and [c.style.name for c in graph.arriving(layer.name)] == ["distance"]
    )


def imitated(graph: Graph) -> dict[str, str]:
    """For each output that makes examples for a critic, the input that gives the critic real ones."""
    found = {}
    for line in (line for line in graph.train_lines if RULES[line.rule].layer_options):  # the critic's two verdicts
        verdicts = [graph.layer_for(str(line.options[side])) for side in RULES[line.rule].layer_options]
        real, fake = (needed_for(graph, [v.name], ()) - {v.name} if v else set() for v in verdicts)
        given = [layer.name for layer in graph.inputs if layer.name in real - fake]
        made = [layer.name for layer in graph.outputs if layer.name in fake - real]
        if len(given) == len(made) == 1:
            found[made[0]] = given[0]
    return found


def original(graph: Graph, layer: Layer) -> str:
    """The layer that this one copies, forecasts or imitates; or else itself."""
    return layer.target.layer if layer.target else imitated(graph).get(layer.name, layer.name)


def check_supervised(graph: Graph, hint: str) -> None:
    if supervised(graph):
        return
    if any(output.target for output in graph.outputs):
        raise ZooError(f"`{graph.name}` takes its targets from its input, and no others", hint=hint)
    raise ZooError(f"`{graph.name}` learns by {listing(sorted(rules_of(graph)))}, which takes no targets", hint=hint)


def only_layer(layers: Sequence[Layer], kind: str, path: Path) -> Layer:
    if len(layers) != 1:
        hint = f"use an .npz file with an array for each of {listing(layer.name for layer in layers)}"
        message = f"{path} can serve one {kind}, and this network has {len(layers)}"
        raise ZooError(message, hint=hint if layers else None)
    return layers[0]


def known_ahead(graph: Graph) -> list[str]:
    """In a network that foresees some inputs, the others. A forecast must be given their coming values."""
    foreseen = {output.target.layer for output in graph.outputs if output.target and output.ahead}
    others = [layer.name for layer in graph.inputs if layer.name not in foreseen]
    return others if len(others) < len(graph.inputs) else []
