"""Builds real sites with Sphinx."""

import io
import os
import re
import subprocess
import sys
import time

import pytest
from sphinx.application import Sphinx
from sphinx.util.docutils import docutils_namespace, patch_docutils

import nndsl

NET = 'network Net(width=3) "<b>Mine</b> & co" { x: input[2] -> h: hidden[width] -> y: output[1] }'
CONF = 'extensions = ["nndsl.sphinx", "myst_parser"]; numfig = True; myst_fence_as_directive = ["zoo"]\n'
CONF += 'exclude_patterns = ["parts"]; project = "Site"; version = "1"; copyright = "nobody"'
FIGURE = f"""
    Title
    =====

    See :numref:`mine`.

    .. zoo::
       :caption: A *small* one
       :name: mine
       :alt: Two "in" & one out
       :width: 50%
       :align: right
       :params: width=2 * 2
       :show: both

       {NET}

    .. zoo:: perceptron
       :theme: print
       :legend:
       :width: 200
    """


@pytest.fixture
def site(tmp_path, write):
    """Builds `docs/` strictly; gives the status, the warnings and the index page."""
    write("docs/conf.py", CONF)

    def built(builder="html", page="index.html"):
        docs, out, warnings = tmp_path / "docs", tmp_path / builder, io.StringIO()
        with patch_docutils(docs), docutils_namespace():
            app = Sphinx(
                docs, docs, out, tmp_path / "trees", builder, status=None, warning=warnings, warningiserror=True
            )
            app.build()
        said = re.sub(r"\x1b\[[\d;]*m", "", warnings.getvalue()).replace(f"{docs}{os.sep}", "")
        return app.statuscode, said, (out / page).read_text(encoding="utf-8")

    return built


def test_a_figure_in_html_then_in_the_other_formats_from_the_same_reading(site, write, pictures, tmp_path):
    write("docs/index.rst", FIGURE)
    status, warnings, html = site()
    assert (status, warnings) == (0, "")
    network = nndsl.parse(NET, {"width": 4})
    assert pictures(html) == [network.draw()]
    assert pictures(html, "dark") == [network.draw(theme="dark")]
    assert pictures(html, "themed") == [nndsl.load("perceptron").draw(theme="print", legend=True)]
    assert "<b>Mine" not in html
    assert re.search(r'<figure class="zoo-figure align-right" id="[^"]*" style="width: 50%', html)
    for part in ('href="#mine"', "Fig. 1", "<em>small</em>", 'aria-label="Two &quot;in&quot; &amp; one out"'):
        assert part in html
    assert '<span class="kd">network</span>' in html
    assert "_static/nndsl.css" in html
    assert (tmp_path / "html/_static/nndsl.css").is_file()

    status, warnings, tex = site("latex", "site.tex")
    assert (status, warnings) == (0, "")
    files = re.findall(r"\\sphinxincludegraphics(?:\[.*?\])?\{\{(zoo-\w+)\}\.pdf\}", tex)
    assert [(tmp_path / "latex" / f"{name}.pdf").read_bytes()[:4] for name in files] == [b"%PDF"] * 2
    assert re.search(r"\\caption\{A \\sphinxstyleemphasis\{small\} one\}.*index:mine", tex)
    assert re.search(r"(?s)wrapfigure\}\{r\}\{0.500\\linewidth\}.*\[width=1.000\\linewidth\].*\[width=200", tex)

    status, warnings, xhtml = site("epub", "index.xhtml")
    assert status == 0, warnings
    assert [(tmp_path / "epub" / name).exists() for name in re.findall(r'src="(.*?\.png)"', xhtml)] == [True] * 2
    assert "[image: Perceptron (P)]" in site("text", "index.txt")[2]


def test_files_imports_posters_and_myst(site, write, pictures):
    first = write("docs/nets/two.zoo", f"{NET}\nnetwork Other {{ a: input[1] -> b: output[1] }}")
    write("docs/nets/cells.zoo", "cell mine { ports x; out = x; draw pink }")
    write(
        "docs/index.md",
        """
        # Title

        ```{zoo} /nets/two.zoo
        :network: Net
        ```

        ```{zoo} nets/two.zoo perceptron
        ```

        ```zoo
        import "nets/cells.zoo"
        network Own { x: input[1] -> h: mine[2] -> y: output[1] }
        ```

        ```{zoo}
        :show: source
        x -> only_a_fragment
        ```
        """,
    )
    status, warnings, html = site()
    assert (status, warnings) == (0, "")
    chosen, poster, own = pictures(html)
    assert chosen == nndsl.load(first, network="Net").draw()
    assert "<title>Other; Perceptron (P)</title>" in poster
    assert "#FF99FF" in own
    assert '<span class="n">only_a_fragment</span>' in html


def test_each_view_and_a_cell_with_no_network(site, write, pictures):
    blocks = [f"lstm\n   :view: {view}" for view in ("layers", "unrolled")] + ["lstm\n   :view: cell\n   :cell: output"]
    blocks.append("\n   :view: cell\n\n   cell alone { ports x; out = tanh(x) * out@1 }")
    write("docs/index.rst", "".join(f".. zoo:: {block}\n\n" for block in blocks))
    status, warnings, html = site()
    assert (status, warnings) == (0, "")
    *views, alone = pictures(html)
    draw = nndsl.load("lstm").draw
    assert views == [draw(view="layers"), draw(view="unrolled"), draw(view="cell", cell="output")]
    assert re.search("<title>.*alone", alone)


def test_each_error_names_its_true_line_and_fails_every_strict_build(site, write):
    write("docs/bad.zoo", "# a comment\nnetwork A { x: input[1] -> y: outpt[1] }")
    write("docs/parts/part.rst", "skipped\n\nskipped\n\n.. zoo::\n\n   network A {\n     x: in_part }\n")
    write("docs/parts/part.md", "text\n\n```{zoo}\nnetwork A {\n  x: in_md_part }\n```\n")
    write(
        "docs/index.rst",
        """
        :tocdepth: 2

        .. toctree::

           other

        .. note::

           .. zoo::
              :view: zoo

              network A {
                x: inpt[1] -> y: output[1]
              }

        .. zoo:: bad.zoo

        .. include:: parts/part.rst
           :start-line: 4

        .. zoo:: lenett

        .. zoo:: lenet
           :view: sideways

        .. zoo::

        .. zoo:: "lenet

        .. zoo::
           network A { x: input }
        """,
    )
    write(
        "docs/other.md",
        """
        ---
        tocdepth: 2
        ---
        # Other

        ```{zoo}
        :caption: Broken

        network A {
          x: in_md }
        ```

        ```{include} parts/part.md
        ```
        """,
    )
    for _ in range(2):
        status, warnings, _ = site()
        assert status == 1
        assert re.findall(r"(?m)^(\S+): WARNING: (.*?`.*?`|.*)", warnings) == [
            ("index.rst:13", "unknown cell or network `inpt`"),
            ("index.rst:16", "bad.zoo:2:31: unknown cell or network `outpt`"),
            ("parts/part.rst:8", "unknown cell or network `in_part`"),
            ("index.rst:21", "there is no file or shipped spec called lenett"),
            ("index.rst:23", "unknown view `sideways`"),
            ("index.rst:26", "this block is empty"),
            ("index.rst:28", 'a quote is not closed in `"lenet`'),
            ("index.rst:30", "a spec stands where its file's name would"),
            ("other.md:10", "unknown cell or network `in_md`"),
            ("parts/part.md:5", "unknown cell or network `in_md_part`"),
        ]
        assert " 13 |   x: inpt[1] -> y: output[1]" in warnings


def test_a_changed_import_redraws_only_the_pages_that_use_it(site, write, pictures, tmp_path):
    write("docs/index.rst", "Title\n=====\n\n.. zoo:: ../specs/net.zoo\n")
    write("docs/apart.rst", ":orphan:\n\n.. zoo:: perceptron\n")
    write("specs/net.zoo", 'import "cells.zoo"\nnetwork N { x: input[1] -> h: mine[2] -> y: output[1] }')
    write("specs/cells.zoo", "cell mine { ports x; out = x; draw pink }")
    assert "#FF99FF" in pictures(site()[2])[0]
    read = (tmp_path / "trees/apart.doctree").stat().st_mtime_ns
    os.utime(write("specs/cells.zoo", "cell mine { ports x; out = x; draw blue }"), (time.time() + 1,) * 2)
    assert "#0099FF" in pictures(site()[2])[0]
    assert (tmp_path / "trees/apart.doctree").stat().st_mtime_ns == read


def test_a_parallel_build_needs_no_numba(write, pictures, tmp_path):
    write("docs/conf.py", f"{CONF}\nimport sys; sys.modules['numba'] = sys.modules['llvmlite'] = None")
    write("docs/index.rst", "Title\n=====\n\n.. toctree::\n   :glob:\n\n   page*\n")
    for width in range(1, 8):
        write(f"docs/page{width}.rst", f"Page\n====\n\n.. zoo::\n   :params: width={width}\n\n   {NET}\n")
    subprocess.run([sys.executable, "-m", "sphinx", "-qW", "-j2", "docs", "out"], cwd=tmp_path, check=True)
    for width in range(1, 8):
        html = (tmp_path / f"out/page{width}.html").read_text(encoding="utf-8")
        assert pictures(html) == [nndsl.parse(NET, {"width": width}).draw()]


def test_cells_are_drawn_with_no_network(site, write, pictures, lone_cells):
    text, own, leaky = lone_cells
    view = "\n   :view: cell\n"
    blocks = [
        f".. zoo::{view}\n   {text}\n",
        f".. zoo:: mine.zoo{view}",
        f".. zoo:: leaky{view}   :params: rate=0.25\n",
    ]
    write("docs/index.rst", "\n".join(["Title\n=====\n", *blocks]))
    status, warnings, html = site()
    assert (status, warnings, pictures(html)) == (0, "", [own, own, leaky])


def test_a_letter_that_no_font_has_is_a_warning_in_latex(site, write):
    write("docs/index.rst", 'Title\n=====\n\n.. zoo::\n\n   network N "\u0378" { x: input[1] -> y: output[1] }\n')
    status, warnings, _ = site("latex", "site.tex")
    assert status == 1
    assert "index.rst:4: WARNING: no installed font" in warnings


def test_the_name_of_the_package_does_for_that_of_the_extension(site, write):
    write("docs/conf.py", 'extensions = ["nndsl"]')
    write("docs/index.rst", ".. zoo:: perceptron")
    status, said, page = site()
    assert (status, said) == (0, "")
    assert "<svg" in page
