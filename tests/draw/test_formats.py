"""PNG, PDF and DOT."""

import os
import re
import struct
import subprocess
import sys
import zlib
from xml.etree import ElementTree

import pytest
import vl_convert

import nndsl
from nndsl.draw.text import FONT, _wrapped, text_width
from nndsl.draw.writers.svg import LONGEST_PDF, LONGEST_PNG


def size_of(svg: str) -> tuple[int, int]:
    root = ElementTree.fromstring(svg)
    return int(root.get("width")), int(root.get("height"))


def png_size(content: bytes) -> tuple[int, int]:
    assert content.startswith(b"\x89PNG")
    return struct.unpack(">II", content[16:24])


def page_size(content: bytes) -> tuple[float, ...]:
    return tuple(map(float, re.search(rb"/MediaBox \[0 0 (\S+) (\S+)\]", content).groups()))


def test_a_png_has_two_pixels_to_a_unit_and_a_pdf_one_point(tmp_path):
    network = nndsl.load("lstm")
    width, height = size_of(network.draw(tmp_path / "n.png"))
    network.draw(tmp_path / "n.pdf")
    assert png_size((tmp_path / "n.png").read_bytes()) == (2 * width, 2 * height)
    assert page_size((tmp_path / "n.pdf").read_bytes()) == (width, height)


def test_a_huge_picture_is_scaled_to_what_viewers_open(tmp_path):
    chain = " -> ".join(f"h{number}: hidden[1]" for number in range(450))
    network = nndsl.parse(f"network N {{ x: input[1] -> {chain} -> y: output[1] }}")
    assert size_of(network.draw(tmp_path / "n.png"))[0] > LONGEST_PNG
    network.draw(tmp_path / "n.pdf")
    assert png_size((tmp_path / "n.png").read_bytes())[0] == LONGEST_PNG
    assert page_size((tmp_path / "n.pdf").read_bytes())[0] == LONGEST_PDF


@pytest.mark.parametrize("suffix", [".png", ".pdf", ".dot"])
def test_a_spec_always_gives_the_same_bytes(tmp_path, suffix):
    paths = [tmp_path / f"{number}{suffix}" for number in range(8)]
    for path in paths:
        nndsl.load("perceptron").draw(path)
    assert len({path.read_bytes() for path in paths}) == 1


def test_text_needs_no_font_from_the_system(tmp_path):
    (tmp_path / "fonts.conf").write_text(f"<fontconfig><dir>{tmp_path}</dir></fontconfig>")
    command = [sys.executable, "-m", "nndsl", "draw", "perceptron", "-o", tmp_path / "n.pdf"]
    subprocess.run(command, env=os.environ | {"FONTCONFIG_FILE": str(tmp_path / "fonts.conf")}, check=True)
    content = (tmp_path / "n.pdf").read_bytes()
    assert b"LiberationSans" in content
    assert b"/FontFile" in content


@pytest.mark.parametrize("bold", [False, True])
@pytest.mark.parametrize("text", ["Hidden layer (HL)", "illicit 128\N{MULTIPLICATION SIGN}28", "Нейронная сеть"])
def test_text_is_as_wide_as_the_renderer_makes_it(text, bold):
    """Looks for the last ink in a picture that is one pixel high."""
    weight = "bold" if bold else "normal"
    png = vl_convert.svg_to_png(
        '<svg xmlns="http://www.w3.org/2000/svg" width="2000" height="1">'
        f'<text y="30" font-size="100" font-family="{FONT}" font-weight="{weight}">{text}</text></svg>'
    )
    start = png.index(b"IDAT")
    (length,) = struct.unpack(">I", png[start - 4 : start])
    row = zlib.decompress(png[start + 4 : start + 4 + length])[1:]
    inked = len(row.rstrip(b"\0")) / 4
    assert inked <= text_width(text, 100, bold) <= 1.04 * inked


def dot_of(tmp_path, text: str) -> str:
    nndsl.parse(text).draw(tmp_path / "n.dot")
    return (tmp_path / "n.dot").read_text(encoding="utf-8")


def test_dot_has_every_unit_and_edge(tmp_path):
    dot = dot_of(tmp_path, "network N { x: input[2] -> h: lstm[3] -> y: output[1]; y -[delayed]-> h }")
    assert len(re.findall(r"shape=(?:double)?circle", dot)) == 6
    assert dot.count(" -> ") == 6 + 3 + 3 + 3
    assert dot.count("style=dashed") == 3


@pytest.mark.parametrize(
    ("title", "label"),
    [(r"<b>x</b>", '"<b>x</b>"'), (r"a \"b\" \\N\\", r'"a \"b\" \\N\\"'), ("&lt; 网络", '"&amp;lt; 网络"')],
)
def test_a_title_stays_text_in_dot(tmp_path, title, label):
    assert f"label={label} " in dot_of(tmp_path, f'network N "{title}" {{ node: input[1] -> graph: output[1] }}')


@pytest.mark.parametrize("suffix", [".png", ".pdf"])
def test_a_letter_that_no_font_has_is_refused(tmp_path, suffix):
    spec = 'network N "{}" {{ x: input[1] -> y: output[1] }}'
    with pytest.raises(nndsl.ZooError, match=r"no installed font has the letter .* \(U\+0378\)"):
        nndsl.parse(spec.format("a \u0378")).draw(tmp_path / f"n{suffix}")  # Unicode has not assigned it
    assert not list(tmp_path.iterdir())
    nndsl.parse(spec.format("Сеть\N{NO-BREAK SPACE}λ\N{ZERO WIDTH JOINER}")).draw(tmp_path / f"n{suffix}")
    assert (tmp_path / f"n{suffix}").is_file()


def test_a_line_breaks_in_a_dotted_name_but_not_at_a_decimal_point():
    assert _wrapped("it is 0.99", 12, text_width("it is 0.9", 12, False), False) == ["it is", "0.99"]
    assert _wrapped("blocks.2.y", 12, text_width("blocks.2", 12, False), False) == ["blocks.", "2.y"]
