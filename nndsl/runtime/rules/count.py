"""`count`: how often each token leads to each class. The weights are the logarithms, which a softmax normalises."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nndsl.errors import ZooError
from nndsl.graph.ir import Connection, Layer, Stage
from nndsl.graph.terms import Apply, Read
from nndsl.graph.weights import NEVER_SEEN
from nndsl.lower.rules import readout
from nndsl.lower.rules.descent import misfit
from nndsl.lower.storage import Storage
from nndsl.runtime.rules.lesson import Course


@dataclass(frozen=True)
class Count:
    arrow: Connection
    output: Layer
    epochs: int = 1

    def run(self, course: Course) -> Iterator[float]:
        """Gives the cross-entropy of the data under the new counts."""
        weights, key, name = course.engine.weights, self.arrow.weight or "", self.output.name
        seen = np.zeros(weights[key].shape)
        for states, targets in course.rows(readout.regression, name, self.output, self.output.ahead):
            if (targets < 0).any():
                raise ZooError(f"`count` takes classes or their chances, but a target of `{name}` is below 0")
            # Whole numbers, and few enough at a time for float32: no order of adding them changes a bit.
            seen += targets.T @ states
        if not seen.any():
            raise ZooError(f"no token that reaches `{name}` has a target, so there is nothing to count")
        counts = np.exp(weights[key], dtype=np.float64) + seen
        logarithms = np.log(counts, out=np.full(counts.shape, NEVER_SEEN), where=counts > 0)
        totals = counts.sum(0)
        weights[key] = logarithms
        yield float(np.sum(seen * (np.log(np.where(totals > 0, totals, 1)) - logarithms)) / seen.sum())


def lessons(storage: Storage, stage: Stage, seed: int) -> list[Count]:
    graph, found = storage.directed, []
    for output in readout.readouts(graph, stage):
        final, (arrow, *others) = output.cell.final_term, graph.arriving(output.name)
        is_softmax = isinstance(final, Apply) and final.function == "softmax" and isinstance(final.arguments[0], Read)
        if not is_softmax or len(output.sizes) > 1:
            reason = f"it finds the chances of classes, and `{output.name}` is no flat softmax"
            raise misfit(stage, reason, "write `output(softmax, target=next(...))`")
        if others or graph.layers[arrow.source].cell.encoding != "tokens":
            reason = f"it counts what follows each token, so `{output.name}` must be fed by one `tokens` layer alone"
            raise misfit(stage, reason, "a network with hidden layers learns by `backprop`")
        if output.bias:
            raise misfit(stage, f"a bias on `{output.name}` would bend the counted chances", "leave `bias=` out")
        found.append(Count(arrow, output))
    return found
