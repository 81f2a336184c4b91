"""Builds real sites with MkDocs."""

import os
import re
import signal
import socket
import subprocess
import sys
from html import unescape
from urllib.request import ProxyHandler, build_opener

import pytest
from mkdocs.commands.build import build
from mkdocs.config import load_config
from mkdocs.exceptions import Abort

import nndsl

NET = 'network Net(width=3) "<b>Mine</b> & *co*" { x: input[2] -> h: hidden[width] -> y: output[1] }'
PLAIN = "markdown_extensions: [admonition]"
MATERIAL = """
theme: {name: material, font: false}
markdown_extensions:
  - admonition
  - attr_list
  - md_in_html
  - pymdownx.highlight
  - pymdownx.superfences: {preserve_tabs: true}
  - pymdownx.snippets: {base_path: [parts]}
"""


@pytest.fixture
def site(tmp_path, write, monkeypatch):
    """Builds strictly, and gives the page."""
    monkeypatch.chdir(tmp_path)

    def built(settings, page):
        write("docs/guide/page.md", page)
        build(
            load_config(str(write("mkdocs.yml", f"site_name: Site\nplugins: [search, nndsl]\n{settings}")), strict=True)
        )
        return (tmp_path / "site/guide/page/index.html").read_text(encoding="utf-8")

    return built


@pytest.mark.parametrize("settings", [PLAIN, MATERIAL], ids=["plain", "material"])
def test_fences_are_drawn_wherever_they_stand_unless_they_are_quoted(site, write, pictures, settings, tmp_path):
    write("docs/nets/net.zoo", NET)
    html = site(
        settings,
        f"""
        Words before
        ```zoo params="width=1" caption="<i>One</i> & only" alt='An "alt"' width=50% align=right name=one show=both
        {NET}
        ```
        - A list at once

        !!! note

            ~~~ {{.zoo params="width=2"}}
            {NET}
            ~~~
            and after.

        1. An item

            ```zoo ../nets/net.zoo
            ```

        - ```zoo {{/nets/net.zoo params="width=4"}}
          ```

        > ```zoo params="width=5"
        > {NET}
        > ```

        ```zoo perceptron theme=print legend
        ```

        ````markdown
        ```zoo
        in a fence
        ```
        ````

        ~~~
        ```zoo
        in tildes
        ```
        ~~~

        Indented:

            ```zoo
            in <code>
            ```

        <!--
        ```zoo
        in a comment
        ```
        -->

        ```zoo show=source
        x -> only_a_fragment
        ```

        ```zoology
        another language
        ```
        """,
    )
    networks = [nndsl.parse(NET, {"width": width}) for width in range(1, 6)]
    assert pictures(html) == [network.draw() for network in networks]
    assert pictures(html, "dark") == [network.draw(theme="dark") for network in networks]
    assert pictures(html, "themed") == [nndsl.load("perceptron").draw(theme="print", legend=True)]
    for part in (
        '<figure class="zoo-figure align-right" id="one" style="width: 50%">',
        "<figcaption>&lt;i&gt;One&lt;/i&gt; &amp; only</figcaption></figure>\n<ul>",
        "</figure><p>\nand after.</p>",
        'aria-label="An &quot;alt&quot;"',
        'Note</p>\n<figure class="zoo-figure',
        "<blockquote>\n<figure",
        '<span class="kd">network</span>',
        '<span class="n">only_a_fragment</span>',
        "../../assets/nndsl.css",
    ):
        assert part in html
    assert "<b>Mine" not in html
    assert (tmp_path / "site/assets/nndsl.css").is_file()
    text = unescape(re.sub(r"</?\w[^>]*>", "", html))
    for quoted in ("in a fence", "in tildes", "in <code>", "in a comment"):
        assert f"```zoo\n{quoted}\n```" in text
    assert "another language" in text


def test_the_labels_of_a_picture_stay_out_of_the_search_of_material(site, tmp_path):
    site(MATERIAL, "```zoo lenet caption=Findable\n```\n\nAfterwards")
    index = (tmp_path / "site/search/search_index.json").read_text(encoding="utf-8")
    assert [word in index for word in ("Findable", "Afterwards", "Convolutional")] == [True, True, False]


def test_each_error_names_its_true_line_and_fails_a_strict_build(site, write, caplog, tmp_path):
    write("docs/guide/bad.zoo", "# a comment\nnetwork A { x: input[1] -> y: outpt[1] }")
    write("parts/part.md", "one\n\ntwo\n\n```zoo\nnetwork A {\n  x: in_part }\n```\n")
    write("parts/part.zoo", "network A {\n  x: in_spec }\n")
    page = """
        ---
        title: Broken
        ---

        ````
        ```zoo
        network A {
          x: twice }
        ```
        ````

        --8<-- "part.md"

        ```zoo
        network A {
          x: twice }
        ```

        !!! note

            ```zoo
            network A {
              x: twice }
            ```

        ```zoo bad.zoo
        ```

        ```zoo
        --8<-- "part.zoo"
        ```

        ```zoo lenet veiw=layers
        ```

        ```zoo lenet width='1px"><script>'
        ```

        ```zoo lstm params="64"
        ```

        ```zoo lenet align=middle
        ```

        ```zoo lenet
        network Also {}
        ```
        """
    with pytest.raises(Abort, match="10 warnings"):
        site(MATERIAL, page)
    said = [
        re.match(r"nndsl: guide/page.md:(.*?`.*?`)", message)[1] for message in caplog.messages if "nndsl:" in message
    ]
    assert said == [
        "12: part.md:7: unknown cell or network `in_part`",
        "16: unknown cell or network `twice`",
        "23: unknown cell or network `twice`",
        f"26: {tmp_path / 'docs/guide/bad.zoo'}:2:31: unknown cell or network `outpt`",
        "30: part.zoo:2: unknown cell or network `in_spec`",
        "33: unknown option `veiw`",
        '36: `1px"><script>`',
        "39: cannot read the parameters `64`",
        "42: unknown value of `align`",
        "45: this block names `lenet`",
    ]
    assert '"><script>`' not in (tmp_path / "site/guide/page/index.html").read_text(encoding="utf-8")


def test_the_command_builds_with_no_numba(write, pictures, tmp_path):
    write("mkdocs.yml", "site_name: Site\nplugins: [search, nndsl]")
    write("docs/index.md", "```zoo lenet\n```")
    program = "import sys; sys.modules['numba'] = sys.modules['llvmlite'] = None; import mkdocs.__main__ as m; m.cli()"
    subprocess.run([sys.executable, "-c", program, "build", "--strict", "-q"], cwd=tmp_path, check=True)
    assert pictures((tmp_path / "site/index.html").read_text(encoding="utf-8")) == [nndsl.load("lenet").draw()]


def test_serving_follows_a_spec_and_its_imports_outside_the_docs(write, start, wait_for):
    write("mkdocs.yml", "site_name: Site\nplugins: [nndsl]")
    write("docs/index.md", "```zoo ../specs/net.zoo\n```")
    write("specs/net.zoo", "network First { x: input[1] -> y: output[1] }")
    write("cells/mine.zoo", "cell mine { ports x; out = broken; draw pink }")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    process, log = start("mkdocs", "serve", "--livereload", "-a", address)

    def page():
        with build_opener(ProxyHandler({})).open(f"http://{address}/") as reply:
            return reply.read().decode()

    wait_for(lambda: "Serving on" in log())
    assert "<title>First</title>" in page()
    write("specs/net.zoo", 'import "../cells/mine.zoo"\nnetwork N { x: input[1] -> h: mine[2] -> y: output[1] }')
    wait_for(lambda: "`broken`" in page())
    write("cells/mine.zoo", "cell mine { ports x; out = x; draw pink }")
    wait_for(lambda: "#FF99FF" in page())
    process.send_signal(signal.SIGINT if os.name == "posix" else signal.SIGTERM)
    process.wait(60)


def test_cells_are_drawn_with_no_network(site, pictures, lone_cells):
    text, own, leaky = lone_cells
    fences = [f"view=cell\n{text}", "../mine.zoo view=cell", 'leaky view=cell params="rate=0.25"']
    assert pictures(site(PLAIN, "".join(f"```zoo {fence}\n```\n\n" for fence in fences))) == [own, own, leaky]
