"""The manual builds as a site, and the README leads to it."""

import re

from processes import ROOT, output_of, start


def test_the_site_builds_strictly_draws_its_specs_and_fetches_nothing(tmp_path):
    output_of(start("-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path))
    pages = {page.stem: page.read_text(encoding="utf-8") for page in tmp_path.glob("*.html")}
    for name in ("index", "tutorial", "cells", "gallery", "views"):
        assert 'class="zoo-dark"' in pages[name], name
    assert "<code>--target cpu|cuda|reference</code>" in pages["command-line"]
    assert re.findall(r'<(?:link|script|img)\b[^>]*(?:href|src)="(?:https?:)?//[^>]*', "".join(pages.values())) == []


def test_the_readme_links_to_each_page_and_to_nothing_that_is_missing():
    prose = re.sub(r"(?s)```.*?```", "", (ROOT / "README.md").read_text(encoding="utf-8"))
    links = set(re.findall(r'(?:\]\(|src="|srcset=")([\w./-]+)', prose))
    assert {link for link in links if not (ROOT / link).exists()} == set()
    assert {f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md")} - links == set()
