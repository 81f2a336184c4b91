"""Every call that users make, on a small input and on one a hundred times as large, to show where overheads lie."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import nndsl
from benchmarks.startup import command, table_of
from benchmarks.timing import median_seconds

SMALL = 100
LARGE = 10_000
Calls = Iterator[tuple[str, Callable[[], object]]]


def interfaces(folder: Path, seconds: float) -> Iterator[str]:
    yield f"| call | n = {SMALL:,}, ms | n = {LARGE:,}, ms |\n| --- | ---: | ---: |"
    for (name, small), (_, large) in zip(
        *(_calls(count, folder / str(count)) for count in (SMALL, LARGE)), strict=True
    ):
        times = []
        for call in (small, large):
            call()
            times.append(median_seconds(call, seconds / 2) * 1e3)
        yield f"| {name} | {times[0]:,.3f} | {times[1]:,.2f} |"


def _calls(n: int, folder: Path) -> Calls:
    random = np.random.default_rng(0)
    x = random.random((n, 64), np.float32)
    classes = random.integers(10, size=n)
    tokens = random.integers(65, size=(1, n))
    bits = np.float32(x > 0.5)
    series = np.float32(np.sin(np.arange(n) / 5))[None, :, None]
    models = {}
    for rule, spec, arguments in (
        ("backprop", "feed_forward", (x, classes)),
        ("layerwise", "stacked_autoencoder", (x, classes)),
        ("adversarial", "adversarial", (x[:, :2],)),
        ("perceptron", "perceptron", (x, np.zeros(n))),
        ("cd", "rbm", (bits,)),
        ("kohonen", "kohonen", (x,)),
        ("kmeans", "rbf", (x, x[:, :2])),
        ("ridge", "echo_state", (series,)),
        ("hebb", "hopfield", (bits,)),
        ("count", "markov_chain", (tokens,)),
    ):
        models[spec] = model = nndsl.load(spec).compile()
        options = {"epochs": 1} if rule not in ("ridge", "hebb", "count") else {}
        model.fit(*arguments, **{"epochs": 2} if rule == "perceptron" else options)
        yield f"`fit` by `{rule}` (`{spec}`), one pass over n", lambda m=model, a=arguments, o=options: m.fit(*a, **o)
    for spec, layer in (("char_lstm", "character"), ("transformer", "character"), ("variational_autoencoder", "x")):
        models[spec] = nndsl.load(spec).compile()
        models[spec].bind_shapes({layer: [65]})
    plain = models["feed_forward"]
    memory = nndsl.load("hopfield").compile()
    rbm = models["rbm"]
    memory.fit(bits[:5])
    yield "`model(x)` (`feed_forward`), n rows", lambda: plain(x)
    yield "the same with a dict and `read=`", lambda: plain({"x": x}, read=["h"])
    yield "`model(x)` (`hopfield`), n rows", lambda: memory(bits)
    yield "`sample` (`variational_autoencoder`), n rows", lambda: models["variational_autoencoder"].sample(n)
    yield "`sample` (`rbm`), n rows", lambda: rbm.sample(n)
    for spec in ("char_lstm", "transformer"):
        stream = models[spec].stream()
        one = tokens[:, 0]
        yield f"`stream.step` (`{spec}`), n steps", lambda s=stream, t=one: [s.step(t) for _ in range(n)]
        yield f"`generate` (`{spec}`), n steps", lambda spec=spec: models[spec].generate(tokens[:, :1], n)
    folder.mkdir()
    wide = nndsl.parse(f"network N {{ x: input[1000] -> y: output[{n}] }}").compile()
    path = folder / "wide.safetensors"
    yield "`save`, 1,000 n weights", lambda: wide.save(path)
    yield "`load_model`, 1,000 n weights", lambda: nndsl.load_model(path)
    deep = f"depth={n // 10}"
    table = table_of(100 * n, folder / "table.csv")
    saved = folder / "model.safetensors"
    for name, arguments in (
        ("`nndsl check`, n / 10 blocks", ["check", "residual", "-D", deep]),
        ("`nndsl draw`, n / 10 blocks", ["draw", "residual", "-D", deep, "-o", folder / "picture.svg"]),
        (
            "`nndsl train`, a CSV of 100 n rows",
            ["train", "feed_forward", "--data", table, "--predict", "y", "--epochs", 1, "-o", saved],
        ),
        ("`nndsl run`, the same to a CSV", ["run", saved, "--input", table, "-o", folder / "out.csv"]),
    ):
        yield name, lambda arguments=arguments: command(*arguments, tries=1)
