"""What is timed: each network as a spec, with seeded data and the ratio that it should reach."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

import nndsl
from nndsl.graph.ir import Graph

RATE = 0.001
Call = Literal["model(x)", "stream.step", "fit"]


class Data(NamedTuple):
    x: NDArray
    y: NDArray
    lengths: NDArray | None


@dataclass(frozen=True)
class Workload:
    """`model(x)` is one call on a batch, and `fit` one shuffled epoch of `batches` steps of Adam."""

    name: str
    spec: str
    call: Call
    batch: int
    target: float | None = None
    steps: int = 1
    batches: int = 1
    ragged: bool = False
    form: str = ""  # in which a peer works out a cell with axes

    tolerance = 1e-4

    @property
    def libraries(self) -> tuple[str, ...]:
        return ("pytorch", "torch_compile", "jax", *(() if self.trains else ("onnxruntime", "openvino")))

    @property
    def trains(self) -> bool:
        return self.call == "fit"

    def parsed(self) -> nndsl.Network:
        return nndsl.parse(self.spec)

    def data(self) -> Data:
        random = np.random.default_rng(0)
        graph = self.parsed().spec.graph
        rows = self.batch * self.batches
        (source,) = graph.inputs
        (output,) = graph.outputs

        def drawn(layer, are_classes: bool) -> NDArray:
            leading = (rows, self.steps) if layer.per_step and self.call != "stream.step" else (rows,)
            if are_classes:
                return random.integers(layer.sizes[0], size=leading)
            return random.standard_normal((*leading, *layer.sizes), np.float32)

        x = drawn(source, source.cell.encoding == "tokens")
        y = drawn(output, output.cell.final_function == "softmax")
        return Data(x, y, random.integers(self.steps // 2 + 1, self.steps + 1, rows) if self.ragged else None)

    def valid(self) -> NDArray:
        """1 at each step within its row's length. The peers run every step, which is their fastest way, and mask."""
        return np.float32(np.arange(self.steps) < self.data().lengths[:, None])[..., None]

    def arguments(self) -> tuple[NDArray, ...]:
        """What a peer's inference takes: the data, and then a mask or an LSTM's state."""
        if self.call == "stream.step":
            return self.data().x, *np.zeros((2, self.batch, *self.parsed().spec.graph.layers["h"].sizes), np.float32)
        return (self.data().x, self.valid()) if self.ragged else (self.data().x,)

    def operations(self) -> float:
        """The multiplications and additions of its products, done in the plain way."""
        graph = self.parsed().spec.graph
        forward = sum(_multiplications(graph, c, self.steps) for c in graph.connections)
        unneeded = sum(
            _multiplications(graph, c, self.steps) for c in graph.connections if graph.layers[c.source].is_input
        )
        return 2 * self.batch * self.batches * (3 * forward - unneeded if self.trains else forward)

    def __str__(self) -> str:
        steps = f", {self.steps:,} {'ragged ' * self.ragged}steps" if self.steps > 1 else ""
        return f"{self.name}{steps}, batch {self.batch}, {self.call}"


def _multiplications(graph: Graph, c, steps: int) -> float:
    source = graph.layers[c.source]
    target = graph.layers[c.target]
    if source.cell.encoding == "tokens":
        return 0
    count = sum(weight.count for weight in graph.weights.values() if weight.owner == c.weight)
    if c.style.shared_across_positions:
        count *= math.prod((source if c.style.name == "deconv" else target).sizes[1:])
    if c.style.name == "attention":
        count += target.sizes[0] * steps * (1 if c.style.causal else 2)
    return count * (steps if target.per_step else 1)


OWN_CELL = """
cell mine {
  ports keep, fresh, show
  loop full
  memory = sigmoid(keep) * memory@1 + (1 - sigmoid(keep)) * tanh(fresh)
  out = memory * sigmoid(show)
}
"""
BLOCK = """
network Block(width, heads, causal) {
  x: input[width] -> n1: layernorm -[attention(heads, causal=causal)]-> mixed: hidden(linear)
    -> n2: layernorm -> wide: hidden[4 * width](relu) -> y: output[width]
  x -[identity]-> mixed -[identity]-> y
}
"""


def network(statements: str) -> str:
    return f"{OWN_CELL}{BLOCK}network Timed {{ {statements} }}"


def mlp(first: int, *hidden: int, last: int) -> str:
    middle = "".join(f" -> h{number}: hidden[{size}](relu)" for number, size in enumerate(hidden))
    return network(f"x: input[{first}]{middle} -> y: output[{last}](softmax)")


def recurrent(cell: str, first: int, size: int, last: int) -> str:
    return network(f"x: input[{first}] -> h: {cell}[{size}] -> y: output[{last}]")


LENET = network("""
  x: input[1, 28, 28] -[conv(5, padding=2)]-> c1: kernel[6](relu) -[maxpool(2)]-> p1: pool
    -[conv(5)]-> c2: kernel[16](relu) -[maxpool(2)]-> p2: pool -> f: hidden[120](relu) -> y: output[10](softmax)
""")
VGG = network(
    "x: input[3, 32, 32]"
    + "".join(
        f" -[conv(3, padding=1)]-> a{size}: kernel[{size}](relu) -[conv(3, padding=1)]-> b{size}: kernel[{size}](relu)"
        f" -[maxpool(2)]-> p{size}: pool"
        for size in (32, 64, 128)
    )
    + " -> f: hidden[256](relu) -> y: output[10](softmax)"
)
TRANSFORMER = network(
    "x: tokens[65] -> e: hidden[64](linear) -> body: 2 * Block(64, 4, true) -> y: output[65](softmax)"
)


def _rows(
    name: str, spec: str, targets: dict[int, float], training: float, batches: int, steps: int = 1
) -> list[Workload]:
    """Inference at each batch size, and training at the last."""
    rows = [Workload(name, spec, "model(x)", batch, target, steps) for batch, target in targets.items()]
    return [*rows, Workload(name, spec, "fit", rows[-1].batch, training, steps, batches)]


TABLE = [
    *_rows("MLP 16-64-64-4", mlp(16, 64, 64, last=4), {1: 3.5, 64: 2}, 4, 200),
    *_rows("MLP 784-256-128-10", mlp(784, 256, 128, last=10), {1: 1.5, 128: 1.1}, 1.7, 100),
    *_rows("MLP 3 x 1024", mlp(1024, 1024, 1024, 1024, last=10), {512: 0.95}, 1.2, 8),
    *_rows("LeNet", LENET, {1: 2.5, 64: 1.8}, 4, 50),
    *_rows("VGG on 3x32x32", VGG, {32: 1.3}, 2, 4),
    *(
        row
        for cell in ("lstm", "gru")
        for row in _rows(f"{cell.upper()} 8-32-1", recurrent(cell, 8, 32, 1), {1: 3}, 5, 20, 1000)
    ),
    *(
        row
        for cell in ("lstm", "gru")
        for row in _rows(f"{cell.upper()} 32-64-8", recurrent(cell, 32, 64, 8), {32: 2}, 4, 20, 100)
    ),
    *_rows("LSTM 128-256-8", recurrent("lstm", 128, 256, 8), {64: 1.1}, 1.5, 4, 100),
    *_rows("own cell 32-64-8", recurrent("mine", 32, 64, 8), {1: 4, 32: 4}, 4, 20, 100),
    Workload("LSTM 16-32-4", recurrent("lstm", 16, 32, 4), "stream.step", 1, 3),
    *_rows("Transformer 2 x 64", TRANSFORMER, {16: 1.5}, 2, 8, 128),
]
