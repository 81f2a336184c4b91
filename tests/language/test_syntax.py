import logging
import math

import lark
import pytest

import nndsl
from nndsl.syntax.parser import grammar

KEYWORDS = (
    *("import", "function", "cell", "network", "train", "settle"),
    *("ports", "loop", "param", "start", "running", "penalty", "role", "feed", "draw", "circle", "triangle"),
)
PLAIN = '# A comment.\nnetwork N "Title" {\n  x: input[2] # another\n    -> y: output[3]\n}\n'


def conflicts(text, starts, caplog):
    """Lark settles a shift/reduce conflict silently, but for a line in its debugging log."""
    caplog.clear()
    with caplog.at_level(logging.DEBUG, logger="lark"):
        lark.Lark(text, parser="lalr", start=starts, debug=True)
    return [message for message in caplog.messages if "conflict" in message]


def test_the_grammar_has_no_conflicts(caplog):
    assert conflicts('start: start "+" start | "1"', ["start"], caplog)
    assert not conflicts(grammar(), ["file", "expression"], caplog)


@pytest.mark.parametrize("word", KEYWORDS)
def test_no_word_is_reserved(word):
    network = nndsl.parse(f"""
        cell c {{
          ports x
          out = tanh(x)
          {word} = 2 * out
          penalty {word}
        }}
        network N({word}=3) {{
          h: c[{word}]()
          {word}: input[2]
          {word} -> h -> y: output(target={word})
          train backprop()
        }}""")
    assert set(network.spec.graph.weights) == {f"{word}->h", "h.bias", "h->y", "y.bias"}
    assert list(network.spec.graph.layers["h"].cell.values) == ["out", word]
    looped = f"cell c {{ ports {word}; loop out -[delayed]-> {word}; out = {word} }}"
    assert (
        f"h@1->h.{word}"
        in nndsl.parse(f"{looped} network N {{ x: input[1] -> h: c[2] -> y: output[1] }}").spec.graph.weights
    )


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + PLAIN,
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace(" ", "\t"),
        PLAIN.replace(" ", "\N{NO-BREAK SPACE}"),
        PLAIN.rstrip(),
        'network N"Title"{;x:input[2,]->y:output[3]();;};',
    ],
    ids=["mark", "crlf", "cr", "tabs", "no-break spaces", "no last line break", "packed"],
)
def test_layout_changes_nothing(text, tmp_path):
    path = tmp_path / "spec.zoo"
    path.write_bytes(text.encode())
    for network in (nndsl.parse(text), nndsl.load(path)):
        assert network.title == "Title"
        assert dict(network.graph.nodes(data="shape")) == {"x": (2,), "y": (3,)}


def test_a_place_is_the_same_in_a_file_from_windows(tmp_path):
    path = tmp_path / "spec.zoo"
    path.write_bytes(PLAIN.replace("output", "outptu").replace("\n", "\r\n").encode("utf-8-sig"))
    with pytest.raises(nndsl.ZooError) as caught:
        nndsl.load(path)
    assert str(caught.value).startswith(f"{path}:4:11: ")


@pytest.mark.parametrize("name", ["größe", "вход", "入力", "इनपुट", "مدخل", "_1"])
def test_names_in_any_script(name):
    network = nndsl.parse(f"network {name} {{ {name}: input[2] -> y: output[1] }}")
    assert network.name == name
    assert f"{name}->y" in network.spec.graph.weights


def test_composed_and_decomposed_accents_are_one_name():
    network = nndsl.parse("network N { caf\u00e9: input[2]; cafe\u0301 -> y: output[1] }")
    assert list(network.graph.edges()) == [("caf\u00e9", "y")]


def test_a_title_is_kept_as_typed():
    network = nndsl.parse(r'network N "a < b & \"c\" {#} \\" { x: input[2] -> y: output[1] }')
    assert network.title == 'a < b & "c" {#} \\'


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("1 + 2 * 3", 7),
        ("8 - 2 - 1", 5),
        ("8 / 2 / 2", 2),
        ("2 ^ 3 ^ 2", 512),
        ("-2 ^ 2", -4),
        ("2 ^ -1", 0.5),
        ("1 + 1 == 2", 1),
        ("1<-1", 0),
        (".5e1 + 1.", 6),
        ("where(true, pi, 0)", math.pi),
        ("leaky_relu(-2, slope=0.25)", -0.5),
        ("gelu(1)", 0.8413447460685429),
    ],
)
def test_arithmetic(expression, value):
    network = nndsl.parse(f"network N(n={expression}) {{ x: input[2] -> y: output[1] }}")
    assert network.spec.scope.values["n"] == pytest.approx(value)


@pytest.mark.parametrize("unseen", "\u200b\u200c\u200d\u200e\u00ad\u2060\ufeff", ids=ascii)
def test_invisible_characters_count_for_nothing(unseen):
    text = "|network| N {| in|let|: in|put[|2|] |->| y|: output[3] }|".replace("|", unseen)
    assert list(nndsl.parse(text).graph.edges()) == [("inlet", "y")]


@pytest.mark.parametrize(
    ("plain", "pasted", "hint"),
    [
        *(("->", arrow, "write `->`") for arrow in "\u2192\u27f6\u21d2\u2794\u279c\u2b95"),
        *(("->", f"{dash}>", "write `-`") for dash in "\u2010\u2011\u2013\u2014\u2212"),
        *(('"Title"', f"{quote}Title{quote}", 'write `"`') for quote in "\u201c\u201e\u2018\u00ab'`"),
        ("->", "<\u2013>", "write `-`"),
        ("->", "\u2194", "write `<->`"),
        ("->", "\u2190", "arrows point to the right: `source -> target`"),
        ('"Title"', '"Title\u201d', 'end it with `"`, not `\u201d`'),
        ("[2]", "[2\u00d72]", "write `*` for a product, or `,` between sizes"),
        ("[2]", "[n\u00d72]", "write `*` for a product, or `,` between sizes"),
        ("[2]", "[2\u00b2]", "a power is written `^`"),
        ("[2]", "[\u0968]", "write `2`"),
        ("[2]", "[1 \u2264 2]", "write `<=`"),
        ("x:", "x\uff1a", "write `:`"),
        ("x:", "x\u202e:", "remove it, or start a comment with `#`"),
    ],
    ids=ascii,
)
def test_what_was_pasted_gets_a_hint(plain, pasted, hint):
    with pytest.raises(nndsl.ZooError) as caught:
        nndsl.parse(PLAIN.replace(plain, pasted))
    assert caught.value.hint == hint


@pytest.mark.parametrize(
    ("name", "columns"),
    [
        ("入力", 4),
        ("ชั้นน้ำ", 4),
        ("इनपुट", 4),
        ("cafe\u0301", 4),
        ("\u110b\u1175\u11b8", 2),
        ("a\u200bb\u00adc", 3),
        ("\tx", 5),
    ],
    ids=ascii,
)
def test_carets_stand_under_the_mistake(name, columns):
    with pytest.raises(nndsl.ZooError) as caught:
        nndsl.parse(f"network N {{\n{name}: 出力[2] }}")
    assert str(caught.value).splitlines()[2] == "   | " + " " * (columns + 2) + "^^^^"
