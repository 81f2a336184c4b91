"""Each limit is met by one spec, and passed by the next."""

import difflib

import pytest
from systems import posix_only

import nndsl

SMALL = "network N { x: input[2] -> y: output[2] }"
PASS = "network Pass { x: input -[identity]-> y: output }"


def with_cell(lines):
    return f"cell c {{ {lines}; role output }} network N {{ x: input[2] -> y: c[2] }}"


def nested(depth, innermost="hidden[2]"):
    kinds = [innermost, *(f"N{n}" for n in range(depth))]
    return " ".join(f"network N{n} {{ x: input[2] -> h: {kind} -> y: output[2] }}" for n, kind in enumerate(kinds))


LIMITS = {
    "source": (4_000_000, lambda n: f"{SMALL} #".ljust(n, "."), "4 MB"),
    "expression": (200, lambda n: with_cell(f"ports x; out = {'linear(' * n}x{')' * n}"), "limit of 200"),
    "marks": (30, lambda n: SMALL.replace("x", "x" + "\u0301" * n), "30 accents"),
    "networks": (32, nested, "depth of 32"),
    "copies": (1_000, lambda n: f"{PASS} network N {{ x: input[2] -> p: {n} * Pass -> y: output[2] }}", "1,000"),
    "rank": (6, lambda n: f"network N {{ x: input[{'2, ' * n}] -> y: output[2] }}", "6 sizes"),
    "ports": (64, lambda n: with_cell(f"ports {', '.join(f'p{i}' for i in range(n))}; out = p0"), "64 ports"),
    "delay": (100_000, lambda n: f"network N {{ x: input[2] -[delayed({n})]-> y: output[2] }}", "100,000"),
    "past": (100_000, lambda n: with_cell(f"ports x; out = x@{n}"), "100,000"),
    "past of a past": (
        100_000,
        lambda n: "function f(v) = v@1 " + with_cell(f"ports x; out = f(x@{n - 1})"),
        "100,000",
    ),
    "ahead": (100_000, lambda n: f"network N {{ x: input[2] -> y: output(target=next(x, {n})) }}", "100,000"),
}


@pytest.mark.parametrize("name", LIMITS)
def test_limit(name):
    limit, spec, message = LIMITS[name]
    assert nndsl.parse(spec(limit)).spec.graph.outputs
    with pytest.raises(nndsl.ZooError, match=message):
        nndsl.parse(spec(limit + 1))


def test_layers():
    def spec(extra):
        chain = "".join(f"-[identity]-> h{n}: pool " for n in range(18))
        return f"""
            network Twenty {{ x: input {chain} -[identity]-> y: output }}
            network N {{ x: input[2] {chain} -> b: 999 * Twenty {extra} -> y: output[2] }}"""

    assert len(nndsl.parse(spec("")).spec.graph.layers) == 20_000
    with pytest.raises(nndsl.ZooError, match="20,000 layers"):
        nndsl.parse(spec("-> extra: dropout"))


@pytest.mark.parametrize(
    ("limit", "imported", "message"),
    [
        (32, lambda n, count: [n + 1] if n < count else [], "depth of 32"),
        (255, lambda n, count: [] if n else range(1, count + 1), "256 files"),
    ],
    ids=["depth", "files"],
)
def test_imports(limit, imported, message, tmp_path):
    def load(count):
        for n in range(count + 1):
            imports = "".join(f'import "{other}.zoo" ' for other in imported(n, count))
            (tmp_path / f"{n}.zoo").write_text(imports + ("" if n else SMALL), encoding="utf-8")
        return nndsl.load(tmp_path / "0.zoo")

    assert len(load(limit).spec.bundle.sources) == limit + 1
    with pytest.raises(nndsl.ZooError, match=message):
        load(limit + 1)


def test_the_deepest_expression_fits_in_the_deepest_network():
    cell = f"cell c {{ ports x; out = x@{'(x@' * 199}1{')' * 199} }}"
    with pytest.raises(nndsl.ZooError, match="known before the network runs"):
        nndsl.parse(cell + nested(32, "c[2]"))


def test_functions_that_double_the_work():
    functions = "function f0(x) = x " + " ".join(f"function f{n + 1}(x) = f{n}(x) + f{n}(x)" for n in range(60))
    with pytest.raises(nndsl.ZooError, match="20,000 operations"):
        nndsl.parse(functions + with_cell("ports x; out = f60(x)"))


def test_copies_that_multiply_the_work():
    functions = "function f0(x) = sin(x) " + " ".join(f"function f{n + 1}(x) = f{n}(f{n}(x))" for n in range(11))
    with pytest.raises(nndsl.ZooError, match="2,000,000 operations"):
        nndsl.parse(f"""{functions}
            network Heavy {{ x: input -> y: output[2](f11) }}
            network N {{ x: input[2] -> h: 1000 * Heavy -> y: output[2] }}""")


@posix_only
def test_a_file_with_no_end_is_refused():
    with pytest.raises(nndsl.ZooError, match="4 MB"):
        nndsl.load("/dev/zero")


def test_a_message_cuts_an_endless_name_short():
    with pytest.raises(nndsl.ZooError, match=r"unknown cell or network `a{100}\.\.\.`") as caught:
        nndsl.parse(SMALL.replace("output", "a" * 100_000))
    assert len(str(caught.value)) < 1000


def test_a_suggestion_compares_only_the_likeliest_of_many_names(monkeypatch):
    compared, ratio = [], difflib.SequenceMatcher.ratio
    monkeypatch.setattr(difflib.SequenceMatcher, "ratio", lambda self: compared.append(self.a) or ratio(self))
    layers = " ".join(f"x -> hidden_layer_{n}: hidden[1] -> y" for n in range(1000))
    with pytest.raises(nndsl.ZooError, match="did you mean `hidden_layer_987`"):
        nndsl.parse(f"network N {{ x: input[2] -> y: output[2]; {layers}; hiden_layer_987 -> y }}")
    assert 0 < len(set(compared)) <= 200
