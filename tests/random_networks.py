"""Seeded random networks of awkward sizes, each with data that fits it.

Seeds go round the families in turn, and each round takes a family's next variant: `SEEDS` covers every feature.
"""

from dataclasses import dataclass

import numpy as np

import nndsl

SIZES = (1, 3, 15, 17, 33, 70)
SMALL = (1, 3, 5, 17)
TINY = (1, 2, 3, 5, 9)
REAL = (96, 128, 200, 256, 384, 500, 784)
REAL_CHANNELS = (16, 24, 32, 64)
REAL_BATCHES = (32, 64, 100, 256)
BATCHES = (1, 2, 3, 7, 13, 17, 40)
ACTIVATIONS = ("tanh", "relu", "sigmoid", "gelu", "silu", "softplus", "elu", "leaky_relu", "linear")
HEADS = ("(softmax)", "", "(sigmoid)", "(softmax)", "(tanh, loss=absolute_error)", "(loss=hinge)", "(loss=huber)")
RECURRENT_CELLS = ("lstm", "gru", "recurrent", "leaky", "peephole_lstm", "reset_first_gru")
DECLARATIONS = {
    "huber": "function huber(p, t) = where(abs(p - t) < 1, (p - t) ^ 2 / 2, abs(p - t) - 0.5)",
    "wavy": """cell wavy {
  ports a, b(bias=0.5)
  param gain = uniform(0.5, 1.5)
  wave = sin(a) * cos(b) + erf(a) / (1 + b ^ 2) + (1 + abs(a)) ^ sigmoid(b) + (2 + sin(b)) ^ -2
  bounded = minimum(maximum(a, -b), 2) + clip(b, -0.7, 0.9) + log(1 + exp(-a ^ 2)) + sqrt(1 + b ^ 2)
  across = softmax(a) + log_softmax(b) / units + mean(a) - max(b) / 4 + sum(tanh(a)) / units
  out = gain * where(a >= b, wave, bounded) / 3 + across / 2 + floor(unit / 2) / units + (unit != 1) * 0.1
  penalty 0.01 * wave ^ 2
}""",
    "Block": """network Block(width) {
  x: input[width] -> h: hidden[5](gelu) -> y: output[width](tanh)
  x -[identity]-> y
}""",
    "mindful": """cell mindful {
  ports keep(bias=1), fresh
  loop full
  param gain = 1
  start out = 0.5
  start trace = -0.25
  trace = 0.5 * trace@2 + tanh(fresh.feed + fresh.loop / 2) / (1 + time)
  out = sigmoid(keep) * out@1 + (1 - sigmoid(keep)) * gain * softmax(trace) + 0.1 * sin(fresh@3) - mean(out@2) / 4
  penalty 0.01 * trace ^ 2
}""",
}


@dataclass(frozen=True)
class Case:
    """`x` and `y` are dicts by layer. Where `surrogate` is true, the gradient is by design not the loss's slope."""

    seed: int
    text: str
    x: dict[str, np.ndarray]
    y: dict[str, np.ndarray] | None
    lengths: np.ndarray | None
    surrogate: bool
    real: bool

    def model(self, target, **options):
        """With every weight nudged off its start, since a bias of 0 or a scale of 1 hides faults."""
        model, random = nndsl.parse(self.text).compile(target, seed=self.seed, **options), _generator(self.seed, 1)
        for key, weight in model.weights.items():
            nudged = weight.copy()
            values = entries(nudged)
            reach = 0.05 / max(1, values.size / weight.shape[0] / 70) ** 0.5 if self.real else 0.05  # or loops explode
            values[:] = (values.astype(float) + random.uniform(-reach, reach, values.size)).astype(np.float32)
            model.weights[key] = nudged
        return model


def entries(weight):
    """A flat view of the values of a weight or a gradient, dense or sparse."""
    return weight.reshape(-1) if isinstance(weight, np.ndarray) else weight.data


def case(seed, tiny=False, real=False):
    """`tiny` is for the CUDA simulator. `real` has the sizes of networks in use, where blocking and threads set in."""
    variant, family = divmod(seed, len(FAMILIES))
    dice = _Dice(_generator(seed, 0), seed, variant, tiny, real)
    body = FAMILIES[family](dice)
    declarations = [text for name, text in DECLARATIONS.items() if name in body]
    statements = "".join(f"  {line.strip()}\n" for line in body.strip().splitlines())
    text = "\n".join([*declarations, f"network Case{seed} {{\n{statements}}}\n"])
    return Case(seed, text, *_data(dice, nndsl.parse(text).spec.graph), surrogate="spiking" in body, real=real)


def _generator(*key):
    return np.random.default_rng(key)


@dataclass(frozen=True)
class _Dice:
    random: np.random.Generator
    seed: int
    variant: int
    tiny: bool
    real: bool

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def in_turn(self, *choices):
        return choices[self.variant % len(choices)]

    def size(self, least=1):
        if self.real:
            return self.pick(*REAL)
        return self.pick(
            *(size for size in (TINY if self.tiny else SIZES) if size >= (min(least, 5) if self.tiny else least))
        )

    def small(self):
        return self.pick(*(TINY[:3] if self.tiny else REAL_CHANNELS if self.real else SMALL))

    def each(self, dimensions, *choices):
        return [self.pick(*choices) for _ in range(dimensions)]

    def activation(self):
        return self.pick(*ACTIVATIONS)

    def hidden(self):
        return f"hidden[{self.size()}]({self.activation()})"

    def image(self, channels, dimensions):
        sides = [(256, 500), (28, 32), (10, 12)] if self.real else [(9, 17, 33), (6, 7, 11), (5, 6)]
        return [channels, *self.each(dimensions, *sides[dimensions - 1])]

    def head(self):
        arguments = HEADS[self.seed % len(HEADS)]
        return f"output[{self.size(3 if 'softmax' in arguments else 1)}]{arguments}"


def _data(dice, graph):
    random, rows = dice.random, dice.pick(*(BATCHES[:3] if dice.tiny else BATCHES))
    if any(layer.cell.uses("batch_mean") for layer in graph.layers.values()):
        rows += 6  # the variance of very few rows is ill-conditioned
    if any(len(layer.sizes) > 2 for layer in graph.layers.values()):
        rows = min(rows, 13)
    attends = any(connection.style.name == "attention" for connection in graph.connections)
    steps, lengths = dice.pick(5, 19, 37) if attends else dice.pick(4, 5, 9), None
    if dice.real:
        is_large = graph.sequential or any(len(layer.sizes) > 1 for layer in graph.layers.values())
        rows = dice.pick(8, 16, 20) if is_large else dice.pick(*REAL_BATCHES)
        steps = dice.pick(128, 200) if attends else dice.pick(32, 50, 64)
    if graph.sequential and (dice.variant + dice.seed % len(FAMILIES)) % 3:
        lengths = random.integers(1, steps + 1, rows)
        lengths[random.integers(rows)] = steps - dice.pick(0, 1)

    def for_layer(layer, draw):
        values = draw(layer, (rows, steps)[: 1 + layer.per_step]).astype(np.float32).astype(float)
        if layer.per_step and lengths is not None:
            values[np.arange(steps) >= lengths[:, None]] = np.nan
        return values

    def given(layer, lead):
        if layer.cell.encoding == "tokens":
            return random.integers(layer.sizes[0], size=lead)
        if layer.cell.encoding == "index":
            ahead = (steps if lengths is None else lengths[:, None]) - np.arange(steps)
            return random.integers(ahead.clip(1) if layer.name == "later" else 1 + np.arange(steps), size=lead)
        return random.normal(size=lead + layer.sizes)

    def target(layer, lead):
        classes, *places = layer.sizes
        if layer.cell.final_function == "sigmoid":
            return random.uniform(size=lead + layer.sizes)
        if layer.cell.final_function != "softmax":
            return random.normal(size=lead + layer.sizes)
        if dice.variant % 2:
            return np.moveaxis(random.dirichlet(np.ones(classes), (*lead, *places)), -1, len(lead))
        return random.integers(classes, size=(*lead, *places))

    x = {layer.name: for_layer(layer, given) for layer in graph.inputs}
    y = {layer.name: for_layer(layer, target) for layer in graph.outputs if not layer.target}
    return x, y or None, lengths


def _perceptron(dice):
    layers = " ".join(f"-> h{depth}: {dice.hidden()}" for depth in range(1 + dice.variant % 3))
    return f"x: input[{dice.size()}] {layers} -> y: {dice.head()}"


def _branches(dice):
    width = dice.size(3)
    return f"""
        a: input[{width}] -> h: hidden[{width}]({dice.activation()}) -> g: {dice.in_turn("wavy", "hidden")}[{width}]
        b: input[{dice.size()}] -[full{dice.in_turn("", "", ", fixed")}]-> h
        a -[identity]-> h -[one_to_one, name=gains]-> g -> y: {dice.head()}
        g -[random({dice.in_turn("0.3", "units=0.4", "0.05")})]-> z: output[{dice.size()}]({dice.activation()})
        b -> y
    """


def _convolution(dice):
    dimensions, groups = dice.in_turn(2, 1, 3), dice.in_turn(1, 3, 2, 1)
    padding = dice.in_turn("same", dice.each(dimensions, 1, 2))
    first = f"{dice.each(dimensions, 1, 2, 3)}, {dice.each(dimensions, 1, 2)}, {padding}"
    return f"""
        x: input{dice.image(groups * dice.small(), dimensions)}
        -[conv({first}, dilation={dice.in_turn(1, 2, dice.each(dimensions, 1, 2))}, groups={groups})]->
        a: kernel[{groups * dice.small()}]({dice.activation()})
        -[conv({dice.in_turn("3, padding=1", "1", "2")})]-> b: kernel[{dice.pick(*SIZES[:-1])}]({dice.activation()})
        -> y: {dice.head()}
    """


def _deconvolution(dice):
    dimensions, groups = dice.in_turn(2, 1, 3), dice.in_turn(1, 2, 1, 3)
    window = dice.in_turn(
        "3, 2, padding=same",
        "4, 3, padding=1, dilation=2, output_padding=2",
        f"{dice.each(dimensions, 1, 2, 3)}, {dice.each(dimensions, 1, 2)}",
        "2, 2",
        "3, padding=1",
    )
    return f"""
        x: input[{dice.size()}] -> seed: hidden{[groups * dice.small(), *dice.each(dimensions, 2, 3)]}
        -[deconv({window}, groups={groups})]-> a: kernel[{groups * dice.small()}]({dice.activation()})
        -[interpolate({dice.in_turn("2", "1.5, linear", "0.7, linear", "1.7", "2, linear")})]-> b: pool
        -[conv(1)]-> y: output[3]{dice.in_turn("(softmax)", "", "(sigmoid)", "(softmax)")}
    """


def _pools(dice):
    dimensions = dice.in_turn(2, 1, 3)
    first, second = dice.in_turn(
        ("maxpool(2)", "avgpool(2, 1)"),
        ("maxpool(3, 2, padding=1)", "avgpool"),
        ("avgpool(3, 2, padding=same)", "maxpool"),
        ("avgpool(2)", "maxpool(2, 1, padding=same)"),
        ("maxpool(3, 1)", "avgpool(3, 2, padding=2)"),
    )
    return f"""
        x: input{dice.image(dice.small(), dimensions)} -[conv(3, padding=1)]-> a: kernel[{dice.pick(3, 17, 33)}](relu)
        -[{first}]-> p: pool -[identity]-> n: {dice.in_turn("pool", "batchnorm(tanh)", "layernorm", "dropout(0.2)")}
        -[{second}]-> q: pool -> y: {dice.head()}
    """


def _ties(dice):
    width, code, channels = dice.size(3), dice.size(), dice.small()
    return dice.in_turn(
        f"""x: input[{width}] -[name=w]-> h: hidden[{code}] -[tied(w, transposed)]-> y: output[{width}](target=x)""",
        f"""x: input[{width}] -> a: 2 * Block({width}) -> y: {dice.head()}
            u: input[{width}] -> b: 2 * Block(tied=a) -> y""",
        f"""x: input{dice.image(channels, 2)} -[conv(3, padding=1), name=w]-> h: kernel[{dice.small()}](tanh)
            -[deconv(3, padding=1), tied(w, transposed)]-> y: output[{channels}](target=x)""",
        f"""x: input[{width}] -[random(0.4), name=w]-> h: hidden[{code}] -[random(0.4), tied(w, transposed)]->
            g: hidden[{width}] -[random(0.4), tied(w)]-> k: hidden[{code}] -> y: {dice.head()}""",
        f"""x: tokens[{width}] -[name=w]-> e: hidden[{code}](linear) -> h: gru[{code}]
            -[tied(w, transposed)]-> y: output[{width}](softmax, target=next(x))""",
    )


def _regularised(dice):
    width = dice.size(15)
    middle = dice.in_turn(
        f"hidden[{width}](linear) -> n: batchnorm(relu) -> d: dropout(0.3)",
        f"gaussian[{dice.size()}] -> g: hidden[{width}](elu) -> n: layernorm",
        f"sparse[{width}](0.2) -> d: dropout(0.2, always=true)",
        f"wavy[{width}] -> n: layernorm(gelu)",
        f"hidden[3, 5](tanh) -[random(0.3)]-> g: hidden[{dice.small()}, 2, 3] -[one_to_one]-> n: batchnorm",
    )
    return f"""
        x: noisy[{dice.size(3)}] -> h: {middle} -> y: {dice.head()}
        h -> copy: output(target=x)
        z: noise[{dice.small()}] -> y
    """


def _recurrent(dice):
    return f"x: input[{dice.size()}] -> h: {dice.in_turn(*RECURRENT_CELLS)}[{dice.size()}] -> y: {dice.head()}"


def _bidirectional(dice):
    cell, ending = dice.in_turn("gru", "lstm", "mindful", "reset_first_gru", "leaky"), dice.in_turn("last", "average")
    return f"""
        x: input[{dice.size()}] -> f: {cell}[{dice.size()}] -[{ending}]-> p: pool -> y: {dice.head()}
        x -> b: {cell}[{dice.size(3)}](backward=true) -[{dice.in_turn("last", "last", "average")}]-> q: pool -> y
        f -> each: output[{dice.small()}]
        b -> each
        p -> d: {dice.in_turn("recurrent", "hidden", "lstm")}[{dice.small()}] -> each
    """


def _delays(dice):
    width = dice.size(3)
    return dice.in_turn(
        f"""x: input[{width}] -> h: hidden[{width}] -> y: {dice.head()}
            x -[identity, delayed(2)]-> h; x -[delayed(3)]-> y; h -[delayed(2)]-> h; h -[delayed(20)]-> y""",
        f"x: input[{dice.size()}] -> h: mindful[{width}] -> n: batchnorm -> d: dropout(0.25) -> y: {dice.head()}",
        f"x: input[{dice.size()}] -> h: {dice.hidden()} -> y: {dice.head()} -[delayed]-> h",
        f"x: input[{width}] -> h: spiking[{dice.size(3)}](threshold=0.5) -> y: {dice.head()}",
        f"""x: input[{dice.size()}] -> a: hidden[{dice.size(15)}] -> n: layernorm -> b: gru[{width}] -[delayed]-> a
            b -> y: {dice.head()}""",
    )


def _structured_loops(dice):
    units, channels = dice.size(15), dice.small()
    return dice.in_turn(
        f"""x: input[{dice.small()}, 5, 3] -[conv(3, padding=same)]-> h: lstm[{channels}]
            h -[conv(3, padding=same), delayed]-> h -[maxpool(2)]-> p: pool -> y: {dice.head()}""",
        f"""x: input[{dice.size()}] -[random(0.5)]-> h: gru[{units}] -> y: {dice.head()}
            h -[random(0.2), delayed]-> h""",
        f"""x: input[{dice.small()}] -[full, fixed]-> r: leaky[{units}] -> y: output(target=next(x, 2))
            r -[random(0.3), delayed, fixed, radius=0.9]-> r""",
        f"""x: input[{dice.small()}, 9] -[conv(3, 2)]-> h: gru[{channels}](backward=true)
            h -[conv(3, padding=1), delayed]-> h -[last]-> p: pool -> y: {dice.head()}""",
        f"""x: input[{dice.size()}] -> h: lstm[{units}] -> y: {dice.head()}
            h -[one_to_one, delayed]-> h; h.c -[random(units=0.5)]-> y""",
    )


def _text(dice):
    letters = dice.size(3)
    return dice.in_turn(
        f"x: tokens[{letters}] -> h: lstm[{dice.size()}] -> y: output(softmax, target=next(x))",
        f"""x: tokens[{letters}] -> e: hidden[{dice.size()}](linear) -> a: gru[{dice.size()}] -> b: lstm[{dice.size()}]
            -> y: output(softmax, target=next(x)); a -> far: output(softmax, target=next(x, 2))""",
        f"x: tokens[{letters}] -> h: {dice.hidden()} -[average]-> p: pool -> y: {dice.head()}; x -[delayed]-> h",
        f"x: tokens[{letters}] -> h: {dice.hidden()} -> y: {dice.head()}; x -[random(0.5)]-> y",
        f"""x: tokens[{letters}] -> h: recurrent[{dice.size()}] -> y: output(softmax, target=next(x))
            y -[delayed(2)]-> h""",
    )


def _attention(dice):
    heads = dice.pick(1, 2, 3)
    width, window = heads * dice.pick(*(32, 64, 96) if dice.real else (3, 5, 17)), dice.pick(2, 3, 18)
    return dice.in_turn(
        f"""x: tokens[{dice.size(3)}] -> e: hidden[{width}](linear) -> n: layernorm
            -[attention({heads}, causal=true), name=w]-> a: hidden(linear)
            -[attention({heads}, causal=true, window={window}), tied(w)]-> b: hidden(gelu)
            -> y: output(softmax, target=next(x)); e -[identity]-> a""",
        f"""x: input[{dice.size()}] -[attention({heads}, causal=false, window={window})]-> h: gru[{width}]
            -[attention({heads}, causal=true)]-> b: hidden(backward=true) -[last]-> p: pool -> y: {dice.head()}""",
        f"""x: input[{dice.size()}] -> h: lstm[{width}] -> y: {dice.head()}
            h -[attention({heads}, causal=true, window={window}), delayed(2)]-> h""",
        f"""x: input[{dice.size()}] -> e: {dice.hidden()} -[attention({heads}, causal=false, query=d)]->
            c: hidden[{width}] -[delayed]-> d: recurrent[{dice.size()}] -> y: {dice.head()}
            u: input[{dice.small()}, 2] -> d; e -[attention(1, causal=true, query=u)]-> y""",
        f"""x: input[{dice.size()}] -> h: hidden[{width}](backward=true) -> y: {dice.head()}
            h -[attention({heads}, causal=true), delayed]-> h
            x -[average]-> p: pool; h -[attention(1, causal=false, query=p), name=pooled]-> y""",
    )


def _indexed_delays(dice):
    width, channels = dice.size(3), dice.small()
    return dice.in_turn(
        f"""x: tokens[{dice.size(3)}] -> h: hidden[{width}] -[last]-> p: pool -> y: {dice.head()}
            left: index; right: index; h -[delayed(left)]-> h; h -[delayed(right)]-> h""",
        f"""x: input[{dice.size()}] -> h: lstm[{width}] -> y: {dice.head()}
            i: index; h -[random(0.4), delayed(i)]-> h; h.c -[one_to_one, delayed(i)]-> h.f; x -[delayed(i)]-> y""",
        f"""x: input[{dice.size()}] -> h: gru[{width}](backward=true) -> y: {dice.head()}
            later: index; h -[delayed(later)]-> h; i: index; h -[delayed(i)]-> y""",
        f"""x: input[{channels}, 7] -[conv(3, padding=1)]-> h: kernel[{channels}](tanh) -> y: {dice.head()}
            i: index; h -[conv(3, padding=1), delayed(i)]-> h; x -[identity, delayed(i)]-> h""",
        f"""x: input[{dice.size()}] -> h: hidden[{width}] -> y: {dice.head()}
            i: index; h -[attention(1, causal=true), delayed(i)]-> h; y -[delayed(i)]-> h""",
    )


FAMILIES = (
    _perceptron,
    _branches,
    _convolution,
    _deconvolution,
    _pools,
    _ties,
    _regularised,
    _recurrent,
    _bidirectional,
    _delays,
    _structured_loops,
    _text,
    _attention,
    _indexed_delays,
)
SEEDS = (*range(5 * len(FAMILIES)), 5 * len(FAMILIES) + FAMILIES.index(_recurrent))  # that one has six variants
