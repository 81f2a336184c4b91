"""Each golden file holds cases: `=== title`, a bad spec, `---` and its message.

To add one, write it with no message, run with `NNDSL_REWRITE_GOLDEN=1`, and read the difference.
"""

import os
import re
from pathlib import Path

import pytest

import nndsl

GOLDEN = sorted(Path(__file__).with_name("golden").glob("*.txt"))
CASE = re.compile(r"^=== (.*?)\n(.*?)\n---\n", re.MULTILINE | re.DOTALL)


def message_for(title, spec):
    try:
        nndsl.parse(spec)
    except nndsl.ZooError as error:
        assert error.span and error.span.source.text == spec, f"{title}: no place in the spec"
        assert error.hint, f"{title}: no hint"
        return str(error)
    pytest.fail(f"{title}: accepted")


@pytest.mark.parametrize("path", GOLDEN, ids=lambda path: path.stem)
def test_messages(path):
    cases = CASE.findall(path.read_text(encoding="utf-8"))
    actual = "\n".join(f"=== {title}\n{spec}\n---\n{message_for(title, spec)}\n" for title, spec in cases)
    if os.environ.get("NNDSL_REWRITE_GOLDEN"):
        path.write_text(actual, encoding="utf-8")
    assert actual == path.read_text(encoding="utf-8")
