"""`backprop(decay=auto)`: chooses the weight decay by cross-validation on the training rows.

Arrows straight from an input to an output are a linear model, and get a decay of their own. It is chosen first, with
the rest of the network decayed to nothing. The rest is then let in step by step, for as long as that helps. So a
network with such arrows falls back to a well-regularised linear model where the data holds no more than that.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from nndsl.errors import ZooError
from nndsl.graph.ir import TrainLine
from nndsl.lower.randomness import generator
from nndsl.runtime.engine import Engine
from nndsl.tensor.program import Array
from nndsl.training.evaluation import Evaluator
from nndsl.training.holdout import ShardSplit, folds
from nndsl.training.loader import Shard
from nndsl.training.minibatch import DECAYS, Diverged, MinibatchTrainer
from nndsl.training.rules.common import is_direct, trainable
from nndsl.training.trainer import EpochState, TrainingContext, TrainingState

DIRECT_GRID = (0.0, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0)
"""L2 penalties against the loss summed over the rows, like scikit-learn's `alpha` and 1 / `C`."""
GRID = (50.0, 3.0, 1.0, 0.3, 0.1, 0.03, 0.0)
"""Decoupled decays, as Adam takes them. Its steps are at most about 1, so they bound a weight by 1 / decay."""
SGD_FACTOR = 0.03
"""SGD adds its decay to the gradient, whose usual size this is; Adam adds it to a step of size 1."""
MOST_SHRINKAGE = 0.5
"""Of a weight in one step. Near 1 and above, decay would overshoot zero."""
CLEARLY_WORSE = 1.02  # a ratio of losses, above the noise between neighbouring decays
PATIENCE = 2
"""The search ends once so many decays in a row are `CLEARLY_WORSE` than the best."""
TOLERANCE = 0.5
"""A milder form of Breiman's one-standard-error rule: a weaker decay must be better by more than noise."""
FOLDS = 5
ENOUGH_VALIDATED = 2000
"""Once the folds have so many validation rows between them, more add little but time."""
MOST_UPDATES = 10**9
"""Of single weights, over the folds of one trial. A network that needs more gets fewer folds."""
FEWEST_ROWS = 10  # two for each fold
MOST_ROWS = 20_000  # a larger table is sampled
FEWEST_EPOCHS = 10
"""A shorter run hardly overfits, and its trials would shut out a hidden layer that has had no time to learn."""


def tuned_decays(context: TrainingContext, line: TrainLine, trainer: MinibatchTrainer) -> tuple[float, float]:
    """That of direct arrows, and that of the others. Both are 0 for batches, and for too few rows or epochs."""
    if not isinstance(context.data, Shard) or trainer.epochs < FEWEST_EPOCHS:
        return 0.0, 0.0
    sample = _sample(context.data, context.engine.seed)
    if not (parts := _folds(sample, trainer, context.engine.seed)):
        return 0.0, 0.0
    trials = _Trials(context, trainer, parts)
    graph = context.layout.directed
    kinds = {is_direct(graph, weight) for weight, _ in trainable(graph, line.on) if weight.kind == "connection"}
    directs = _stable(trainer, [alpha / len(sample) for alpha in DIRECT_GRID])
    others = _stable(trainer, [decay * (1 if trainer.optimizer.optimizer == "adam" else SGD_FACTOR) for decay in GRID])
    # Alone, a linear model is treated as any other network: the lowest loss on few rows asks for too weak a penalty.
    grid, tolerance = (directs, 0.0) if False in kinds else (directs[::-1], TOLERANCE)
    direct = _best(grid, lambda decay: trials.losses(decay, others[0]), tolerance) if True in kinds else 0.0
    other = _best(others, lambda decay: trials.losses(direct, decay), TOLERANCE) if False in kinds else 0.0
    # A decay stands for a prior on the weights, which counts for less against more rows.
    share = len(sample) / len(context.data)
    return direct * share, other * share


def _stable(trainer: MinibatchTrainer, decays: Sequence[float]) -> list[float]:
    """Caps each decay so that one step shrinks a weight by at most `MOST_SHRINKAGE`."""
    rate = dict(trainer.optimizer.settings)["rate"]
    return [min(decay, MOST_SHRINKAGE / rate) if rate else decay for decay in decays]


def _best(grid: Sequence[float], losses_of: Callable[[float], Array], tolerance: float) -> float:
    """The first decay within `tolerance` standard errors of the lowest mean loss over the folds.

    The search along the grid stops once the loss is clearly past its minimum.
    """
    means: list[float] = []
    for decay in grid:
        means.append(float(losses_of(decay).mean()))
        if len(means) > PATIENCE and min(means[-PATIENCE:]) > min(means) * CLEARLY_WORSE:
            break
    lowest = losses_of(grid[int(np.argmin(means))])
    error = lowest.std(ddof=1) / math.sqrt(len(lowest)) if len(lowest) > 1 and np.isfinite(lowest).all() else 0
    return next(decay for decay, mean in zip(grid, means, strict=False) if mean <= min(means) + tolerance * error)


def _sample(shard: Shard, seed: int) -> Shard:
    if len(shard) <= MOST_ROWS:
        return shard
    return replace(shard, chosen=np.sort(generator(seed, "tuning").choice(shard.rows, MOST_ROWS, replace=False)))


def _folds(shard: Shard, trainer: MinibatchTrainer, seed: int) -> list[ShardSplit]:
    has_steps = all(output.per_step for output in shard.layout.graph.outputs)
    if len(shard) * (shard.batch.extents.steps if has_steps else 1) < FEWEST_ROWS:
        return []
    weights = shard.layout.graph.weight_count
    updates = weights * trainer.epochs * math.ceil(len(shard) / trainer.batch)
    count = math.ceil(min(FOLDS, ENOUGH_VALIDATED * FOLDS / len(shard), MOST_UPDATES / updates))
    try:
        return folds(shard, 1 / FOLDS, count, seed)
    except ZooError:  # sequences too short to cut, or rows that are all copies of one
        return []


class _Trials:
    """Trains a second engine, so that the model's own weights and optimizer stay as they are.

    Each trial starts from the model's weights, so a decay that would erase what it has learned before scores badly.
    """

    def __init__(self, context: TrainingContext, trainer: MinibatchTrainer, parts: Sequence[ShardSplit]) -> None:
        self._context = context
        self._trainer = trainer
        self._parts = parts
        self._losses: dict[tuple[float, float], Array] = {}
        own = context.engine
        self._engine = engine = Engine(own.spec, own.backend, own.seed, own.weights, own.weights.layout)
        self._start = {name: engine.weights.store.read(name).copy() for name in engine.weights.layout.variables}

    def losses(self, direct: float, other: float) -> Array:
        """One for each fold; infinite if training diverges."""
        decays = direct, other
        if decays not in self._losses:
            self._context.report(0, "choosing the decay")
            try:
                losses = np.array([self._fold_loss(parts, decays) for parts in self._parts])
            except Diverged:
                losses = np.array([math.inf])
            self._losses[decays] = np.where(np.isnan(losses), math.inf, losses)
        return self._losses[decays]

    def _fold_loss(self, parts: ShardSplit, decays: tuple[float, float]) -> float:
        engine = self._engine
        for name, values in self._start.items():
            engine.weights.store.write(name, values)
        for slots in engine.optimizers.values():
            slots.clear()
        state = TrainingState(0, 0, saved={DECAYS: np.array(decays)})
        context = replace(
            self._context,
            engine=engine,
            data=parts.training,
            state=state,
            should_continue=lambda: state.epochs < self._trainer.epochs,
            report=lambda amount, words: None,
        )
        for _ in self._trainer.run(context):
            state.epochs += 1
            state.epoch_state = EpochState()
        evaluator = Evaluator(engine, parts.held, {}, parts.first_step)
        return evaluator.evaluate(self._trainer.held_out_loss, context.safe_point)[0]
