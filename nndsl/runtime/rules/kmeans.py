"""`kmeans`: the centres of a `distance` arrow, by Lloyd's algorithm from a k-means++ start."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nndsl.errors import ZooError, counted
from nndsl.graph.ir import Connection, Stage
from nndsl.lower.randomness import generator
from nndsl.lower.rules import kohonen, readout
from nndsl.lower.starts import one_thread, starting_entries
from nndsl.lower.storage import Storage
from nndsl.memory import check_memory
from nndsl.runtime.rules.lesson import VALUES_PER_BLOCK, Course, number
from nndsl.tensor.program import Array

CANDIDATES_PER_CENTRE, FEWEST_CANDIDATES = 3, 2000


@dataclass(frozen=True)
class KMeans:
    arrow: Connection
    epochs: int

    def run(self, course: Course) -> Iterator[float]:
        """Goes on from the current centres, unless they are still as they started."""
        from scipy.sparse import csr_array

        if not course.goes_on():
            return
        weights, key, seed = course.engine.weights, self.arrow.weight or "", course.engine.seed
        points, centres = self._points(course), weights[key]
        middle = points.mean(0, dtype=np.float64).astype(points.dtype)
        points -= middle
        with one_thread():
            if kept := course.place.kept:
                centres = kept["centres"]
            elif np.array_equal(centres.ravel(), starting_entries(course.storage.graph.weights[key], None, seed)):
                centres = _spread_out(points, len(centres), generator(seed, key, "kmeans"))
            else:
                centres = centres - middle
        owners = kept.get("owners")
        while course.goes_on():
            before, (owners, distances) = owners, _nearest(course, points, centres)
            if before is not None and np.array_equal(before, owners):
                return
            counts = np.bincount(owners, minlength=len(centres))
            members = csr_array(
                (np.ones(len(points), points.dtype), (owners, np.arange(len(points)))), (len(centres), len(points))
            )
            centres = (members @ points / np.maximum(counts, 1)[:, None]).astype(points.dtype)
            farthest = np.argsort(-distances, kind="stable")
            centres[counts == 0] = points[np.resize(farthest, np.count_nonzero(counts == 0))]
            weights[key] = centres + middle
            kept.update(centres=centres, owners=owners)
            yield float(distances.mean(dtype=np.float64))

    def _points(self, course: Course) -> Array:
        source, target = (course.storage.graph.layers[name] for name in (self.arrow.source, self.arrow.target))
        steps, rows = course.data.first.batch.extents.steps, len(course.data.first)
        needed = (
            2
            * rows
            * (steps if source.per_step else 1)
            * math.prod(source.sizes)
            * course.engine.backend.dtype.itemsize
        )
        check_memory(needed, f"clustering the values of `{source.name}`")
        blocks = course.rows(readout.source_values, self.arrow.key, source, settled=[source.name])
        points = np.concatenate([values for (values,) in blocks])
        if len(points) < (count := math.prod(target.sizes)):
            message = f"`{target.name}` has {count:,} centres, but there are only {counted(len(points), 'example')}"
            raise ZooError(message, hint="use fewer units, or more data")
        return points


def lessons(storage: Storage, stage: Stage, seed: int) -> list[KMeans]:
    return [KMeans(c, int(number(stage, "epochs", 20))) for c in kohonen.centre_arrows(storage.directed, stage)]


def _nearest(course: Course, points: Array, centres: Array) -> tuple[Array, Array]:
    """Each point's centre, and its squared distance from that."""
    half_lengths = np.einsum("ij,ij->i", centres, centres) / 2

    def nearest(rows: slice) -> tuple[Array, Array]:
        scores = points[rows] @ centres.T
        scores -= half_lengths
        owners = scores.argmax(1)
        return owners, np.einsum("ij,ij->i", points[rows], points[rows]) - 2 * scores[np.arange(len(owners)), owners]

    size = max(1, VALUES_PER_BLOCK // len(centres))
    blocks = (slice(first, first + size) for first in range(0, len(points), size))
    owners, distances = zip(*course.side_by_side(nearest, blocks), strict=True)
    return np.concatenate(owners), np.maximum(np.concatenate(distances), 0)


def _spread_out(points: Array, count: int, random: np.random.Generator) -> Array:
    """Greedy k-means++, on a sample: of a few points drawn by their squared distance, it takes the most useful."""
    points = points[random.permutation(len(points))[: max(FEWEST_CANDIDATES, CANDIDATES_PER_CENTRE * count)]]
    lengths, chosen, distances = np.einsum("ij,ij->i", points, points), [], np.full(len(points), np.inf)
    tries = np.zeros(1, int)
    for _ in range(count):
        after = np.minimum(distances, np.maximum(lengths[tries, None] - 2 * points[tries] @ points.T + lengths, 0))
        best = after.sum(1).argmin()
        chosen.append(tries[best])
        distances = after[best]
        draws = random.random(2 + int(math.log(count))) * distances.sum()
        tries = np.minimum(np.searchsorted(np.cumsum(distances), draws), len(points) - 1)
    return points[chosen]
