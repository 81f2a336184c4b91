"""`layerwise`: greedy pretraining. Each hidden layer in turn learns as an autoencoder with tied weights."""

from dataclasses import replace

from nndsl.graph.ir import Connection, Graph, TrainLine
from nndsl.graph.styles import Conv, Full, OneToOne, Random
from nndsl.lower.forward import Mode
from nndsl.lower.losses import averaged_over_steps, penalties
from nndsl.lower.programs import LOSS, forward_pass, needed_for, verified_program
from nndsl.lower.styles import propagate_back
from nndsl.lower.variables import WeightLayout
from nndsl.tensor.gradient import gradients
from nndsl.tensor.leaves import Variable
from nndsl.tensor.program import Output, Program, matrix
from nndsl.training.minibatch import MinibatchTrainer, minibatch_trainer
from nndsl.training.optimizers import OptimizerStep
from nndsl.training.rules.common import check_unit_for_unit, misfit, trainable, variables_of, weight_updates


def trainers(layout: WeightLayout, line: TrainLine, seed: int) -> list[MinibatchTrainer]:
    return [minibatch_trainer(line, _step, [name, line.on], [name]) for name in _encoders(layout.directed, line)]


def _encoders(graph: Graph, line: TrainLine) -> list[str]:
    """The layers that the line trains, from the input up."""
    hidden = (name for name, layer in graph.layers.items() if not layer.is_output)
    names = [name for name in hidden if line.covers(name) and _encoding_arrows(graph, name)]
    if not names:
        reason = "no hidden layer is fed by a `full`, `random`, `one_to_one` or convolutional arrow that learns"
        raise misfit(line, reason if line.on is None else reason.replace("layer", "layer of `on`"))
    for c in (c for name in names for c in _encoding_arrows(graph, name)):
        check_unit_for_unit(line, graph.layers[c.target], c.ports[0])
    return sorted(names, key=lambda name: len(needed_for(graph, [name], ())))


def _step(layout: WeightLayout, mode: Mode, optimizer: OptimizerStep, name: str, on: frozenset[str] | None) -> Program:
    """Each decoder has a bias of its own, which is no part of the model."""
    graph = layout.directed
    forward = forward_pass(layout, replace(mode, trained=on), needed_for(graph, [name], ()), penalised=[name])
    build = forward.build
    layer = graph.layers[name]
    shares = [penalties(forward, [layer])]
    biases = {}
    for c in _encoding_arrows(graph, name):
        source = graph.layers[c.source]
        weights = layout.matrices(build, c)[:1]
        clean = forward.data(source) if source.is_input else forward.value(source, c.value).map("stop_gradient")
        bias = Variable(f"{c.key}#decoder", matrix(1, clean.type.channels))
        biases[bias.name] = build.apply(bias)
        sizes = source.sizes_of(c.value)
        decoded = propagate_back(c.style, [forward.value(layer)], sizes, layer.sizes, weights, forward.time_axis)
        error = decoded + biases[bias.name] - clean
        shares.append(averaged_over_steps(forward, layer, error * error, whole=False))
    loss = build.total(shares)
    parts = trainable(graph, frozenset([name]))
    grads = gradients(loss, [*variables_of(forward, parts), *biases.values()])
    updates = forward.updates | weight_updates(forward, optimizer, parts, grads[: len(parts)])
    for (variable, value), gradient in zip(biases.items(), grads[len(parts) :], strict=True):
        updates |= optimizer.updates(variable, value, gradient, decays=False)
    return verified_program(forward, {LOSS: Output(loss, ())}, updates)


def _encoding_arrows(graph: Graph, name: str) -> list[Connection]:
    return [
        c
        for c in graph.arriving(name)
        if isinstance(c.style, Full | Random | OneToOne | Conv) and not c.delay and c.source != name
        if c.weight and not graph.weights[c.weight].fixed
    ]
