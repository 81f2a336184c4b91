"""Seeded specs that nobody has vetted, and the test that each is refused or agrees with the reference.

`odd` draws on every cell, style and modifier, so many of its specs are wrong. `awkward` aims at the CPU's rewritings.
"""

import warnings

import numpy as np
from numerics import dense, precision_of
from random_networks import DECLARATIONS

import nndsl

ACTIVATED = ("hidden", "kernel", "pool", "layernorm", "batchnorm", "recurrent", "leaky")
PLAIN = ("lstm", "gru", "peephole_lstm", "reset_first_gru", "rbf", "binary", "gaussian", "sparse", "spiking", "dropout")
RARE = ("noise", "backfed", "input", "output", "wavy", "mindful", "Inner", "2 * Inner")
ACTIVATIONS = ("tanh", "sigmoid", "linear", "gelu", "softplus", "softmax", "log_softmax", "relu", "erf", "coin", "mean")
OTHERS = f"""{DECLARATIONS["wavy"]}\n{DECLARATIONS["mindful"]}
network Inner {{ x: input -[one_to_one]-> y: output(tanh) }}"""
STEPWISE = ("backprop", "perceptron", "cd", "kohonen", "layerwise")
RULES = ("ridge(alpha=1)", "hebb", "count", "kmeans", *(f"{rule}(epochs=1)" for rule in STEPWISE))


def odd(random):
    """`random` is a `random.Random`."""
    pick, chance = random.choice, lambda share: random.random() < share
    width, space = pick([1, 2, 3, 6, 17]), pick([[], [], [], [5], [4, 5], [3, 1], [2, 3, 3]])
    hidden = [f"h{number}" for number in range(pick([0, 1, 1, 2, 2, 3]))]
    names, has_time = ["x", *hidden, "y"], chance(0.6)

    def keeps(arrows):
        return any(word in arrows for word in ("identity", "one_to", "pool", "interp", "last", "average"))

    def number():
        return pick([0, -1, 0.5, 6]) if chance(0.02) else pick([1, 2, 2, 3])

    def options(*keys):
        return "".join(f", {key}={number()}" for key in keys if chance(0.2))

    def style():
        flat = ["full", "full", "random(0.5)", "random(units=0.5)", "distance", "identity", "one_to_one"]
        window = f"{number()}{options('stride')}{pick(['', ', padding=same', ', padding=same', ', padding=1'])}"
        spatial = [f"{name}({window}{options('dilation', 'groups')})" for name in ("conv", "conv", "deconv")]
        spatial += [f"maxpool({window})", f"avgpool({window})", pick(["maxpool", "avgpool"])]
        spatial += [f"interpolate({pick([0.5, 1, 2])}, {pick(['nearest', 'linear'])})"]
        query = f", query={pick(names)}" if chance(0.3) else ""
        attention = f"attention({pick([1, 1, 2])}, causal={pick(['true', 'true', 'false'])}{options('window')}{query})"
        if chance(0.25 if has_time else 0.01):
            return pick([attention, attention, "last", "average"])
        return pick(spatial if chance(0.5 if space else 0.02) else flat)

    def arrow(source, target, is_back=False):
        inside = [style()] if chance(0.8) else []
        if chance(0.9 if is_back else 0.2 * has_time):
            inside.append(pick(["delayed", "delayed", f"delayed({number()})", "delayed(i)"]))
        rare = ["fixed", "init=orthogonal", "init=0.1", "init=he", "radius=0.9", "name=w", "tied(w, transposed)"]
        inside += [pick([*rare, "tied(w)"])] if chance(0.02 if keeps(str(inside)) else 0.12) else []
        source += f".{pick(['c', 'out', 'x', 'potential'])}" if chance(0.015) else ""
        target += f".{pick(['x', 'x', 'f', 'n', 'mean'])}" if chance(0.02) else ""
        head = "<" if chance(0.04) else ""
        return f"{source} {head}-[{', '.join(inside)}]-> {target}" if inside else f"{source} {head}-> {target}"

    def layer(cell, arrows, *arguments):
        given = [pick(ACTIVATIONS)] if cell in (*ACTIVATED, "output") and chance(0.6) else []
        given += [pick(["bias=false", "bias=uniform(-1, 1)"])] if chance(0.1) else []
        given += ["backward=true"] if chance(0.1 * has_time) else []
        is_bare = chance(0.95 if keeps(arrows) or "Inner" in cell else 0.02)
        shape = "" if is_bare else [width, *space] if chance(0.3) else [pick([width, width, 2, 5])]
        return f"{cell}{shape}({', '.join([*given, *arguments])})"

    chain = list(map(arrow, names, names[1:]))
    first = pick(["input"] * 6 + ["noisy", "backfed", "tokens"])
    lines = [f"x: {first}{[width, *space * (first != 'tokens')]}", *chain]
    for name, into in zip(hidden, chain, strict=False):
        cells = RARE if chance(0.12) else ACTIVATED + PLAIN * chance(0.2 if keeps(into) else 0.9)
        lines.append(f"{name}: {layer(pick(cells), into)}")
    extra = pick(["target=x", "target=next(x)", "target=next(x, 2)", "loss=hinge", f"target={pick(names)}"])
    lines.append(f"y: {layer('output', chain[-1], *[extra] * chance(0.2))}")
    for _ in range(pick([0, 0, 1, 1, 2])):
        source, target = random.randrange(len(names)), random.randrange(1, len(names))
        lines += [arrow(names[source], names[target], source >= target)] * (target != source + 1 or chance(0.2))
    lines += ["i: index"] * any("(i)" in line for line in lines) + [f"train {pick(RULES)}"] * chance(0.15)
    return OTHERS + "\nnetwork Odd {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


def awkward(random):
    """Only smooth functions, so that float32 can be compared too."""
    pick = random.choice

    def size(most=70):
        return pick([random.randint(1, 9), random.randint(1, most), pick([15, 16, 17, 31, 32, 33, 48, 64])])

    def image():
        return f"{pick([1, 2, 3, random.randint(3, 21)])}, {pick([1, 3, 4, random.randint(3, 21)])}"

    def window():
        padding = pick([0, 1, 1, 2, 3, [0, 1], [2, 1], "same"])
        return f"{pick(['conv', 'deconv'])}(3, padding={padding})"

    def tiles():
        a, b, c = (random.randint(20, 80) for _ in range(3))
        return f"x: input[{a}, {image()}] -[{window()}]-> h: kernel[{b}](tanh) -[{window()}]-> y: output[{c}]"

    def waves():
        a, b, style = size(700), size(300), f"random({pick([0.003, 0.02, 0.1, 0.5, 1, 'units=0.1'])})"
        loop = pick(["", f"h -[{style}, delayed]-> h", f"h -[{style}, tied(w, transposed)]-> z: output[{a}]"])
        return f"x: input[{a}] -[{style}, name=w]-> h: hidden[{b}] -[{style}]-> y: output[{size()}]; {loop}"

    def narrow():
        first, second = (f"conv({pick([1, 2, 3, 5])}, {pick([1, 2])}, {pick([0, 1, 2])}, {pick([1, 2])})" for _ in "ab")
        late, space = pick(["", "", ", delayed"]), pick([image(), size()])
        return f"""x: input[{size(20)}, {space}] -[{first}{late}]-> h: kernel[{random.randint(1, 9)}](tanh)
            -[{pick([second, "full"])}]-> y: output[{random.randint(1, 9)}]"""

    def joins():
        groups = pick([2, 3, 4, 7, 16, 24])
        a, b, c = (groups * (size(20) if groups < 8 and pick([0, 1]) else random.randint(1, 12)) for _ in range(3))
        first, second = (
            f"{pick(['conv', 'deconv'])}({pick([1, 2, 3])}, {pick([1, 2])}, groups={groups})" for _ in "ab"
        )
        return f"""x: input[{a}, {pick([size(9), "4, 5"])}] -[{first}]-> h: kernel[{b}](tanh)
            -[{second}{pick(["", ", delayed"])}]-> y: output[{c}]"""

    def lone_rows():
        first, second = (f"{pick(['lstm', 'gru', 'recurrent', 'leaky'])}[{size()}]" for _ in "ab")
        return f"x: input[{size()}] -> h: {first} -> k: {second}{pick(['', '(backward=true)'])} -> y: output[{size()}]"

    def routes():
        a, b, c = size(), size(), pick([1, 2, 3, 5])
        one, three = (random.sample([a, b, c], 3) for _ in range(2))
        two = random.sample(pick([[a * c, b], [a, b * c], [a * b, c]]), 2)
        return f"x: input{one} -[one_to_one]-> h: hidden{two} -[identity{pick(['', ', delayed'])}]-> y: output{three}"

    return f"network Awkward {{ {pick([tiles, waves, narrow, joins, lone_rows, routes])()} }}"


def compare(text, random, dtype):
    """Raises `ZooError` for a spec that is refused. Gives the uses that both targets took, and agreed on."""
    network, numbers = nndsl.parse(text), np.random.default_rng(random.getrandbits(32))
    reference, model = network.compile("reference"), network.compile("cpu", dtype=dtype, threads=random.choice([1, 3]))
    graph, rows, steps = network.spec.graph, random.choice([1, 2, 5, 9, 19]), random.choice([1, 3, 4, 7])
    if any(layer.shape is None for layer in graph.layers.values()):
        raise nndsl.ZooError("the spec waits for its shapes")

    def drawn(layer):
        lead = (rows, steps)[: 1 + layer.per_step]
        if layer.cell.encoding == "tokens":
            return numbers.integers(layer.sizes[0], size=lead)
        if layer.cell.encoding == "index":
            return numbers.integers(1 + np.arange(steps), size=lead)
        return numbers.uniform(-1, 1, lead + layer.sizes).astype(np.float32).astype(dtype)

    x = {layer.name: drawn(layer) for layer in graph.inputs}
    y = {layer.name: abs(drawn(layer)) for layer in graph.outputs if not layer.target} or None
    lengths = numbers.integers(1, steps + 1, rows) if graph.sequential and random.random() < 0.5 else None
    bare = x["x"] if list(x) == ["x"] else x

    def streamed(each):
        stream = each.stream()
        return [stream.step({name: array[:, step].copy() for name, array in x.items()}) for step in range(steps)]

    def trained(each):
        options = {} if "train" in text else {"optimizer": "sgd(0.01)", "batch": 4, "epochs": 1, "clip": 1}
        each.fit(x, y, lengths, **options)
        return dict(each.weights), each(bare, lengths)

    uses = {
        "call": lambda each: [each(bare, lengths), each(bare, lengths)],  # the second takes the shortcut
        "gradients": lambda each: each.gradients(x, y, lengths),
        "stream": streamed,
        "fit": trained,
    }
    agreed = []
    for name, use in uses.items():
        wanted, found = _outcome(use, reference), _outcome(use, model)
        if isinstance(wanted, str) or isinstance(found, str):
            assert found == wanted, name
            continue
        assert [part.shape for part in found] == [part.shape for part in wanted], name
        sizes = [np.abs(part[np.isfinite(part)]).max(initial=0) for part in wanted]
        # Gradients, and so the weights that they move, may cancel: see `assert_same_gradients`.
        floor = max(sizes) / 10 if name in ("gradients", "fit") else 0
        for ours, theirs, size in zip(found, wanted, sizes, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=precision_of(dtype) * max(size, floor), err_msg=name)
        agreed.append(name)
    return agreed


def _outcome(use, model):
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", nndsl.NotConverged)
            return _arrays(use(model))
    except nndsl.ZooError as error:
        return error.message


def _arrays(result):
    if isinstance(result, dict | list | tuple):
        return [array for part in (result.values() if isinstance(result, dict) else result) for array in _arrays(part)]
    return [dense(result)]
