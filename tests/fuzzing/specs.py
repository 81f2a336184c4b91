"""Fuzzes the parser, the checker and the formatter: `python tests/fuzzing/specs.py`."""

import re
import warnings
from collections import defaultdict
from functools import cache
from itertools import pairwise

import lark

import nndsl
from nndsl.api import shipped_specs
from nndsl.cli.commands.compile import graph_lines
from nndsl.cli.resolve import waiting_layers
from nndsl.errors import Source
from nndsl.graph.modules import read_source, standard_prelude
from nndsl.syntax.formatter import formatted
from nndsl.syntax.parser import grammar, parse_file

TOKEN = re.compile(r'#.*|"[^"\n]*"|[^\W\d]\w*|\d[\d.]*(?:e-?\d+)?|<?-[>\[]|[<>=!]=|\S')
NUMBERS = "0 1 2 3 5 0.5 1e-30 1e-320 1000 1001 100000 4294967296 1e18 1e19 1e39 1e308".split()  # noqa: SIM905
VALUES = ["-1", "-0.5", "[]", "[0]", "[1, 2]", "[[1]]", "[2, 2, 2, 2, 2, 2, 2]", "(1 / 0)", "(0 / 0)", "(9 ^ 9 ^ 9)"]
VALUES += ["sqrt(-1)", "log(0)", "(-8) ^ 0.5", "x@1", "x.c", "relu", "normal()", "time", "true", "?", "next(x)"]
STRINGS = ['"A title"', '""', '"# \\" \\\\ {"', '"入力"', '"current.zoo"', '"."', '"\0"', '"' + "a" * 300 + '"']
PASTED = list("\ufeff\u200b\u200d\u00a0\u0301\u093f\u2028\u202e\u2192\u201c\u00d7\u00b2\u00e9\r\t\f\0\x85")
GAPS = [" "] * 24 + ["\n", "\n", "\n\n\n", "\t", " # after\n", "\n# above\n", "\n\n  #apart \n\n"]


@cache
def seeds():
    """The shipped specs, and each of the prelude's cells at work in a network."""
    specs = [path.read_text(encoding="utf-8") for path in shipped_specs().values()]
    for cell in re.finditer(r"^cell (\w+).*?^}", standard_prelude(), re.MULTILINE | re.DOTALL):
        specs.append(
            f"{cell[0]}\nfunction f(x, k=2) = x * k\nnetwork N {{ x: input[4] -> h: {cell[1]}[4] -> y: output[2] }}"
        )
    return specs


@cache
def _vocabulary():
    """The names in the seeds; and whole statements, arguments and arrows, to be put where another stood."""
    text = re.sub(r"#.*", "", "\n".join(seeds()))
    patterns = [
        r"[^\W\d]\w*",
        r"(?m)^  \w.*",
        r"\w+=\w[\w.]*(?:\([^()]*\))?",
        r"<?-(?:\[.*?\]-)?>",
        r"\w+: \w+(?:\[.*?\])?",
    ]
    return {pattern: sorted(set(re.findall(pattern, text))) for pattern in patterns}


def _names():
    return next(iter(_vocabulary().values()))


def with_tokens_changed(rng):
    text = rng.choice(seeds())
    for _ in range(rng.choice([1, 1, 2, 3])):
        tokens = [token for token in TOKEN.finditer(text) if token[0][0] != "#"]
        old = rng.choice(tokens)
        match rng.randrange(10):
            case 0:
                new = rng.choice(["", f"{old[0]} {old[0]}", rng.choice(tokens)[0], old[0] + rng.choice(PASTED)])
            case 1 | 2 | 3:
                old = rng.choice([token for token in tokens if token[0][0].isdigit()] or tokens)
                new = rng.choice([*NUMBERS, *VALUES])
            case 4 | 5:
                names = [token for token in tokens if token[0].isidentifier()]
                old, new = rng.choice(names), rng.choice([rng.choice(names)[0], rng.choice(VALUES)])
            case _:
                pattern, others = rng.choice(list(_vocabulary().items()))
                old, new = rng.choice(list(re.finditer(pattern, text)) or tokens), rng.choice(others)
                if "=" in pattern or old[0].startswith(" "):
                    new = rng.choice([new, old[0] + (", " if "=" in pattern else "\n") + new])
        text = text[: old.start()] + new + text[old.end() :]
    return text


@cache
def _grammar():
    parser, rules = lark.Lark(grammar(), parser="lalr", start="file"), defaultdict(list)
    for rule in parser.rules:
        rules[rule.origin.name].append([symbol.name for symbol in rule.expansion])
    depths = {terminal.name: 0 for terminal in parser.terminals}
    while len(depths) < len(parser.terminals) + len(rules):
        ready = [name for name in rules if name not in depths and any(depths.keys() >= set(w) for w in rules[name])]
        depths |= dict.fromkeys(ready, max(depths.values()) + 1)
    for ways in rules.values():
        ways.sort(key=lambda way: max((depths[symbol] for symbol in way), default=0))
    return dict(rules), {terminal.name: terminal.pattern.value for terminal in parser.terminals}


def _derived(symbol, rng, depth=0):
    """The deeper it goes, the likelier is the way that ends soonest."""
    rules, terminals = _grammar()
    if symbol in terminals:
        choices = {"NAME": rng.choice([_names(), ["x", "y", "h"]]), "NUMBER": NUMBERS, "STRING": STRINGS}
        return [rng.choice(choices.get(symbol, [terminals[symbol]]))]
    way = rules[symbol][0] if rng.random() < (depth - 3) / 14 else rng.choice(rules[symbol])
    return [token for part in way for token in _derived(part, rng, depth + 1)]


def from_the_grammar(rng):
    """A whole file; or a few statements or arguments, put into a seed so that the checker gets to them."""
    if rng.random() < 0.3:
        return " ".join(_derived("file", rng))
    text = rng.choice(seeds())
    symbol, place = rng.choice(
        [
            ("_cell_statement", r"(?=  draw)"),
            ("_network_statement", r"(?=})"),
            ("expression", r"(?<==)[\w.]+|(?<=\[)\w+"),
        ]
    )
    old = rng.choice(list(re.finditer(place, text)) or [re.search("$", text)])
    return f"{text[: old.start()]} {' '.join(_derived(symbol, rng, 6))} {text[old.end() :]}"


def with_any_layout(text, rng):
    """The same tokens, with line breaks and comments anywhere between them."""
    return "".join(token + ("\n" if token[0] == "#" else rng.choice(GAPS)) for token in TOKEN.findall(text))


def with_a_part_repeated(rng):
    """Some tokens many times over, or nested, to find work that grows faster than the text, and recursion."""
    tokens = [token for token in TOKEN.findall(rng.choice(seeds())) if token[0] != "#"]
    start, times = rng.randrange(len(tokens)), rng.choice([30, 150, 1100])
    middle, end = start + rng.randint(1, 12), start + rng.randint(12, 16)
    parts = tokens[start:middle]
    if rng.random() < 0.5:
        names = {name for name, following in pairwise(parts) if following in (":", "=")}
        repeated = [token + str(number) * (token in names) for number in range(times) for token in parts]
        return " ".join(tokens[:start] + repeated + tokens[start:])
    nested = parts * times + tokens[middle : middle + 1] + tokens[middle + 1 : end] * times
    return " ".join(tokens[:start] + nested + tokens[end:])


def drawn_text(rng):
    text = rng.choice([with_tokens_changed, with_tokens_changed, from_the_grammar])(rng)
    return with_any_layout(text, rng) if rng.random() < 0.2 else text


def attempt(path):
    """A text that parses must format to a fixed point. Then it is checked, as it stands and with sizes from data."""
    source = read_source(path)
    parse_file(source)
    try:
        once = formatted(source)
        assert formatted(Source(source.name, once)) == once
    except nndsl.ZooError as error:
        raise AssertionError("the formatter refuses a text that parses") from error
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        spec = nndsl.load(path).spec
        shapes = {name: spec.graph.layers[name].shape or [4] for name in waiting_layers(spec.graph)}
        sized = spec.with_shapes({name: [size or 9 for size in shape] for name, shape in shapes.items()})
        assert all(weight.count is None or weight.count >= 0 for weight in sized.graph.weights.values())
        assert list(graph_lines(sized.graph))


if __name__ == "__main__":
    from driver import fuzz, mutations

    of_bytes = mutations([seed.encode() for seed in seeds()], [word.encode() for word in PASTED + NUMBERS + VALUES])

    def case(rng):
        chance = rng.random()
        return of_bytes(rng) if chance < 0.2 else (with_a_part_repeated if chance < 0.22 else drawn_text)(rng).encode()

    fuzz("specs", case, attempt, ".zoo")
