"""The reference page stays true to the language."""

import re
from pathlib import Path

import pytest

import nndsl
from nndsl.graph.stages import OPTIMIZERS, RULES
from nndsl.graph.styles import STYLES

PAGE = (Path(__file__).parents[2] / "docs" / "language.md").read_text(encoding="utf-8")
EXAMPLES = re.findall(r"```zoo\n(.*?)```", PAGE, re.DOTALL)


@pytest.mark.parametrize("number", range(PAGE.count("```zoo")))
def test_every_example_checks(number):
    assert nndsl.parse(EXAMPLES[number]).spec.graph.outputs


def test_every_standard_name_is_listed():
    module = nndsl.parse("network N { x: input -> y: output }").spec.module
    quoted = {word for code in re.findall(r"`([^`\n]+)`", PAGE) for word in re.findall(r"\w+", code)}
    assert {*module.functions, *module.kinds.parents, *STYLES, *RULES, *OPTIMIZERS} - quoted == set()
