import importlib
import sys

import pytest


@pytest.mark.parametrize(
    ("module", "needed", "extra"),
    [("nndsl.sphinx", "docutils", "sphinx"), ("nndsl.plugins.mkdocs", "markdown", "mkdocs")],
)
def test_a_missing_extra_is_named(monkeypatch, module, needed, extra):
    monkeypatch.delitem(sys.modules, module, raising=False)
    monkeypatch.setitem(sys.modules, needed, None)
    with pytest.raises(ImportError, match=f"its `{extra}` extra"):
        importlib.import_module(module)
