"""`online`: each synapse follows its own equations, one example and one step after another, and its `w` is kept.

A synapse's other values are variables beside the weights, as an optimizer's are, so they last as long as those do.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from nndsl.errors import ZooError
from nndsl.graph.ir import Connection, Graph, TrainLine
from nndsl.graph.learning import rules_of, taught_outputs
from nndsl.graph.synapses import changes_weight
from nndsl.lower.forward import Mode
from nndsl.lower.losses import total_loss
from nndsl.lower.pieces import in_pieces, is_stepwise
from nndsl.lower.programs import LOSS, forward_pass, verified_program
from nndsl.lower.variables import WeightLayout, variable_name
from nndsl.tensor.program import SCALAR, Array, Output, Program, Tensor
from nndsl.training.loader import Shard
from nndsl.training.minibatch import EpochRunner, MinibatchTrainer, minibatch_trainer
from nndsl.training.optimizers import OptimizerStep
from nndsl.training.rules.common import misfit, no_weight, projected
from nndsl.training.sequences import SequenceRunner, steps_shown
from nndsl.training.trainer import TrainingContext


@dataclass(frozen=True)
class OnlineTrainer(MinibatchTrainer):
    weights: tuple[str, ...] = ()
    is_taught: bool = False

    def runner(self, context: TrainingContext) -> EpochRunner:
        return (SequenceRunner if context.layout.graph.sequential else EpochRunner)(context, self)

    def work_in(self, shard: Shard) -> int:
        return int(steps_shown(shard).sum()) if shard.layout.graph.sequential else len(shard)

    def run(self, context: TrainingContext) -> Iterator[float]:
        """With no teacher there is no error, so the loss is how far the epoch has moved the weights."""
        context = replace(context, shuffle=False)
        if self.is_taught:
            yield from super().run(context)
            return
        saved = context.state.saved
        if saved.setdefault("weights", now := self._entries(context)).shape != now.shape:
            raise ZooError("the progress is damaged: its weights do not fit")
        for _ in super().run(replace(context, report=lambda work, _: context.report(work, context.epoch_name()))):
            before, saved["weights"] = saved["weights"], self._entries(context)
            yield float(np.sqrt(np.square(saved["weights"] - before, dtype=float).mean()))
            saved["weights"] = self._entries(context)  # which a callback may have assigned

    def _entries(self, context: TrainingContext) -> Array:
        weights = context.engine.weights
        return np.concatenate([weights.layout.join(key, weights.store.read) for key in self.weights])


def trainers(layout: WeightLayout, line: TrainLine, seed: int) -> list[OnlineTrainer]:
    graph = layout.directed
    arrows = _learning_arrows(graph, line)
    is_taught = rules_of(graph)[line.rule].supervised
    for output in taught_outputs(graph):
        if output.ahead and not is_stepwise(graph):
            reason = f"`{output.name}` looks ahead, so the network must go forwards, step by step, on one clock"
            raise misfit(line, reason, "give the targets as `y`, in place of `target=next(...)`")
    layers = list(graph.layers) if is_taught else [c.target for c in arrows]
    keys = frozenset(c.key for c in arrows)
    trainer = minibatch_trainer(line, _step, [keys, is_taught], layers, epochs=1, batch=1)
    return [OnlineTrainer(**vars(trainer), weights=tuple(c.weight or "" for c in arrows), is_taught=is_taught)]


def _learning_arrows(graph: Graph, line: TrainLine) -> list[Connection]:
    if not (plastic := [c for c in graph.connections if c.synapse]):
        raise misfit(line, "it lets synapses learn, and no arrow has one", "write `-[oja]->`, or another synapse")
    arrows = [c for c in plastic if line.covers(c.target) and not graph.weights[c.weight or ""].fixed]
    if not (arrows := [c for c in arrows if c.synapse and changes_weight(c.synapse, training=True, has_target=True)]):
        raise no_weight(line)
    for c in (c for c in arrows if graph.layers[c.target].per_step):
        if other := next((x for x in graph.connections if x.weight == c.weight and x.key != c.key), None):
            reason = f"`{c.weight}` changes at each step, which `{other.key}`, tied to it, would not follow"
            raise misfit(line, reason, "give that arrow a weight of its own")
    return arrows


def _step(layout: WeightLayout, mode: Mode, _: OptimizerStep, keys: frozenset[str], is_taught: bool) -> Program:
    """For one example, or one piece of it. With no teacher its loss serves only to show a divergence at once."""
    graph = layout.directed
    ragged = mode.ragged and not graph.has_one_length
    forward = forward_pass(layout, replace(mode, ragged=ragged, frozen_statistics=True, online=keys))
    updates: dict[str, Tensor] = {}
    sizes = []
    for arrow in (arrow for key, arrow in forward.synapses.items() if key in keys):
        updates |= arrow.carried_over()
        weight = graph.weights[arrow.connection.weight or ""]
        name = variable_name(weight.key, *weight.parts)
        updates[name] = projected(layout, weight, name, updates[name])
        sizes.append(forward.build.sum_to(updates[name].map("abs"), SCALAR))
    loss = total_loss(forward) if is_taught else forward.build.total(sizes)
    program = verified_program(forward, {LOSS: Output(loss, ())}, updates)
    return in_pieces(program) if is_stepwise(graph) else program
