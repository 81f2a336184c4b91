"""`augment=`: random flips, shifts and crops of the training images.

All three are separable: together they say, for each row and each column of the result, where in the original it lies.
So one resampling along each axis does them all. It runs in NumPy on a batch's arrays, and so serves every target.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nndsl.errors import ZooError
from nndsl.graph.ir import Augmentation, Graph, Layer, settled_layers
from nndsl.graph.styles import Windowed
from nndsl.lower.forward import target_name, weighting_name
from nndsl.runtime.inputs.batch import Batch
from nndsl.runtime.inputs.preparation import Scaling
from nndsl.tensor.program import Array
from nndsl.training.loader import Shard

SMALLEST_FLAT_SIDE = 8  # shorter flat rows are taken for the columns of a table
SHAPE_HINT = "give it a shape such as `[3, 32, 32]`: channels, height and width"
Size = tuple[int, int]  # height and width


class _Image(NamedTuple):
    size: Size
    holds_classes: bool = False  # which cannot be interpolated


@dataclass(frozen=True)
class Augmenter:
    """Moves all the `images` of an example alike, by their names in a batch. Shifts are in pixels of the first."""

    settings: Augmentation
    images: Mapping[str, _Image]

    @classmethod
    def of(cls, settings: Augmentation, shard: Shard) -> "Augmenter":
        """Finds the inputs and the targets that are images, and refuses a network in which that is not clear."""
        graph = shard.layout.graph
        if settled_layers(graph):
            raise ZooError("`augment` does not go with layers that must settle, as they do so once for all epochs")
        sizes = _input_sizes(graph)
        first = next(iter(sizes))
        if settings.shift >= min(sizes[first]):
            message = f"`shift({settings.shift})` could move all of `{first}` out of sight"
            raise ZooError(message, hint="it has {} by {} pixels".format(*sizes[first]))
        images = {name: _Image(size) for name, size in sizes.items()}
        for output in graph.outputs:
            is_labelled = output.name in shard.batch.labelled
            is_given = target_name(output.name) in shard.batch.arrays
            if is_given and (size := _target_size(output, is_labelled, graph.layers[first], sizes[first])):
                images[target_name(output.name)] = _Image(size, is_labelled)
                if len(output.sizes) > 1 and weighting_name(output.name) in shard.batch.arrays:
                    images[weighting_name(output.name)] = _Image(size, holds_classes=True)
        return cls(settings, images)

    def check_scaling(self, graph: Graph, scaling: Mapping[str, Scaling]) -> None:
        """Images are moved after they are scaled, so all the pixels of a channel must be scaled alike."""
        for name, found in scaling.items():
            is_moved = not self.images.keys().isdisjoint([name, target_name(name)])
            if is_moved and len(graph.layers[name].sizes) < 3 and (np.ptp(found.centre) or np.ptp(found.spread)):
                message = f"`{name}` is scaled column by column, as a table is, so `augment` cannot move its pixels"
                raise ZooError(message, hint=SHAPE_HINT)

    def draw(self, random: np.random.Generator, count: int) -> Array:
        """The moves of so many examples, as (count, 2, 2): for each axis, the window's signed length and its centre.

        A length is a share of the side, and negative for a flip. A centre is in pixels from the image's own.
        """
        settings = self.settings
        sides = np.array(next(iter(self.images.values())).size)
        share = random.uniform(settings.crop, 1, (count, 1))
        slack = (1 - share) * sides / 2
        centres = random.uniform(-1, 1, (count, 2)) * slack
        centres += random.integers(-settings.shift, settings.shift, (count, 2), endpoint=True)
        is_flipped = (random.random((count, 2)) < 0.5) & [settings.vertical, settings.horizontal]
        return np.stack([np.where(is_flipped, -share, share), centres], -1).astype(np.float32)

    def applied(self, batch: Batch, moves: Array) -> Batch:
        """`moves` has one of `draw` for each row."""
        sides = next(iter(self.images.values())).size
        moved = {}
        for name, image in self.images.items():
            array = batch.arrays[name]
            planes = array.reshape(len(array), -1, *image.size)
            for axis, side in enumerate(image.size):
                length, centre = moves[:, axis].T[..., None]
                middle = (side - 1) / 2
                places = (np.arange(side, dtype=np.float32) - middle) * length + centre * (side / sides[axis]) + middle
                planes = _resampled(planes, np.rint(places) if image.holds_classes else places)
            moved[name] = planes.reshape(array.shape)
        return replace(batch, arrays=batch.arrays | moved)


def _resampled(planes: Array, places: Array) -> Array:
    """Each example's rows at these places, by linear interpolation. The edge is repeated beyond the image.

    Gathering whole rows is far quicker than gathering pixels, so the result is transposed, for a second call.
    """
    count, channels, height, width = planes.shape
    rows = planes.reshape(-1, width)
    starts = np.arange(0, len(rows), height).reshape(count, channels, 1)
    places = places.clip(0, height - 1)[:, None]
    before = np.floor(places)
    indices = starts + before.astype(np.intp)
    found = rows.take(indices, 0)
    if (fractions := places - before).any():
        change = rows.take(indices + (fractions > 0), 0)
        change -= found
        change *= fractions[..., None]
        found += change
    return np.ascontiguousarray(found.swapaxes(2, 3))


def _input_sizes(graph: Graph) -> dict[str, Size]:
    """Of the inputs that are images. Two axes that a convolution reads are channels and a length, and so no image."""
    signals = {c.source for c in graph.connections if isinstance(c.style, Windowed)}
    inputs = [layer for layer in graph.inputs if layer.cell.encoding == "numbers"]
    shaped = [x for x in inputs if len(x.sizes) == 3 or (len(x.sizes) == 2 and x.name not in signals)]
    if shaped:
        return {layer.name: (layer.sizes[-2], layer.sizes[-1]) for layer in shaped}
    if len(inputs) == 1 and not inputs[0].per_step:
        side = math.isqrt(inputs[0].sizes[0])
        if inputs[0].sizes == (side * side,) and side >= SMALLEST_FLAT_SIDE:
            return {inputs[0].name: (side, side)}
    raise ZooError(f"`augment` is for images, and no input of `{graph.name}` is one", hint=SHAPE_HINT)


def _target_size(output: Layer, is_labelled: bool, image: Layer, size: Size) -> Size | None:
    """None for a class or a quantity, which is the same wherever the image lies."""
    sizes = output.sizes
    if len(sizes) == 3 and sizes[1:] != (1, 1):
        return sizes[1], sizes[2]
    values = sizes[1:] if is_labelled else sizes
    is_one_class = len(sizes) == 1 and output.cell.final_function == "softmax"
    if math.prod(values) in (math.prod(size), math.prod(image.sizes)) and not is_one_class:
        return size
    if math.prod(sizes[1:]) > 1:
        message = f"`augment` cannot tell how the targets for `{output.name}` move with `{image.name}`"
        raise ZooError(message, output.span, f"if they are images, {SHAPE_HINT}; if not, make it flat")
    return None
