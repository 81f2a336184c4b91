"""Each case in `formatting.txt` is `=== title`, a text, `---` and how it is formatted."""

import random
import re
from importlib.resources import files
from pathlib import Path

import pytest
from fuzzing.specs import TOKEN, drawn_text, seeds, with_any_layout
from sampling import cases

from nndsl import ZooError
from nndsl.api import shipped_specs
from nndsl.errors import Source
from nndsl.syntax import formatter
from nndsl.syntax.parser import parse_file

CASES = [
    pytest.param(*body.split("---\n"), id=title)
    for case in Path(__file__).with_name("formatting.txt").read_text(encoding="utf-8").split("=== ")[1:]
    for title, body in [(case.rstrip() + "\n").split("\n", 1)]
]
SHIPPED = [
    *shipped_specs().values(),
    files("nndsl.graph") / "prelude.zoo",
    files("nndsl.data") / "samples/penguins.zoo",
]


def formatted(text):
    return formatter.formatted(Source("a.zoo", text))


def tree_of(text):
    return parse_file(Source("a.zoo", text))


def comments_in(text):
    return [token.rstrip() for token in TOKEN.findall(text) if token.startswith("#")]


@pytest.mark.parametrize(("text", "expected"), CASES)
def test_layout(text, expected):
    assert formatted(text) == expected
    assert formatted(expected) == expected


def test_shipped_specs_are_formatted():
    texts = {path.name: path.read_text(encoding="utf-8") for path in SHIPPED}
    assert [name for name, text in texts.items() if formatted(text) != text] == []


@cases("count", [150, 600], [150])
def test_any_text_keeps_its_tree_and_comments_and_comes_to_rest(count):
    tried = 0
    for seed in range(count):
        rng = random.Random(seed)
        text = with_any_layout(drawn_text(rng), rng)
        try:
            before = tree_of(text)
        except ZooError:
            continue
        once, tried = formatted(text), tried + 1
        assert (tree_of(once), comments_in(once)) == (before, comments_in(text)), seed
        assert formatted(once) == once, seed
        assert not re.search(r"[ \t]\n|\n\n\n", once), seed
    assert tried > count / 2


def test_spaces_and_indents_make_no_difference():
    for text in seeds():
        assert formatted(re.sub(r'(#.*|".*")|\s+?', lambda m: m[1] or m[0] + " \t", text)) == formatted(text)


def test_long_lines_fit():
    items, product, total, chain = (sign.join(f"p{n}" for n in range(80)) for sign in (",", "*", "+", "->"))
    text = f"""cell c({items}) {{ ports {items}; out = f({product}) - {total} }}
        network N {{ {chain}; train cd(on=[{items}], rate=1) }}"""
    assert max(map(len, formatted(text).splitlines())) <= 120


@pytest.mark.parametrize(
    "body", ["f(" * 200 + "x" + ")" * 200, "( # why\n" * 3000 + "x" + ")" * 3000], ids=["calls", "tall"]
)
def test_the_deepest_texts_stay_small(body):
    once = formatted(f"function g(x)={body}")
    assert len(once) < 20 * len(body)
    assert formatted(once) == once


@pytest.mark.parametrize(("old", "new"), [("[2]", "[3]"), ("# why", "")])
def test_a_result_that_means_something_else_is_refused(monkeypatch, old, new):
    aligned = formatter._align_comments
    monkeypatch.setattr(formatter, "_align_comments", lambda rows: (line.replace(old, new) for line in aligned(rows)))
    with pytest.raises(ZooError, match="without changing it"):
        formatted("network N { x: input[2] -> y: output[1] } # why")
