"""`kohonen`: a self-organising map. The best matching unit and its neighbours move towards the input.

That is a gradient step on half the sum of the squared distances, each weighted by a Gaussian neighbourhood of the
winner.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from nndsl.graph.ir import Ramp, Schedule, TrainLine
from nndsl.lower.axes import flattened
from nndsl.lower.forward import Mode
from nndsl.lower.losses import averaged_over_steps
from nndsl.lower.programs import forward_pass, needed_for
from nndsl.lower.variables import WeightLayout
from nndsl.tensor.contractions import Lookup
from nndsl.tensor.leaves import Input
from nndsl.tensor.program import SCALAR, Array, Program
from nndsl.training.minibatch import MinibatchTrainer, minibatch_trainer, sgd_from
from nndsl.training.optimizers import OptimizerStep
from nndsl.training.rules.common import centre_arrows, descent_program

RADIUS = "#radius"
LAST_RADIUS = 0.7  # the nearest neighbours then still move a third as far as the winner
NARROWEST_RADIUS = 0.01  # a radius of 0 would divide by zero


def trainers(layout: WeightLayout, line: TrainLine, seed: int) -> list[MinibatchTrainer]:
    trainers = []
    for c in centre_arrows(layout.directed, line):
        given = line.options.get("radius", max(layout.graph.layers[c.target].sizes) / 2)
        assert isinstance(given, float | tuple)
        radii = given if isinstance(given, tuple) else (given, min(given, LAST_RADIUS))
        trainer = minibatch_trainer(line, _step, [c.key], [c.source], sgd_from(line, 0.5), batch=1)
        trainers.append(replace(trainer, schedule=Schedule("linear"), scalars=partial(_shrinking, radii)))
    return trainers


def _step(layout: WeightLayout, mode: Mode, optimizer: OptimizerStep, key: str) -> Program:
    """Gives the squared distance to the winner as the loss."""
    (arrow,) = (c for c in layout.directed.connections if c.key == key)
    forward = forward_pass(
        layout, replace(mode, frozen_statistics=True), needed_for(layout.directed, [arrow.source], ())
    )
    build = forward.build
    source = forward.graph.layers[arrow.source]
    sizes = forward.graph.layers[arrow.target].sizes
    distances = flattened(forward.arriving(arrow)[0])
    least = -build.across("max", -distances)
    units = distances.type.channels
    winner = -build.across("max", distances.map("equal", least).where(-build.numbering(1, units), -units))
    offsets = (
        build.constant(axis[None]) - build.apply(Lookup(), winner, build.constant(axis[:, None]))
        for axis in np.indices(sizes).reshape(len(sizes), -1)
    )
    radius = build.apply(Input(RADIUS, SCALAR))
    neighbourhood = (build.total(offset * offset for offset in offsets) * (-0.5 / (radius * radius))).map("exp")
    objective, loss = (
        averaged_over_steps(forward, source, share, whole=False)
        for share in (neighbourhood.map("stop_gradient") * distances * 0.5, least)
    )
    weight = forward.graph.weights[arrow.weight or ""]
    return descent_program(forward, optimizer, [(weight, part) for part in weight.parts], objective, loss)


def _shrinking(radii: Ramp, done: Array) -> dict[str, Array]:
    """The neighbourhood's radius, which decays geometrically from the first to the last."""
    first, last = (max(radius, NARROWEST_RADIUS) for radius in radii)
    return {RADIUS: first * (last / first) ** done}
