"""The SVG text, and the call that makes it."""

import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

import nndsl
from nndsl.draw.picture import VIEWS, draw
from nndsl.draw.themes import THEMES

HERE = Path(__file__).parent
SVG = "{http://www.w3.org/2000/svg}"
PICTURES = {spec.with_suffix(".svg"): spec for spec in sorted((HERE / "golden").glob("*.zoo"))}


def words(svg: str, tag: str) -> list[str]:
    return [element.text for element in ElementTree.fromstring(svg).iter(SVG + tag)]


def titled(title: str) -> nndsl.Network:
    quoted = title.replace("\\", "\\\\").replace('"', '\\"')
    return nndsl.parse(f'network N "{quoted}" {{ вход: input[1] -> 出力: output[1] }}')


@pytest.mark.parametrize("picture", PICTURES, ids=lambda picture: picture.name)
def test_kept_pictures_are_up_to_date(picture):
    spec = PICTURES[picture]
    assert nndsl.load(spec).draw() == picture.read_text(encoding="utf-8"), f"run: nndsl draw {spec} -o {picture}"


@pytest.mark.parametrize("title", ["a < b & \"c\" {d} 'e' \\n", "</title><g/> ]]> &amp;", "شبكة नेटवर्क 网络 🧠", "a  b"])
def test_titles_and_names_are_shown_as_typed(title):
    svg = titled(title).draw()
    assert words(svg, "title") == [title]
    assert {title, "вход", "出力"} <= set(words(svg, "text"))


def test_characters_that_xml_forbids_are_spelled_out(tmp_path):
    titled("a\x00b\x1bc\uffff").draw(tmp_path / "n.svg")
    svg = (tmp_path / "n.svg").read_text(encoding="utf-8")
    assert words(svg, "title")[0] == words(svg, "text")[0] == r"a\x00b\x1bc\uffff"


def test_a_long_title_is_wrapped_and_loses_nothing():
    title = " ".join(["word"] * 40)
    lines = [text for text in words(titled(title).draw(), "text") if "word" in text]
    assert len(lines) > 1
    assert " ".join(lines) == title


def test_several_networks_make_one_described_picture():
    graphs = [nndsl.parse(f"network {name} {{ x: input -> y: output[2] }}").spec.graph for name in "AB"]
    svg = draw(graphs)
    assert words(svg, "title") == ["A; B"]
    sentence = "The network {} has 2 layers. From left to right: x (input, from data), y (output, 2)."
    assert words(svg, "desc") == [" ".join(sentence.format(name) for name in "AB")]


@pytest.mark.parametrize("hash_seed", ["1", "2"])
def test_a_fresh_process_draws_the_same_bytes_without_numba_or_numpy(hash_seed):
    spec = HERE / "golden" / "reservoir.zoo"
    program = (
        "import sys, nndsl; sys.stdout.buffer.write(nndsl.load(sys.argv[1]).draw().encode());"
        "assert not {'numba', 'numpy', 'scipy', 'graphviz', 'vl_convert'} & set(sys.modules)"
    )
    environment = os.environ | {"PYTHONHASHSEED": hash_seed}
    done = subprocess.run([sys.executable, "-c", program, spec], env=environment, capture_output=True, check=True)
    assert done.stdout.decode() == nndsl.load(spec).draw()


def test_the_file_holds_what_is_returned(tmp_path):
    path = tmp_path / "picture.SVG"
    assert titled("网络").draw(path).encode() == path.read_bytes()


@pytest.mark.parametrize(
    ("name", "view", "message"),
    [
        ("n.gif", "zoo", "cannot tell the format"),
        ("n", "zoo", "cannot tell the format"),
        ("n.svg", "layer", "did you mean `layers`"),
        ("missing/n.svg", "zoo", "cannot write"),
    ],
)
def test_refusals_say_why_and_write_nothing(tmp_path, name, view, message):
    with pytest.raises(nndsl.ZooError, match=message):
        titled("t").draw(tmp_path / name, view=view)
    assert not list(tmp_path.iterdir())


def test_no_networks_is_an_error():
    with pytest.raises(nndsl.ZooError, match="no network"):
        draw([])


def test_an_unknown_theme_and_a_stray_cell_are_errors():
    with pytest.raises(nndsl.ZooError, match="did you mean `colorblind`"):
        titled("t").draw(theme="colourblind")
    with pytest.raises(nndsl.ZooError, match="only in the `cell` view"):
        titled("t").draw(cell="lstm")


def luminance(colour: str) -> float:
    shares = (byte / 255 for byte in bytes.fromhex(colour[1:]))
    red, green, blue = (share / 12.92 if share <= 0.04045 else ((share + 0.055) / 1.055) ** 2.4 for share in shares)
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue


def contrast(*colours: str) -> float:
    """As the Web Content Accessibility Guidelines define it."""
    dark, light = sorted(map(luminance, colours))
    return (light + 0.05) / (dark + 0.05)


@pytest.mark.parametrize("name", THEMES)
def test_text_and_marks_stand_out_in_every_theme(name):
    theme, root = THEMES[name], ElementTree.fromstring(nndsl.load("lstm").draw(theme=name, legend=True))
    paper = root.find(SVG + "rect").get("fill")
    assert all(contrast(text.get("fill"), paper) >= 4.5 for text in root.iter(SVG + "text"))
    assert all(contrast(theme.ink_on(colour), fill) >= 4.5 for colour, fill in theme.fills.items())
    assert {theme.fills[colour] for colour in ("yellow", "blue")} <= {c.get("fill") for c in root.iter(SVG + "circle")}


def test_the_legend_lists_just_what_is_in_use():
    network = nndsl.parse(
        "cell odd { ports x; out = x; draw pink triangle }"
        "network N { x: noisy[2] -[fixed]-> h: gru[2] -> o: odd[2] -> y: output[1] }"
    )
    plain, file_errors = (words(network.draw(legend=legend), "text") for legend in (False, True))
    assert file_errors == [*plain, "Noisy input", "Output", "Gated memory", "odd", "Fixed: never trained"]


def test_a_poster_has_one_legend_and_a_credit():
    graphs = [nndsl.load(name).spec.graph for name in ("lstm", "gru", "hopfield")]
    text = words(draw(graphs, legend=True), "text")
    assert text.count("Input") == text.count("Backfed input") == 1
    assert "Neural Network Zoo" in text[-1]


def test_every_view_has_the_same_kind_of_title():
    network = nndsl.load("lstm")
    titles = [ElementTree.fromstring(network.draw(view=view)).find(f".//{SVG}text") for view in VIEWS]
    assert {(title.get("font-size"), title.get("font-weight")) for title in titles} == {("22", "bold")}


@pytest.mark.parametrize("view", VIEWS)
def test_a_picture_does_not_depend_on_how_sum_rounds(view, monkeypatch):
    """`sum` makes up for its rounding errors from Python 3.12 on, so drawing gives it whole numbers only."""

    def whole_sum(numbers, start=0, plain=sum):
        total = plain(numbers, start)
        assert not isinstance(total, float)
        return total

    graphs = [
        nndsl.load(name).spec.graph for name in ("transformer", "echo_state", "bidirectional", "recursive", "gru")
    ]
    usual = draw(graphs, view=view, legend=True)
    monkeypatch.setattr("builtins.sum", whole_sum)
    assert draw(graphs, view=view, legend=True) == usual
