"""Random networks of awkward sizes, so that speed is judged on shapes that nobody has tuned for."""

import math
from dataclasses import replace

import numpy as np

from benchmarks.workloads import Workload, network

MOST_OPERATIONS = 6e9
OPERATIONS_PER_EPOCH = 4e9
MORE_ROWS_IF_TINY = 20
ACTIVATIONS = ("relu", "relu", "tanh", "sigmoid", "gelu")


class Draw:
    """Each family gives a name, the statements of a network, and its number of steps."""

    def __init__(self, seed: int) -> None:
        self.random = np.random.default_rng(seed)

    def size(self, least: int, most: int) -> int:
        return round(math.exp(self.random.uniform(math.log(least), math.log(most))))

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def head(self) -> str:
        return f" -> y: output[{self.size(2, 40)}]({self.pick('softmax', 'linear')})"

    def dense(self, norm: str = "") -> tuple[str, str, int]:
        sizes = [self.size(5, 1200) for _ in range(self.size(2, 4))]
        text = ""
        for number, size in enumerate(sizes[1:]):
            activation = self.pick(*ACTIVATIONS)
            plain = f"h{number}: hidden[{size}](linear, bias=false) -> n{number}: {norm}({activation})"
            text += f" -> {plain}" if norm else f" -> h{number}: hidden[{size}]({activation})"
        return f"MLP {'-'.join(map(str, sizes))} {norm}".strip(), f"x: input[{sizes[0]}]{text}{self.head()}", 1

    def normed(self) -> tuple[str, str, int]:
        return self.dense(self.pick("layernorm", "batchnorm"))

    def tiny(self) -> tuple[str, str, int]:
        first, size, last = (self.size(2, 14) for _ in range(3))
        text = f"x: input[{first}] -> h: hidden[{size}]({self.pick(*ACTIVATIONS)}) -> y: output[{last}](softmax)"
        return f"MLP {first}-{size}-{last}", text, 1

    def vocabulary(self) -> tuple[str, str, int]:
        words = self.size(500, 9000)
        size = self.size(24, 200)
        text = f"x: tokens[{words}] -> e: hidden[{size}](linear) -> h: gru[{size}] -> y: output[{words}](softmax)"
        return f"gru {size} on {words} tokens", text, self.size(7, 40)

    def sparse(self) -> tuple[str, str, int]:
        first = self.size(100, 2000)
        size = self.size(100, 2000)
        density = self.pick(0.01, 0.03, 0.1)
        text = f"x: input[{first}] -[random({density})]-> h: hidden[{size}](tanh){self.head()}"
        return f"sparse {first}-{size} at {density:.0%}", text, 1

    def convolution(self, rank: int = 2, groups: int = 1, style: str = "conv") -> tuple[str, str, int]:
        side = self.size(60, 900) if rank == 1 else self.size(9, 48) if style == "conv" else self.size(4, 12)
        channels = [
            groups * self.size(1, 48 // groups + 1),
            *(groups * self.size(4 // groups + 1, 96 // groups) for _ in range(2)),
        ]
        text = f"x: input[{channels[0]}, {', '.join([str(side)] * rank)}]"
        words = []
        for number, count in enumerate(channels[1:]):
            size = self.pick(1, 3, 3, 3, 4, 5)
            stride = self.pick(1, 1, 2)
            text += (
                f" -[{style}({size}, {stride}, {(size - 1) // 2}, groups={groups})]-> k{number}: kernel[{count}](relu)"
            )
            words.append(f"{count}k{size}s{stride}")
        if style == "conv":
            text += f" -[{self.pick('maxpool', 'avgpool')}(2)]-> p: pool"
        name = f"{rank}-D {style} {channels[0]}x{side} {' '.join(words)}{f' in {groups} groups' * (groups > 1)}"
        return name, text + self.head(), 1

    def line(self) -> tuple[str, str, int]:
        return self.convolution(rank=1)

    def grouped(self) -> tuple[str, str, int]:
        return self.convolution(groups=self.pick(2, 3, 4, 8, 24))

    def deconvolution(self) -> tuple[str, str, int]:
        return self.convolution(style="deconv")

    def separable(self) -> tuple[str, str, int]:
        side = self.size(12, 64)
        first = self.size(8, 64)
        second = self.size(16, 160)
        arrows = {"conv(3, 2, 1)": first, f"conv(3, 1, 1, groups={first})": first, "conv(1)": second}
        text = "".join(
            f" -[{arrow}]-> k{number}: kernel[{count}](linear, bias=false) -> n{number}: batchnorm(relu)"
            for number, (arrow, count) in enumerate(arrows.items())
        )
        text = f"x: input[3, {side}, {side}]{text} -[avgpool({side // 2})]-> p: pool{self.head()}"
        return f"separable conv 3x{side} {first} {second} batchnorm", text, 1

    def image(self) -> tuple[str, str, int]:
        side = self.size(12, 80)
        colours = self.pick(1, 3)
        count = self.size(6, 64)
        first, second = (f"conv({size}, 1, {size // 2})" for size in (self.pick(3, 5, 7), self.pick(3, 5)))
        shape = f"[{colours}, {side}, {side}]"
        text = f"x: input{shape} -[{first}]-> k: kernel[{count}](relu) -[{second}]-> y: output{shape}"
        return f"image to image {colours}x{side} {count}", text, 1

    def stacked(self, depth: int = 2) -> tuple[str, str, int]:
        cell = self.pick("lstm", "gru", "recurrent", "mine")
        sizes = [self.size(3, 130)]
        sizes += [self.size(9, 300) for _ in range(depth)]
        text = "".join(f" -> h{number}: {cell}[{size}]" for number, size in enumerate(sizes[1:]))
        return f"{cell} {'-'.join(map(str, sizes))}", f"x: input[{sizes[0]}]{text}{self.head()}", self.size(7, 120)

    def ragged(self) -> tuple[str, str, int]:
        return self.stacked(1)

    def bidirectional(self) -> tuple[str, str, int]:
        cell = self.pick("lstm", "gru")
        first = self.size(3, 130)
        size = self.size(9, 200)
        text = f"x: input[{first}] -> a: {cell}[{size}]{self.head()}; x -> b: {cell}[{size}](backward=true) -> y"
        return f"bidirectional {cell} {first}-{size}", text, self.size(7, 120)

    def attention(self) -> tuple[str, str, int]:
        heads = self.pick(1, 2, 3, 4, 6)
        causal = self.pick("true", "false")
        width = heads * self.size(6, 48)
        text = f"x: input[{self.size(5, 60)}] -> e: hidden[{width}](linear) -> b: Block({width}, {heads}, {causal})"
        return f"{'causal ' * (causal == 'true')}attention {width}/{heads}", text + self.head(), self.size(9, 200)


FAMILIES = ("dense", "normed", "sparse", "convolution", "line", "grouped", "deconvolution")
FAMILIES += ("stacked", "ragged", "bidirectional", "attention", "tiny", "vocabulary", "separable", "image")


def unseen(seed: int, count: int) -> list[Workload]:
    """For each of `count` networks, from one family after another: inference at one batch size, training at another."""
    draw = Draw(seed)
    rows = []
    for number in range(count):
        family = FAMILIES[number % len(FAMILIES)]
        name, statements, steps = getattr(draw, family)()
        one = Workload(name, network(statements), "model(x)", 1, steps=steps, ragged=family == "ragged")
        most = max(2, int(MOST_OPERATIONS / 3 / one.operations()))
        scale = MORE_ROWS_IF_TINY if family == "tiny" else 1
        rows.append(replace(one, batch=min(most, draw.pick(1, draw.size(2, 20), draw.size(20, 300 * scale)))))
        step = replace(one, call="fit", batch=min(most, draw.size(7, 200 * scale)))
        rows.append(replace(step, batches=int(np.clip(OPERATIONS_PER_EPOCH / step.operations(), 4, 50))))
    return rows
