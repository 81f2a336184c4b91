"""`layerwise`: each hidden layer in turn learns to give back what feeds it, through its own weights, transposed."""

from dataclasses import replace

from nndsl.graph.ir import Connection, Graph, Stage
from nndsl.graph.styles.dense import Full, Random
from nndsl.graph.styles.spatial import Conv
from nndsl.graph.styles.unitwise import OneToOne
from nndsl.lower.adjoint import carry_back
from nndsl.lower.forward import Mode
from nndsl.lower.losses import averaged_over_steps, penalties
from nndsl.lower.optimizers import Descent
from nndsl.lower.programs import LOSS, finished, forward_pass, needed_for
from nndsl.lower.rules.descent import descended, misfit, trainable, variables_of
from nndsl.lower.storage import Storage
from nndsl.tensor.gradient import gradients
from nndsl.tensor.leaves import Variable
from nndsl.tensor.program import Output, Program, matrix


def encoders(graph: Graph, stage: Stage) -> list[str]:
    """The layers that the stage trains, from the input up."""
    names = [
        name
        for name, layer in graph.layers.items()
        if stage.covers(name) and not layer.is_output and _encoding_arrows(graph, name)
    ]
    if not names:
        reason = "no hidden layer is fed by a `full`, `random`, `one_to_one` or convolutional arrow that learns"
        raise misfit(stage, reason if stage.on is None else reason.replace("layer", "layer of `on`"))
    return sorted(names, key=lambda name: len(needed_for(graph, [name], ())))


def step(storage: Storage, mode: Mode, descent: Descent, name: str, on: frozenset[str] | None) -> Program:
    """Each decoder has a bias of its own, which is no part of the model."""
    forward = forward_pass(
        storage, replace(mode, trained=on), needed_for(storage.directed, [name], ()), penalised=[name]
    )
    graph, build, layer = forward.graph, forward.build, forward.graph.layers[name]
    shares, biases = [penalties(forward, [layer])], {}
    for c in _encoding_arrows(graph, name):
        source, weights = graph.layers[c.source], storage.matrices(build, c)[:1]
        clean = forward.data(source) if source.is_input else forward.value(source, c.value).map("frozen")
        bias = Variable(f"{c.key}#decoder", matrix(1, clean.type.channels))
        biases[bias.name] = build.apply(bias)
        decoded = carry_back(c.style, [forward.value(layer)], source.sizes, layer.sizes, weights, forward.timeline)
        error = decoded + biases[bias.name] - clean
        shares.append(averaged_over_steps(forward, layer, error * error, whole=False))
    loss, parts = build.total(shares), trainable(graph, frozenset([name]))
    slopes = gradients(loss, [*variables_of(forward, parts), *biases.values()])
    updates = forward.updates | descended(forward, descent, parts, slopes[: len(parts)])
    for (variable, value), slope in zip(biases.items(), slopes[len(parts) :], strict=True):
        updates |= descent.updates(variable, value, slope, decays=False)
    return finished(forward, {LOSS: Output(loss, ())}, updates)


def _encoding_arrows(graph: Graph, name: str) -> list[Connection]:
    return [
        c
        for c in graph.arriving(name)
        if isinstance(c.style, Full | Random | OneToOne | Conv) and not c.delay and c.source != name
        if c.weight and not graph.weights[c.weight].fixed
    ]
