"""For the rules that solve for weights directly: programs that give the features and the targets as matrices."""

from collections import Counter

from nndsl.graph.ir import Connection, Graph, Layer, TrainLine
from nndsl.graph.styles import Full
from nndsl.lower.axes import flattened
from nndsl.lower.forward import Mode
from nndsl.lower.mean_field import Reversed
from nndsl.lower.programs import forward_pass, needed_for, verified_program
from nndsl.lower.variables import WeightLayout
from nndsl.tensor.program import Output, Program, Tensor
from nndsl.training.rules.common import check_unit_for_unit, misfit, no_weight


def readouts(graph: Graph, line: TrainLine) -> list[Layer]:
    """The outputs that the line solves for, each after those that feed it."""
    for name in sorted(line.on or ()):
        if not graph.layers[name].is_output:
            raise misfit(line, f"it solves for outputs, which have targets, and `{name}` is none")
    if not graph.outputs:
        raise misfit(line, "it solves for an `output`, and there is none")
    outputs = [output for output in graph.outputs if line.covers(output.name) and solved_arrows(graph, output)]
    if not outputs:
        raise no_weight(line)
    users = Counter(c.weight for c in graph.connections)
    for c in (c for output in outputs for c in solved_arrows(graph, output)):
        check_unit_for_unit(line, graph.layers[c.target], c.ports[0])
        if isinstance(c.style, Reversed):
            raise misfit(line, f"`{c.key}` is written from its output", f"write `{c.source} <-> {c.target}`")
        if not isinstance(c.style, Full):
            raise misfit(line, f"it solves for `full` arrows, and `{c.key}` is `{c.style}`", "make that one `fixed`")
        if users[c.weight] > 1:
            raise misfit(line, f"the weight `{c.weight}` serves another arrow too", "give each its own weight")
    return sorted(outputs, key=lambda output: len(needed_for(graph, [output.name], ())))


def solved_arrows(graph: Graph, output: Layer) -> list[Connection]:
    learning = {weight.owner for weight in graph.weights.values() if not weight.fixed}
    return [c for c in graph.arriving(output.name) if c.weight in learning]


def regression(layout: WeightLayout, mode: Mode, name: str) -> Program:
    """Gives the source of each arrow to solve for, and then the target less all else that reaches the output.

    Where the output looks ahead, they come at the step of the target, so that no step needs a later one.
    """
    forward = forward_pass(layout, mode)
    graph = forward.graph
    output = graph.layers[name]
    solved = solved_arrows(graph, output)
    rest = [forward.arriving(c)[0] for c in graph.arriving(name) if c not in solved]
    if (bias := graph.weights.get(output.weight_key("bias"))) and bias.fixed:
        rest.append(layout.variable(forward.build, bias.key, output.cell.ports[0]))

    def late(values: Tensor) -> Tensor:
        return forward.time_axis.ahead(values, -output.ahead) if values.type.time else values

    target = forward.target(output).operands[0] if output.ahead else forward.target(output)
    columns = {c.key: late(forward.source(c).values) for c in solved}
    columns["#target"] = target - late(forward.build.total(rest))
    return verified_program(forward, {key: _rows(values, output.per_step) for key, values in columns.items()})


def source_values(layout: WeightLayout, mode: Mode, key: str) -> Program:
    """Gives what the arrow with this key reads."""
    (arrow,) = (c for c in layout.directed.connections if c.key == key)
    forward = forward_pass(layout, mode, needed_for(layout.directed, [arrow.source], ()))
    values = forward.source(arrow).values
    return verified_program(forward, {key: _rows(values, values.type.time)})


def _rows(values: Tensor, per_step: bool) -> Output:
    values = flattened(values.builder.broadcast(values, values.type._replace(time=per_step)))
    return Output(values, (values.type.size,))
