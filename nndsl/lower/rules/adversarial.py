"""`adversarial`: a critic learns to tell real examples from made ones, and their maker learns to pass for real."""

from dataclasses import replace

from nndsl.graph.ir import Graph, Stage
from nndsl.lower.forward import Forward, Mode
from nndsl.lower.losses import averaged_over_steps, logits, penalties
from nndsl.lower.optimizers import Descent
from nndsl.lower.programs import LOSS, finished, forward_pass, needed_for
from nndsl.lower.rules.dead_ends import check_reached, has_thresholds
from nndsl.lower.rules.descent import Parts, arrives_at, descended, misfit, trainable, variables_of
from nndsl.lower.storage import Storage
from nndsl.tensor.gradient import gradients
from nndsl.tensor.program import Output, Program, Tensor

Verdicts = tuple[str, str]
"""The layers that give the critic's verdict on real examples, and on made ones."""


def verdicts_of(graph: Graph, stage: Stage) -> Verdicts:
    real, fake = (_verdict(graph, stage, str(stage.options[side])) for side in ("real", "fake"))
    critic, maker = _players(graph, (real, fake), None)
    judges_made = arrives_at(graph, list(needed_for(graph, [fake], ())))
    if not any(judges_made(weight) for weight, _ in critic):
        reason = f"`{real}` and `{fake}` share no weight that learns, so there is no critic"
        raise misfit(stage, reason, "use one network twice: `on_real: Critic(tied=on_made)`")
    if not maker:
        reason = f"every weight that `{fake}` depends on is the critic's, so nothing learns to make examples"
        raise misfit(stage, reason, "`fake=` names the critic that the made examples feed, and `real=` the other")
    if not any(_players(graph, (real, fake), stage.on)):
        raise misfit(stage, "no weight of the critic or of the maker arrives at the layers of `on`")
    return real, fake


def check(storage: Storage, stage: Stage, verdicts: Verdicts) -> None:
    if has_thresholds(storage.directed):
        forward = forward_pass(storage, Mode(training=True, trained=stage.on))
        for parts, loss in zip(_players(forward.graph, verdicts, stage.on), _losses(forward, verdicts), strict=True):
            check_reached(forward, stage, loss + penalties(forward, forward.graph.layers.values()), parts)


def step(storage: Storage, mode: Mode, descent: Descent, verdicts: Verdicts, on: frozenset[str] | None) -> Program:
    """Both players move at once. The maker's loss is the one that does not saturate; the critic's is reported."""
    forward = forward_pass(storage, replace(mode, trained=on))
    losses = _losses(forward, verdicts)
    updates = dict(forward.updates)
    for parts, loss in zip(_players(forward.graph, verdicts, on), losses, strict=True):
        if parts:
            slopes = gradients(loss + penalties(forward, forward.graph.layers.values()), variables_of(forward, parts))
            updates |= descended(forward, descent, parts, slopes)
    return finished(forward, {LOSS: Output(losses[0], ())}, updates)


def _losses(forward: Forward, verdicts: Verdicts) -> tuple[Tensor, Tensor]:
    """The critic's and the maker's."""
    real, fake = (forward.graph.layers[name] for name in verdicts)
    believed, doubted, unmasked = (
        averaged_over_steps(forward, layer, (logits(forward, layer) * sign).map("softplus"))
        for layer, sign in ((real, -1.0), (fake, 1.0), (fake, -1.0))
    )
    return believed + doubted, unmasked


def _verdict(graph: Graph, stage: Stage, name: str) -> str:
    if (layer := graph.layer_for(name)) is None:
        raise misfit(stage, f"the critic `{name}` has several outputs", f"name one, as in `{name}.y`")
    if layer.cell.final_function == "softmax":
        raise misfit(stage, f"`{layer.name}` is a softmax", "a critic ends in `output[1](sigmoid)` or `output[1]`")
    return layer.name


def _players(graph: Graph, verdicts: Verdicts, on: frozenset[str] | None) -> tuple[Parts, Parts]:
    """The critic's weights are all that the verdict on real examples depends on."""
    judges, made = (arrives_at(graph, list(needed_for(graph, [name], ()))) for name in verdicts)
    parts = trainable(graph, on)
    return [p for p in parts if judges(p[0])], [p for p in parts if made(p[0]) and not judges(p[0])]
