"""`kohonen`: the nearest unit and its neighbours on the map move towards the input.

That is a step down half the sum of the distances, each weighted by the unit's nearness to the winner.
"""

from dataclasses import replace

import numpy as np

from nndsl.graph.ir import Connection, Graph, Stage
from nndsl.graph.styles.dense import Distance
from nndsl.lower.forward import Mode
from nndsl.lower.losses import averaged_over_steps
from nndsl.lower.optimizers import Descent
from nndsl.lower.programs import forward_pass, needed_for
from nndsl.lower.rules.descent import misfit, no_weight, step_down
from nndsl.lower.shapes import flattened
from nndsl.lower.storage import Storage
from nndsl.tensor.contractions import Lookup
from nndsl.tensor.leaves import Input
from nndsl.tensor.program import SCALAR, Program

RADIUS = "#radius"


def centre_arrows(graph: Graph, stage: Stage) -> list[Connection]:
    """The `distance` arrows whose centres the stage places, each after those that feed it."""
    arrows = [c for c in graph.connections if isinstance(c.style, Distance) and stage.covers(c.target)]
    if not arrows:
        where = "it has no `distance` arrow" if stage.on is None else "no `distance` arrow reaches the layers of `on`"
        raise misfit(stage, f"it places centres, and {where}", "write `-[distance]->`")
    for c in arrows:
        if len(c.ports) > 1 or c.transposed or c.delay:
            reason = f"`{c.key}` is delayed or transposed, or reaches several ports"
            raise misfit(stage, reason, "it needs one centre for each unit")
    if not (arrows := [c for c in arrows if c.weight and not graph.weights[c.weight].fixed]):
        raise no_weight(stage)
    return sorted(arrows, key=lambda c: len(needed_for(graph, [c.source], ())))


def step(storage: Storage, mode: Mode, descent: Descent, key: str) -> Program:
    """Gives the squared distance to the winner as the loss."""
    (arrow,) = (c for c in storage.directed.connections if c.key == key)
    forward = forward_pass(storage, replace(mode, steady=True), needed_for(storage.directed, [arrow.source], ()))
    build, source, sizes = forward.build, forward.graph.layers[arrow.source], forward.graph.layers[arrow.target].sizes
    distances = flattened(forward.arriving(arrow)[0])
    least, units = -build.across("max", -distances), distances.type.channels
    winner = -build.across("max", distances.map("equal", least).where(-build.numbering(1, units), -units))
    offsets = (
        build.constant(axis[None]) - build.apply(Lookup(), winner, build.constant(axis[:, None]))
        for axis in np.indices(sizes).reshape(len(sizes), -1)
    )
    radius = build.apply(Input(RADIUS, SCALAR))
    nearness = (build.total(offset * offset for offset in offsets) * (-0.5 / (radius * radius))).map("exp")
    objective, loss = (
        averaged_over_steps(forward, source, share, whole=False)
        for share in (nearness.map("frozen") * distances * 0.5, least)
    )
    weight = forward.graph.weights[arrow.weight or ""]
    return step_down(forward, descent, [(weight, part) for part in weight.parts], objective, loss)
