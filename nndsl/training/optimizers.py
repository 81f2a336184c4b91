"""Adam(W) and SGD as tensor updates, so that they fuse with the gradients; and learning-rate schedules."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from nndsl.graph.ir import Schedule
from nndsl.tensor.leaves import Input, Variable
from nndsl.tensor.program import SCALAR, Array, Tensor

STEP_SIZE = "#step_size"
RMS_CORRECTION = "#rms_correction"
DECOUPLED_DECAY = "#decoupled_decay"
DECAY = "#decay"
DIRECT_DECAY = "#direct_decay"


def rate_factors(schedule: Schedule, warmup: float, taken: Array, epochs: int, steps_per_epoch: int) -> Array:
    """The factor on the learning rate for steps with `taken` steps before them. The schedule follows the warm-up."""
    warming = round(min(warmup * steps_per_epoch, 2.0**53))
    since = np.maximum(taken - warming, 0) if warming else taken
    whole = max(1, epochs * steps_per_epoch - warming)
    match schedule.name:
        case "constant":
            shares = np.ones_like(taken)
        case "linear":
            shares = 1 - since / whole
        case "cosine":
            shares = (1 + np.cos(np.pi * (since / whole))) / 2
        case _:
            shares = schedule.factor ** (since // float(schedule.every * steps_per_epoch))
    return np.asarray(shares * np.minimum((taken + 1) / warming, 1) if warming else shares)


@dataclass(frozen=True)
class OptimizerStep:
    """`decay` shrinks connection weights. `clip` bounds the norm of all gradients together; 0 is no bound.

    If it is `tuned`, the strengths are inputs, so that a search tries many with one program. `DECAY` multiplies
    `decay`. Arrows straight from an input to an output take the L2 penalty `DIRECT_DECAY` instead, under Adam too:
    its minimum is that of ridge or logistic regression, which a decoupled decay misses widely on a wide table.
    """

    optimizer: str
    settings: frozenset[tuple[str, float]]
    decay: float = 0.0
    clip: float = 0.0
    tuned: bool = False

    @property
    def slots(self) -> tuple[str, ...]:
        """The names of its state for each weight."""
        if self.optimizer == "adam":
            return "mean", "square"
        return ("velocity",) if dict(self.settings)["momentum"] else ()

    def scalars(self, steps: Array, rate_factors: Array) -> dict[str, Array]:
        """The scalar inputs of the steps with these numbers, from 1. Adam's bias corrections are folded into them."""
        settings = dict(self.settings)
        rates = settings["rate"] * rate_factors
        if self.optimizer != "adam":
            return {STEP_SIZE: rates}
        return {
            STEP_SIZE: rates / (1 - settings["beta1"] ** steps),
            RMS_CORRECTION: (1 - settings["beta2"] ** steps) ** -0.5,
            DECOUPLED_DECAY: rates * self.decay,
        }

    def clipped(self, gradients: list[Tensor]) -> list[Tensor]:
        """Clipping by the global norm."""
        if not self.clip:
            return gradients
        build = gradients[0].builder
        norm = build.total(build.sum_to(gradient * gradient, SCALAR) for gradient in gradients).map("sqrt")
        scale = self.clip / norm.map("maximum", self.clip)
        return [gradient * scale for gradient in gradients]

    def updates(
        self, name: str, weight: Tensor, gradient: Tensor, decays: bool, direct: bool = False
    ) -> Mapping[str, Tensor]:
        """The new values of one variable and of its slots. `direct` marks an arrow from an input to an output."""
        build = weight.builder
        settings = dict(self.settings)
        step_size = build.apply(Input(STEP_SIZE, SCALAR))
        decay = self.decay if decays else 0.0
        decayed = weight
        if self.tuned and direct:
            gradient = gradient + weight * build.apply(Input(DIRECT_DECAY, SCALAR))
            decay = 0.0
        elif self.tuned and decay:
            decayed = weight * build.apply(Input(DECAY, SCALAR))
        state = [build.apply(Variable(slot_name(name, slot), weight.type)) for slot in self.slots]
        if self.optimizer == "adam":
            mean = state[0] * settings["beta1"] + gradient * (1 - settings["beta1"])
            square = state[1] * settings["beta2"] + gradient * gradient * (1 - settings["beta2"])
            denominator = square.map("sqrt") * build.apply(Input(RMS_CORRECTION, SCALAR)) + settings["epsilon"]
            decoupled = decayed * build.apply(Input(DECOUPLED_DECAY, SCALAR)) if decay else 0.0
            state = [mean, square]
            weight = weight - (mean * step_size / denominator + decoupled)
        else:
            direction = gradient + decayed * decay if decay else gradient
            state = [velocity * settings["momentum"] + direction for velocity in state]
            weight = weight - (state[0] if state else direction) * step_size
        return {name: weight} | {slot_name(name, slot): value for slot, value in zip(self.slots, state, strict=True)}


def slot_name(variable: str, slot: str) -> str:
    return f"{variable}#{slot}"
