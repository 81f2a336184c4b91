"""`count`: a Markov chain's transition counts. The weights are their logarithms, which a softmax normalises."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nndsl.errors import ZooError
from nndsl.graph.expressions import Apply, Read
from nndsl.graph.ir import Connection, Layer, TrainLine
from nndsl.graph.rules import LOG_OF_ZERO
from nndsl.lower.variables import WeightLayout
from nndsl.training.rules import readout
from nndsl.training.rules.common import misfit
from nndsl.training.trainer import Trainer, TrainingContext


@dataclass(frozen=True)
class CountTrainer(Trainer):
    arrow: Connection
    output: Layer

    def run(self, context: TrainingContext) -> Iterator[float]:
        """Gives the cross-entropy of the data under the new counts."""
        weights = context.engine.weights
        key = self.arrow.weight or ""
        name = self.output.name
        seen = np.zeros(weights[key].shape)
        for states, targets in context.rows(readout.regression, name, self.output, self.output.ahead):
            if (targets < 0).any():
                raise ZooError(f"`count` takes classes or their chances, but a target of `{name}` is below 0")
            # Whole numbers, and few enough at a time for float32: no order of adding them changes a bit.
            seen += targets.T @ states
        if not seen.any():
            raise ZooError(f"no token that reaches `{name}` has a target, so there is nothing to count")
        counts = np.exp(weights[key], dtype=np.float64) + seen
        logarithms = np.log(counts, out=np.full(counts.shape, LOG_OF_ZERO), where=counts > 0)
        totals = counts.sum(0)
        weights[key] = logarithms
        yield float(np.sum(seen * (np.log(np.where(totals > 0, totals, 1)) - logarithms)) / seen.sum())


def trainers(layout: WeightLayout, line: TrainLine, seed: int) -> list[CountTrainer]:
    graph = layout.directed
    found = []
    for output in readout.readouts(graph, line):
        final = output.cell.final_term
        (arrow, *others) = graph.arriving(output.name)
        is_softmax = (
            isinstance(final, Apply)
            and output.cell.final_function == "softmax"
            and isinstance(final.arguments[0], Read)
        )
        if not is_softmax or len(output.sizes) > 1:
            reason = f"it finds the chances of classes, and `{output.name}` is no flat softmax"
            raise misfit(line, reason, "write `output(softmax, target=next(...))`")
        if others or graph.layers[arrow.source].cell.encoding != "tokens":
            reason = f"it counts what follows each token, so `{output.name}` must be fed by one `tokens` layer alone"
            raise misfit(line, reason, "a network with hidden layers learns by `backprop`")
        if graph.weights[arrow.weight or ""].within:
            reason = f"`{arrow.weight}` holds the logarithms of counts, which `within` would falsify"
            raise misfit(line, reason, "leave `within` out; `init=0` keeps every chance above 0")
        if output.bias:
            raise misfit(line, f"a bias on `{output.name}` would bend the counted chances", "leave `bias=` out")
        found.append(CountTrainer(arrow, output))
    return found
