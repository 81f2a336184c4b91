"""The learning rules as the language knows them: their options, and the traits that other stages ask about.

Checking and drawing import no NumPy, so a rule is declared here, apart from its implementation in
`training/rules/<name>.py`. No other code compares a rule's name.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

DEFAULT_RULE = "backprop"  # for a spec with no `train` line
PLASTIC_RULE = "online"  # for such a spec that has a synapse
LOG_OF_ZERO = -1e4  # a finite stand-in, whose exponential is exactly 0 even in float64
MOST_SWEEPS = 1_000_000
MOST_STEPS = 2**24  # of time: float32 counts exactly up to here
OPTIMIZERS = {
    "adam": {"rate": 0.001, "beta1": 0.9, "beta2": 0.999, "epsilon": 1e-8},
    "sgd": {"rate": 0.01, "momentum": 0.0},
}
"""Each optimizer's settings, with their defaults. `training/optimizers.py` has the update equations."""


@dataclass(frozen=True)
class RuleTraits:
    """What the other stages need to know of a rule. `graph/options.py` reads the values of its options."""

    loss: str  # what the loss of an epoch measures, for reports and charts
    options: tuple[str, ...] = ()  # those of its `train` line, besides `on`
    layer_options: tuple[str, ...] = ()  # required options that name layers; they come first
    # The weights that it can learn: any, those that backpropagation reaches, those into outputs or hidden layers, or
    # those on `distance`, symmetric or plastic arrows.
    trains: Literal["any", "reached", "outputs", "hidden", "centres", "symmetric", "plastic"] = "any"
    supervised: bool = False  # it needs a target for each output
    minibatch: bool = True  # it takes many small steps; if not, an epoch is one solve over all the data
    needs_all_data: bool = False  # it cannot learn from an iterable of batches
    descends_loss: bool = False  # it minimises the network's own loss, which can be weighted and checked on a holdout
    least_squares: bool = False  # it solves for a linear output
    empty_weight: float | None = None  # if it accumulates data into output or symmetric weights, their first value
    reconstructs: bool = False  # it learns to give its data back after one sweep of settling
    topographic: bool = False  # it keeps neighbouring units alike, so its layer is drawn as a map
    loss_note: str = ""  # follows the loss in reports
    in_order: bool = False  # it takes each step of time in turn, so it needs a series whole, and perhaps no data at all
    most_steps: int = MOST_SWEEPS  # of its option `steps`
    if_taught: RuleTraits | None = None  # its traits in a network where a synapse reads `post.target`

    @property
    def stops_early(self) -> bool:
        """Whether `patience` applies to it."""
        return self.supervised and self.minibatch


_SGD = ("optimizer", "epochs", "batch", "decay", "clip", "schedule", "warmup", "augment")
_ONLINE = RuleTraits(
    "RMS change of the weights", ("epochs", "steps"), trains="plastic", in_order=True, most_steps=MOST_STEPS
)
RULES = {
    "backprop": RuleTraits("loss", _SGD, trains="reached", supervised=True, descends_loss=True),
    "perceptron": RuleTraits("wrong answers per example", ("rate", "epochs"), trains="outputs", supervised=True),
    "ridge": RuleTraits(
        "squared error", ("alpha", "washout"), trains="outputs", supervised=True, minibatch=False, least_squares=True
    ),
    "hebb": RuleTraits(
        "share of unstable units", trains="symmetric", minibatch=False, needs_all_data=True, empty_weight=0.0
    ),
    "cd": RuleTraits(
        "squared error of a reconstruction",
        ("steps", "rate", "epochs", "batch", "persistent", "momentum", "decay", "schedule", "warmup", "augment"),
        trains="symmetric",
        reconstructs=True,
    ),
    "count": RuleTraits("cross-entropy", trains="outputs", supervised=True, minibatch=False, empty_weight=LOG_OF_ZERO),
    "kmeans": RuleTraits(
        "squared distance to the nearest centre", ("epochs",), trains="centres", minibatch=False, needs_all_data=True
    ),
    "kohonen": RuleTraits(
        "squared distance to the winner", ("rate", "radius", "epochs"), trains="centres", topographic=True
    ),
    "layerwise": RuleTraits("squared error of a reconstruction", _SGD, trains="hidden"),
    "adversarial": RuleTraits(
        "critic's loss", _SGD, ("real", "fake"), trains="reached", loss_note=" (1.386 if it can only guess)"
    ),
    "online": replace(_ONLINE, if_taught=replace(_ONLINE, loss="loss", supervised=True)),
}
