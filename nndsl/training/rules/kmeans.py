"""`kmeans`: the centres of a `distance` arrow, by Lloyd's algorithm from a k-means++ start."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nndsl.errors import ZooError, counted
from nndsl.graph.ir import Connection, TrainLine
from nndsl.lower.initializers import initial_entries, single_threaded_blas
from nndsl.lower.randomness import generator
from nndsl.lower.variables import WeightLayout
from nndsl.memory import check_memory
from nndsl.tensor.program import Array
from nndsl.training.rules import readout
from nndsl.training.rules.common import centre_arrows
from nndsl.training.trainer import VALUES_PER_BLOCK, Trainer, TrainingContext, numeric_option

CANDIDATES_PER_CENTRE = 3  # these two size the sample for k-means++, as in scikit-learn's mini-batch k-means
FEWEST_CANDIDATES = 2000


@dataclass(frozen=True)
class KMeansTrainer(Trainer):
    arrow: Connection
    epochs: int

    def run(self, context: TrainingContext) -> Iterator[float]:
        """Goes on from the current centres, unless they are still as they started."""
        from scipy.sparse import csr_array

        if not context.should_continue():
            return
        weights = context.engine.weights
        key = self.arrow.weight or ""
        seed = context.engine.seed
        points = self._points(context)
        centres = weights[key]
        middle = points.mean(0, dtype=np.float64).astype(points.dtype)
        points -= middle
        graph = context.layout.graph
        weight = graph.weights[key]
        with single_threaded_blas():
            if saved := context.state.saved:
                centres = saved["centres"]
            elif np.array_equal(centres.ravel(), initial_entries(weight, graph.layers[weight.layer], None, seed)):
                centres = _kmeans_plus_plus(points, len(centres), generator(seed, key, "kmeans"))
            else:
                centres = centres - middle
        labels = saved.get("owners")
        while context.should_continue():
            before = labels
            labels, distances = _nearest(context, points, centres)
            if before is not None and np.array_equal(before, labels):
                return
            counts = np.bincount(labels, minlength=len(centres))
            ones = np.ones(len(points), points.dtype)
            members = csr_array((ones, (labels, np.arange(len(points)))), (len(centres), len(points)))
            centres = (members @ points / np.maximum(counts, 1)[:, None]).astype(points.dtype)
            farthest = np.argsort(-distances, kind="stable")
            centres[counts == 0] = points[np.resize(farthest, np.count_nonzero(counts == 0))]
            placed = centres + middle
            if weight.within:  # the squared distance is a sum over coordinates, so the clipped mean is the best centre
                placed = placed.clip(*weight.within)
                centres = placed - middle
            weights[key] = placed
            saved.update(centres=centres, owners=labels)
            yield float(distances.mean(dtype=np.float64))

    def _points(self, context: TrainingContext) -> Array:
        source, target = (context.layout.graph.layers[name] for name in (self.arrow.source, self.arrow.target))
        shard = context.data.first
        rows = len(shard) * (shard.batch.extents.steps if source.per_step else 1)
        needed = (
            2 * rows * math.prod(source.sizes_of(self.arrow.value)) * context.engine.backend.dtype.itemsize
        )  # as blocks, and joined
        check_memory(needed, f"clustering the values of `{source.name}`")
        blocks = context.rows(readout.source_values, self.arrow.key, source, settled=[source.name])
        points = np.concatenate([values for (values,) in blocks])
        if len(points) < (count := math.prod(target.sizes)):
            message = f"`{target.name}` has {count:,} centres, but there are only {counted(len(points), 'example')}"
            raise ZooError(message, hint="use fewer units, or more data")
        return points


def trainers(layout: WeightLayout, line: TrainLine, seed: int) -> list[KMeansTrainer]:
    return [KMeansTrainer(c, int(numeric_option(line, "epochs", 20))) for c in centre_arrows(layout.directed, line)]


def _nearest(context: TrainingContext, points: Array, centres: Array) -> tuple[Array, Array]:
    """Each point's centre, and its squared distance. By |x - c|² = |x|² - 2 x·c + |c|², that is one GEMM."""
    half_lengths = np.einsum("ij,ij->i", centres, centres) / 2

    def nearest(rows: slice) -> tuple[Array, Array]:
        scores = points[rows] @ centres.T
        scores -= half_lengths
        labels = scores.argmax(1)
        return labels, np.einsum("ij,ij->i", points[rows], points[rows]) - 2 * scores[np.arange(len(labels)), labels]

    size = max(1, VALUES_PER_BLOCK // len(centres))
    blocks = (slice(first, first + size) for first in range(0, len(points), size))
    labels, distances = zip(*context.parallel_map(nearest, blocks), strict=True)
    return np.concatenate(labels), np.maximum(np.concatenate(distances), 0)


def _kmeans_plus_plus(points: Array, count: int, random: np.random.Generator) -> Array:
    """Greedy k-means++, on a sample: of a few points drawn by their squared distance, it takes the most useful."""
    points = points[random.permutation(len(points))[: max(FEWEST_CANDIDATES, CANDIDATES_PER_CENTRE * count)]]
    lengths = np.einsum("ij,ij->i", points, points)
    chosen = []
    distances = np.full(len(points), np.inf)
    tries = np.zeros(1, int)
    for _ in range(count):
        after = np.minimum(distances, np.maximum(lengths[tries, None] - 2 * points[tries] @ points.T + lengths, 0))
        best = after.sum(1).argmin()
        chosen.append(tries[best])
        distances = after[best]
        draws = random.random(2 + int(math.log(count))) * distances.sum()
        tries = np.minimum(np.searchsorted(np.cumsum(distances), draws), len(points) - 1)
    return points[chosen]
