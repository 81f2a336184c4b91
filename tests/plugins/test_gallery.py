import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

import nndsl
from nndsl.api import shipped_specs

ROOT = Path(__file__).parents[2]
gallery = SimpleNamespace(**runpy.run_path(str(ROOT / "docs" / "make_gallery.py")))


def test_the_gallery_and_the_pictures_are_current():
    assert gallery.stale(ROOT, gallery.generated(ROOT)) == [], "run `make gallery`"


def test_every_shipped_spec_stands_with_its_paper_and_picture():
    page = gallery.gallery_page()
    for name in shipped_specs():
        assert re.search(rf"`{name}`: .*\(\d{{4}}\), \".*\n\n!\[.*\]\(images/{name}\.svg\)\n\n```zoo ", page), name


def test_it_draws_what_pages_show_mends_what_changed_and_removes_orphans(tmp_path, write, monkeypatch):
    monkeypatch.setitem(gallery.refresh.__globals__, "gallery_page", lambda: gallery.image("LeNet", "lenet"))
    write("README.md", '<img src="docs/images/rbm-print-legend.svg">')
    write("docs/page.md", "![A picture](images/perceptron-dark.svg)")
    changed, orphan = write("docs/images/lenet.svg", "old"), write("docs/images/orphan.svg", "unused")
    gallery.refresh(tmp_path)
    assert not orphan.exists()
    for path, svg in {
        changed: nndsl.load("lenet").draw(),
        changed.with_stem("perceptron-dark"): nndsl.load("perceptron").draw(theme="dark"),
        changed.with_stem("rbm-print-legend"): nndsl.load("rbm").draw(theme="print", legend=True),
    }.items():
        assert path.read_text(encoding="utf-8") == svg


@pytest.mark.parametrize("name", ["lenet-sideways", "lenett", "lenet-cell", "lenet-dark-print"])
def test_a_name_that_says_nothing_drawable_is_refused(name):
    with pytest.raises(SystemExit, match=name):
        gallery.picture(name)
