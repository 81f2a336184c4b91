"""Each learning rule turns a `train` line into lessons, which `fit` then gives in order."""

from collections.abc import Callable, Sequence

from nndsl.graph.ir import Stage
from nndsl.lower.storage import Storage
from nndsl.runtime.rules import count, hebb, kmeans, ridge, stepwise
from nndsl.runtime.rules.lesson import Lesson

LESSONS: dict[str, Callable[[Storage, Stage, int], Sequence[Lesson]]] = {
    "backprop": stepwise.backprop_lessons,
    "perceptron": stepwise.perceptron_lessons,
    "cd": stepwise.cd_lessons,
    "kohonen": stepwise.kohonen_lessons,
    "layerwise": stepwise.layerwise_lessons,
    "adversarial": stepwise.adversarial_lessons,
    "ridge": ridge.lessons,
    "kmeans": kmeans.lessons,
    "hebb": hebb.lessons,
    "count": count.lessons,
}
"""Each takes the network, the stage and the model's seed, and refuses a network that the rule does not fit."""
