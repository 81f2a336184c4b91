"""The rules by which one network learns, with the traits that they have there."""

from nndsl.graph.ir import Graph, Layer, TrainLine
from nndsl.graph.rules import DEFAULT_RULE, PLASTIC_RULE, RULES, RuleTraits
from nndsl.graph.synapses import TEACHER


def lines_of(graph: Graph) -> list[TrainLine]:
    """Its `train` lines. With none, its synapses learn if it has any that are not `fixed`, and else all descends."""
    is_plastic = any(c.synapse and not graph.weights[c.weight or ""].fixed for c in graph.connections)
    return list(graph.train_lines) or [TrainLine(PLASTIC_RULE if is_plastic else DEFAULT_RULE, {})]


def taught_outputs(graph: Graph) -> list[Layer]:
    """Those whose target a synapse reads."""
    names = {c.target for c in graph.connections if c.synapse and TEACHER in c.synapse.ports}
    return [output for output in graph.outputs if output.name in names]


def rules_of(graph: Graph) -> dict[str, RuleTraits]:
    """By name. Ask here, and not `RULES`, whether a rule takes targets, and what its loss measures."""
    is_taught = bool(taught_outputs(graph))
    return {line.rule: (is_taught and RULES[line.rule].if_taught) or RULES[line.rule] for line in lines_of(graph)}
