"""`adversarial`: a GAN. The critic learns to tell real examples from made ones, and the generator to fool it."""

from dataclasses import replace

from nndsl.graph.ir import Graph, Optimizer, TrainLine
from nndsl.graph.options import ADAM
from nndsl.lower.forward import Forward, Mode
from nndsl.lower.losses import averaged_over_steps, logits, penalties
from nndsl.lower.programs import LOSS, forward_pass, needed_for, verified_program
from nndsl.lower.variables import WeightLayout
from nndsl.tensor.gradient import gradients
from nndsl.tensor.program import Output, Program, Tensor
from nndsl.training.minibatch import MinibatchTrainer, minibatch_trainer
from nndsl.training.optimizers import OptimizerStep
from nndsl.training.rules.common import WeightParts, arrives_at, misfit, trainable, variables_of, weight_updates
from nndsl.training.rules.gradient_flow import check_reached, has_thresholds

Critics = tuple[str, str]
"""The layers that give the critic's score for real examples, and for made ones."""


def trainers(layout: WeightLayout, line: TrainLine, seed: int) -> list[MinibatchTrainer]:
    critics = _critics(layout.directed, line)
    if has_thresholds(layout.directed):
        forward = forward_pass(layout, Mode(training=True, trained=line.on))
        for parts, loss in zip(_players(forward.graph, critics, line.on), _losses(forward, critics), strict=True):
            check_reached(forward, line, loss + penalties(forward, forward.graph.layers.values()), parts)
    usual = Optimizer("adam", {**ADAM.settings, "beta1": 0.5})  # as in DCGAN: less momentum oscillates less
    return [minibatch_trainer(line, _step, [critics, line.on], list(layout.graph.layers), usual)]


def _critics(graph: Graph, line: TrainLine) -> Critics:
    real, fake = (_critic(graph, line, str(line.options[side])) for side in ("real", "fake"))
    critic, generator = _players(graph, (real, fake), None)
    judges_made = arrives_at(graph, list(needed_for(graph, [fake], ())))
    if not any(judges_made(weight) for weight, _ in critic):
        reason = f"`{real}` and `{fake}` share no weight that learns, so there is no critic"
        raise misfit(line, reason, "use one network twice: `on_real: Critic(tied=on_made)`")
    if not generator:
        reason = f"every weight that `{fake}` depends on is the critic's, so nothing learns to make examples"
        raise misfit(line, reason, "`fake=` names the critic that the made examples feed, and `real=` the other")
    if not any(_players(graph, (real, fake), line.on)):
        raise misfit(line, "no weight of the critic or of the maker arrives at the layers of `on`")
    return real, fake


def _step(
    layout: WeightLayout, mode: Mode, optimizer: OptimizerStep, critics: Critics, on: frozenset[str] | None
) -> Program:
    """A simultaneous update of both players. The critic's loss is the one reported."""
    forward = forward_pass(layout, replace(mode, trained=on))
    losses = _losses(forward, critics)
    updates = dict(forward.updates)
    for parts, loss in zip(_players(forward.graph, critics, on), losses, strict=True):
        if parts:
            grads = gradients(loss + penalties(forward, forward.graph.layers.values()), variables_of(forward, parts))
            updates |= weight_updates(forward, optimizer, parts, grads)
    return verified_program(forward, {LOSS: Output(losses[0], ())}, updates)


def _losses(forward: Forward, critics: Critics) -> tuple[Tensor, Tensor]:
    """The critic's cross-entropy, and the generator's non-saturating loss (Goodfellow et al., 2014)."""
    real, fake = (forward.graph.layers[name] for name in critics)
    real_loss, fake_loss, generator_loss = (
        averaged_over_steps(forward, layer, (logits(forward, layer) * sign).map("softplus"))
        for layer, sign in ((real, -1.0), (fake, 1.0), (fake, -1.0))
    )
    return real_loss + fake_loss, generator_loss


def _critic(graph: Graph, line: TrainLine, name: str) -> str:
    if (layer := graph.layer_for(name)) is None:
        raise misfit(line, f"the critic `{name}` has several outputs", f"name one, as in `{name}.y`")
    if layer.cell.final_function == "softmax":
        raise misfit(line, f"`{layer.name}` is a softmax", "a critic ends in `output[1](sigmoid)` or `output[1]`")
    return layer.name


def _players(graph: Graph, critics: Critics, on: frozenset[str] | None) -> tuple[WeightParts, WeightParts]:
    """The weights of the critic, which are all that the score of real examples depends on, and of the generator."""
    judges, made = (arrives_at(graph, list(needed_for(graph, [name], ()))) for name in critics)
    parts = trainable(graph, on)
    return [p for p in parts if judges(p[0])], [p for p in parts if made(p[0]) and not judges(p[0])]
