"""Seeded random cells with axes, each in a network, with data and an oracle that shares no code with nndsl.

Every term is made together with its meaning in NumPy, for one row at one step. That is an array with an axis for the
layer's positions and one for each of `AXES`, of length 1 along those that the term lacks. Terms stay near 1 in size and
states decay, so that float32 does not drift from float64.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from random import Random

import numpy as np

import nndsl

AXES = ("unit", "a", "b", "c")
LENGTHS = (1, 2, 3, 3, 5, 8, 17, 17, 33)
WIDE = (1, 3, 5, 5, 8, 17, 17, 33)
TINY = (1, 2, 3)
MOST_PLACES = 3000  # along all axes together
BATCHES = (1, 2, 3, 5, 9)
STEPS = (17, 19, 22)  # enough for training to replay its checkpoints
FAMILIES = ("matrix", "still", "state", "positions", "attend", "clocks", "matrix", "sequence")
CELL_SEEDS = range(3 * len(FAMILIES))
BOUNDED = {
    "tanh({})": np.tanh,
    "sigmoid({})": lambda x: 1 / (1 + np.exp(-x)),
    "sin({})": np.sin,
    "expm1(tanh({}))": lambda x: np.expm1(np.tanh(x)),
}
FUNCTIONS = BOUNDED | {"softplus({})": lambda x: np.logaddexp(0, x), "log1p({} ^ 2)": lambda x: np.log1p(x**2)}
PAIRS = {
    "({} + {}) / 2": lambda a, b: (a + b) / 2,
    "({} - {}) / 2": lambda a, b: (a - b) / 2,
    "{} * tanh({})": lambda a, b: a * np.tanh(b),
    "tanh({} * {})": lambda a, b: np.tanh(a * b),
    "{} / (1 + ({}) ^ 2)": lambda a, b: a / (1 + b**2),
}


def log_sum_exp(x, axis, keepdims=True):
    return np.log(np.exp(x).sum(axis, keepdims=keepdims))


REDUCTIONS = {"sum": np.sum, "mean": np.mean, "max": np.max, "min": np.min, "product": np.prod}
REDUCTIONS |= {"logsumexp": log_sum_exp}


@dataclass(frozen=True)
class Term:
    """`text` needs no brackets around it. `at` takes a `Row` and a step."""

    text: str
    axes: frozenset
    at: Callable


def combined(form, meaning, *terms, without=()):
    axes = frozenset().union(*(x.axes for x in terms)).difference(without)
    text = form.format(*(x.text for x in terms))
    return Term(f"({text})", axes, lambda row, step: meaning(*(x.at(row, step) for x in terms)))


def number(value):
    return Term(f"({value})", frozenset(), lambda *_: np.full((1,) * (1 + len(AXES)), float(value)))


def places(axes):
    return tuple(1 + AXES.index(axis) for axis in axes)


def read(name, axes, delay=0):
    text = f"{name}@{delay}" if delay else name
    return Term(text, frozenset(axes), lambda row, step: row.past(name, step, delay))


TIME = Term("time", frozenset(), lambda row, step: number(step).at())


class Design:
    """Draws a cell and the network around it. The layer `h` has the cell, and feeds `y`."""

    def __init__(self, seed, tiny):
        self.random = random = Random(seed)
        self.family = FAMILIES[seed % len(FAMILIES)]
        self.timed = self.family != "still" and (self.family != "positions" or random.random() < 0.6)
        self.backward = self.timed and random.random() < 0.3
        self.dims = random.choice([(2,), (3, 2), (1, 3)]) if self.family == "positions" else ()
        self.loops = self.timed and not self.dims and random.random() < 0.3
        # A wide cell has a state far larger than its ports and its `out`, which training recomputes.
        is_wide = self.family == "matrix" or random.random() < 0.4
        widest = 1 if is_wide else 2
        self.axes = list(AXES[: random.randint(2 + is_wide, 4)])
        self.state_axes = 2 + (is_wide and random.random() < 0.7)  # at least
        choices = TINY if tiny else WIDE if is_wide else LENGTHS
        while math.prod(sizes := [random.choice(choices) for _ in self.axes]) > MOST_PLACES:
            pass
        self.lengths = dict.fromkeys(AXES, 1) | dict(zip(self.axes, sizes, strict=True))
        self.declared = random.sample(self.axes[1:], len(self.axes) - 1)
        self.stated = {}  # the axes of each port, param and value, in the order that users see
        self.out = ("unit",)
        if len(self.axes) > 2 and random.random() < 0.4:
            self.axes.remove("unit")
            self.out = self.some_axes(1, widest)
        self.ports = [
            self.named(f"p{n}", self.some_axes(n == 0, widest ** (n % 2))) for n in range(random.randint(2, 4))
        ]
        self.params = [self.named(f"w{n}", self.some_axes(0, 3)) for n in range(random.randint(0, 2))]
        self.fixed = [name for name in self.params if random.random() < 0.2]
        has_source = self.family in ("clocks", "sequence")
        self.far_ports = [self.named(f"f{n}", self.some_axes(1, widest)) for n in range(2 * has_source)]
        self.before = random.randint(0, 1)
        self.equations, self.starts, self.lines = {}, {}, []
        self.pointers = {}  # the ports and params that give positions: `out` reads them too, so that they have slopes
        self.repeated = set()  # values that state no axes and have none: arrows see one for each unit
        self.looks_ahead = self.backward or has_source
        self.define_values()
        self.shown = "out" if is_wide else random.choice(list(self.equations))  # it also feeds `y`

    def some_axes(self, fewest, most):
        return tuple(self.random.sample(self.axes, min(self.random.randint(fewest, most), len(self.axes))))

    def named(self, name, axes):
        self.stated[name] = axes
        return name

    def size(self, axes):
        return math.prod(self.lengths[axis] for axis in axes)

    def now(self, names):
        return [read(name, self.stated[name]) for name in names]

    def define_values(self):
        random = self.random
        wanted = {f"v{n}": self.some_axes(self.state_axes * (n == 1), 3) for n in range(random.randint(2, 4))}
        states = [name for name in wanted if self.timed and (name == "v1" or random.random() < 0.3)]
        pasts = [read(name, wanted[name], random.choice([1, 1, 1, 2, 3])) for name in states]
        pasts += [read("p0", self.stated["p0"], random.randint(1, 2))] * (self.timed and random.random() < 0.2)
        for name, axes in wanted.items():
            leaves = self.now([*self.ports, *self.params, *self.equations])
            term = self.fitted(self.term(leaves + pasts, random.randint(1, 2)), axes, leaves)
            if name == "v0" and self.family in ("attend", "clocks", "sequence"):
                term = combined("{} + {}", np.add, term, self.fitted(self.attend(leaves, pasts), axes, leaves))
            if name in states:
                gate = self.fitted(random.choice(leaves), axes, leaves)
                form = "0.7 * sigmoid({}) * {} + {}"
                past = pasts[states.index(name)]
                fresh = self.curved(term, BOUNDED)
                term = combined(form, lambda g, h, x: 0.7 / (1 + np.exp(-g)) * h + x, gate, past, fresh)
            is_stated = random.random() < 0.5
            if not is_stated:  # what is read now gives it all its axes
                term = combined("{} * tanh({})", PAIRS["{} * tanh({})"], term, self.filled(leaves[0], axes, leaves))
            self.define(name, axes, term, is_stated)
            if name in states and random.random() < 0.5:
                known = [*self.now(self.params), number(0.5), self.wave(random.choice(self.axes))]
                self.starts[name] = self.fitted(random.choice(known), axes, known, is_known=True)
        leaves = self.now(self.ports)
        total = self.filled(leaves[0], self.out, leaves)
        for value in self.now([*self.equations, *self.pointers]):
            total = combined("{} + {}", np.add, total, self.fitted(value, self.out, leaves, is_known=True))
        self.define("out", self.out, combined("tanh({} / 3)", lambda x: np.tanh(x / 3), total), self.out != ("unit",))

    def define(self, name, axes, term, is_stated):
        inferred = tuple(axis for axis in ("unit", *self.declared) if axis in axes)
        self.stated[name] = axes if is_stated else inferred
        self.equations[name] = term
        if not (is_stated or axes):
            self.repeated.add(name)
        self.lines.append(f"{self.with_axes(name) if is_stated else name} = {term.text}")

    def with_axes(self, name):
        return f"{name}[{', '.join(self.stated[name])}]"

    # Terms

    def position(self, axis):
        shape = [-1 if axis == other else 1 for other in (None, *AXES)]
        return Term(axis, frozenset([axis]), lambda *_: np.arange(float(self.lengths[axis])).reshape(shape))

    def wave(self, axis):
        return combined("cos({})", np.cos, self.position(axis))

    def curved(self, x, functions=FUNCTIONS):
        return combined(*self.random.choice(list(functions.items())), x)

    def term(self, leaves, depth):
        random = self.random
        if not depth:
            return random.choice(leaves)
        x = self.term(leaves, depth - 1)
        along = random.sample(sorted(x.axes), min(len(x.axes), random.choice([1, 1, 2])))
        kind = random.choice(["pair", "pair", "curve", *["reduce", "softmax", "index", "contract"] * bool(along)])
        if kind == "curve":
            return self.curved(x)
        if kind == "reduce":
            return self.reduced(x, along)
        if kind == "index":
            return self.indexed(x, along, leaves)
        if kind == "softmax":
            name = random.choice(["softmax", "log_softmax"])
            last = np.exp if name == "softmax" else lambda y: y / 4
            form = f"{name}({{}}, {', '.join(along)})" + " / 4" * (name != "softmax")
            return combined(form, lambda y: last(y - log_sum_exp(self.spread(y, along), places(along))), x)
        other = self.term(leaves, random.randint(0, depth - 1))
        if kind == "contract":
            return self.reduced(combined("{} * {}", np.multiply, x, other), along, "sum")
        return combined(*random.choice(list(PAIRS.items())), x, other)

    def reduced(self, x, along, name=None):
        name = name or self.random.choice(list(REDUCTIONS))
        count = self.size(along)
        if name == "product":
            x = combined(f"1 + tanh({{}}) / {count + 1}", lambda y: 1 + np.tanh(y) / (count + 1), x)
        scale = {"sum": math.ceil(count**0.75), "logsumexp": 4}.get(name, 1)
        axes = "" if list(along) == ["unit"] else f", {', '.join(along)}"

        def meaning(y):
            return REDUCTIONS[name](self.spread(y, along), places(along), keepdims=True) / scale

        return combined(f"{name}({{}}{axes}) / {scale}", meaning, x, without=along)

    def spread(self, values, axes):
        return values + np.zeros([1, *(self.lengths[axis] if axis in axes else 1 for axis in AXES)])

    def place(self, axis, leaves, is_known):
        """A position along the axis, which may lie outside it. A plain number may not: the language refuses that."""
        random = self.random
        length = self.lengths[axis]
        own, other = self.position(axis), self.position(random.choice(self.axes))
        choices = [
            number(random.randint(0, length) % length),
            other,
            combined(f"({{}} + 1) % size({axis})", lambda x: (x + 1) % length, own),
            combined(f"size({axis}) - 1 - {{}}", lambda x: length - 1 - x, own),
            combined("2 * {} - {}", lambda x, y: 2 * x - y, other, own),
            combined("{} / 2", lambda x: x / 2, own),
        ]
        if not is_known:
            narrow = [x for x in leaves if self.size(x.axes) <= 5] or [number(0.3)]
            form = f"(0.5 + 0.6 * sin({{}} + 0.1)) * {length}"
            pointer = random.choice(narrow)
            choices += [combined(form, lambda x: (0.5 + 0.6 * np.sin(x + 0.1)) * length, pointer)] * 2
        if self.timed and not is_known:
            choices += [TIME, combined(f"({{}} - {{}}) % {length + 1}", lambda t, x: (t - x) % (length + 1), TIME, own)]
        at = random.choice(choices)
        self.pointers |= {name: None for name in (*self.ports, *self.params) if name in at.text}
        return at

    def indexed(self, x, along, leaves, is_known=False, allowed=AXES):
        given = []
        for axis in along:
            while not (at := self.place(axis, leaves, is_known)).axes <= {*allowed}:
                pass
            given.append(at)

        def meaning(values, *positions):
            values = self.spread(values, along)
            index = list(np.indices(values.shape, sparse=True))
            is_inside = True
            for place, at in zip(places(along), map(np.floor, positions), strict=True):
                is_inside = is_inside & (at >= 0) & (at < values.shape[place])
                index[place] = at.clip(0, values.shape[place] - 1).astype(int)
            return np.where(is_inside, values[tuple(index)], 0)

        found = combined(f"{{}}[{', '.join(f'{axis}={{}}' for axis in along)}]", meaning, x, *given)
        return Term(found.text, x.axes.difference(along).union(*(at.axes for at in given)), found.at)

    def fitted(self, x, axes, leaves, is_known=False):
        """With no axes but these."""
        if not (extra := sorted(x.axes.difference(axes))):
            return x
        if self.random.random() < 0.25:
            return self.indexed(x, extra, leaves, is_known, axes)
        partners = [leaf for leaf in leaves if leaf.axes & {*extra} and leaf.axes <= {*extra, *axes}]
        if partners and self.random.random() < 0.6:
            return self.reduced(combined("{} * {}", np.multiply, x, self.random.choice(partners)), extra, "sum")
        return self.reduced(x, extra)

    def filled(self, x, axes, leaves):
        """With exactly these axes."""
        x = self.fitted(x, axes, leaves)
        for axis in sorted({*axes} - x.axes):
            fitting = [leaf for leaf in leaves if axis in leaf.axes and leaf.axes <= {*axes}]
            x = combined("{} * {}", np.multiply, x, self.random.choice(fitting or [self.wave(axis)]))
        return x

    def attend(self, leaves, pasts):
        random = self.random
        crosses = bool(self.far_ports)
        causal = not crosses and (self.loops or random.random() < 0.7)
        window = 0 if crosses else random.choice([0, 0, 1, 3])
        self.looks_ahead |= not causal
        sources = self.now(self.far_ports) or leaves + pasts * causal
        over = random.choice(self.axes)
        q, k, v = random.choice(leaves + pasts), random.choice(sources), random.choice(sources)
        q, k = (combined("tanh({} + {})", lambda x, y: np.tanh(x + y), x, self.wave(over)) for x in (q, k))

        def at(row, step):
            reach = window - 1 if window else math.inf
            ages = {other: (other - step) * (1 if self.backward else -1) for other in range(row.steps[crosses])}
            seen = [other for other, age in ages.items() if abs(age) <= reach and (age >= 0 or not causal)]
            query = row.term(q, step)
            shares = [np.exp((query * row.term(k, other)).sum(places([over]), keepdims=True)) for other in seen]
            return sum(share * row.term(v, other) for share, other in zip(shares, seen, strict=True)) / sum(shares)

        options = f"over={over}, causal={str(causal).lower()}" + f", window={window}" * bool(window)
        return Term(f"attend({q.text}, {k.text}, {v.text}, {options})", (q.axes | k.axes) - {over} | v.axes, at)

    # The spec

    @property
    def units(self):
        return self.size(self.out)

    @property
    def arrows(self):
        """The key of each weight into `h`, with its source and its ports."""
        if not self.far_ports:
            return {"x->h": ("x", self.ports)} | ({"h@1->h": ("h", self.ports)} if self.loops else {})
        sources = dict.fromkeys(self.ports, "x") | dict.fromkeys(self.far_ports, "s")
        return {f"{source}->h.{port}": (source, [port]) for port, source in sources.items()}

    @property
    def text(self):
        lines = [
            "axes " + ", ".join(f"{axis} = {self.lengths[axis]}" for axis in self.declared),
            "ports " + ", ".join(map(self.with_axes, self.ports + self.far_ports)),
            *(f"{'fixed ' * (name in self.fixed)}param {self.with_axes(name)} = normal(1)" for name in self.params),
            *(f"start {name} = {term.text}" for name, term in self.starts.items()),
            *self.lines,
            *["loop full"] * ("h@1->h" in self.arrows),
        ]
        arrow = "-[conv(1)]->" if self.dims else "->"
        network = [f"x: input{[3, *self.dims]}", f"h: drawn[{self.units}]{'(backward=true)' * self.backward}"]
        network += ["s: input[2](clock=source)"] * (self.family == "clocks")
        network += [f"image: input[2, 2, 2] -[sequence(before={self.before})]-> s: pool"] * (self.family == "sequence")
        network += [key.replace("->", f" {arrow} ") for key in self.arrows if "@" not in key]
        network += [f"h {arrow} y: output[2]", f"h.{self.shown} {arrow} y"][: 1 + (self.shown != "out")]
        cell, network = ("".join(f"  {line}\n" for line in each) for each in (lines, network))
        return f"cell drawn {{\n{cell}}}\n\nnetwork Drawn {{\n{network}}}\n"


class Row:
    """The oracle, for one example. Each of its `inputs` is (steps, channels, positions), with no padding."""

    def __init__(self, design, weights, inputs):
        self.design, self.weights, self.inputs = design, weights, inputs
        self.steps = len(inputs["x"]), len(inputs.get("s", ()))
        self.term = cache(lambda term, step: term.at(self, step))
        self.value = cache(self.value)

    def unflattened(self, flat, name):
        """From (channels, positions), where the channels are the stated axes in row-major order."""
        axes = self.design.stated[name]
        lengths = self.design.lengths
        array = flat.T.reshape(-1, *(lengths[axis] for axis in axes), *[1] * (len(AXES) - len(axes)))
        order = [*axes, *(axis for axis in AXES if axis not in axes)]
        return array.transpose(0, *(1 + order.index(axis) for axis in AXES))

    def flat(self, name, step):
        """The inverse, for a value as arrows see it."""
        design = self.design
        axes = design.stated[name]
        whole = design.spread(self.value(name, step), axes) + np.zeros((math.prod(design.dims), *[1] * len(AXES)))
        flat = np.moveaxis(whole, places(axes), range(1, 1 + len(axes))).reshape(len(whole), -1).T
        return flat.repeat(design.units if name in design.repeated else 1, 0)

    def share(self, key, ports, name):
        """A port's rows of a weight."""
        sizes = [self.design.size(self.design.stated[port]) for port in ports]
        rows = self.weights[key].reshape(sum(sizes), -1)
        return np.split(rows, np.cumsum(sizes))[ports.index(name)]

    def earlier(self, step, delay):
        step += delay if self.design.backward else -delay
        return step if 0 <= step < self.steps[0] else None

    def past(self, name, step, delay):
        if delay and (step := self.earlier(step, delay)) is None:
            return self.design.starts.get(name, number(0)).at(self, 0)
        return self.value(name, step)

    def value(self, name, step):
        design = self.design
        if name in design.equations:
            return design.equations[name].at(self, step)
        if name in design.params:
            return self.unflattened(self.weights[f"h.{name}"].reshape(-1, 1), name)
        total = self.share("h.bias", design.ports + design.far_ports, name)
        for key, (source, ports) in design.arrows.items():
            if name in ports and source != "h":
                total = total + self.share(key, ports, name) @ self.inputs[source][step]
            elif name in ports and (last := self.earlier(step, 1)) is not None:
                total = total + self.share(key, ports, name) @ self.flat("out", last)
        return self.unflattened(total, name)

    def results(self):
        """The output and each value, by the names that `read` takes, as (steps, channels, positions)."""
        design = self.design
        direction = -1 if design.backward else 1  # in the layer's own order, so that the recursion stays shallow
        steps = [
            {name: self.flat(name, step) for name in design.equations} for step in range(self.steps[0])[::direction]
        ]
        found = {f"h.{name}": np.array([step[name] for step in steps[::direction]]) for name in design.equations}
        found["y"] = self.weights["y.bias"][:, None]
        for name in {"out", design.shown}:
            weight = self.weights["h->y" if name == "out" else f"h.{name}->y"]
            found["y"] = found["y"] + weight.reshape(2, -1) @ found[f"h.{name}"]
        return found


@dataclass(frozen=True)
class CellCase:
    """`lengths` is None, or a dict by input. Padding holds NaN."""

    seed: int
    design: Design = field(repr=False)
    x: dict
    y: np.ndarray
    lengths: dict | None

    @property
    def text(self):
        return self.design.text

    @property
    def streams(self):
        return self.design.timed and not self.design.looks_ahead

    def model(self, target, **options):
        """Its weights are exact in float32, and no bias is 0."""
        model = nndsl.parse(self.text).compile(target, **options)
        random = np.random.default_rng(self.seed)
        for key, weight in model.weights.items():
            spread = (weight.size / len(weight)) ** -0.5 if "->" in key else 0.7
            model.weights[key] = (spread * random.normal(size=weight.shape)).astype(np.float32)
        return model

    def oracle(self, weights):
        """What a call gives for the output and for each value."""
        design = self.design
        weights = {key: np.asarray(weight, float) for key, weight in weights.items()}
        found = {}
        for row in range(len(self.y)):
            inputs = {name: x[row] if design.timed else x[row, None] for name, x in self.x.items()}
            inputs |= {name: inputs[name][: lengths[row]] for name, lengths in (self.lengths or {}).items()}
            if "image" in inputs:
                inputs["s"] = np.pad(inputs.pop("image").reshape(2, -1).T, [(design.before, 0), (0, 0)])
            inputs = {name: x.reshape(*x.shape[:2], -1) for name, x in inputs.items()}
            for name, steps in Row(design, weights, inputs).results().items():
                padding = self.y.shape[1] - len(steps) if design.timed else 0
                steps = np.pad(steps, [(0, padding), (0, 0), (0, 0)]).reshape(-1, steps.shape[1], *design.dims)
                found.setdefault(name, []).append(steps if design.timed else steps[0])
        return {name: np.array(rows) for name, rows in found.items()}


def cell_case(seed, tiny=False):
    """A `tiny` one is small enough for the CUDA simulator."""
    design = Design(seed, tiny)
    random = np.random.default_rng(seed)
    rows = 2 if tiny else random.choice(BATCHES)
    lead = (rows, 4 if tiny else random.choice(STEPS))[: 1 + design.timed]
    shapes = {"x": (*lead, 3, *design.dims)}
    if design.family == "clocks":
        shapes["s"] = (rows, random.choice([1, 3, lead[1] + 2]), 2)
    x = {name: random.standard_normal(shape, np.float32).astype(float) for name, shape in shapes.items()}
    lengths = None
    if design.timed and random.random() < 0.5:
        lengths = {name: random.integers(1, 1 + shape[1], rows) for name, shape in shapes.items()}
        for name, values in x.items():
            values[np.arange(values.shape[1]) >= lengths[name][:, None]] = np.nan
    if design.family == "sequence":
        x["image"] = random.standard_normal((rows, 2, 2, 2), np.float32).astype(float)
    return CellCase(seed, design, x, random.standard_normal((*lead, 2, *design.dims), np.float32), lengths)
