"""The reference pages leave nothing out."""

import inspect
import re
from dataclasses import fields

import pytest
from processes import ROOT

import nndsl
import nndsl.sklearn
from nndsl.graph.rules import OPTIMIZERS, RULES
from nndsl.graph.styles import STYLES
from nndsl.runtime.inputs.preparation import Preparation
from nndsl.runtime.settling import Settled
from nndsl.runtime.stream import Stream

FOR_OTHER_STAGES = {
    "spec",
    "engine",
    "of",
    "saved",
    "bind_trends",
    "by_column",
    "encoded",
    "take_shapes",
    "tentatively",
}
FOR_OTHER_STAGES |= {"seen", "unsize", "checked_batch", "start_from"}


def code_in(page):
    text = re.sub(r"(?s)```.*?```", "", (ROOT / "docs" / page).read_text(encoding="utf-8"))
    return set(re.findall(r"`([^`\n]+)`", text))


def words_in(page):
    return {word for code in code_in(page) for word in re.findall(r"\w+", code)}


def as_written(name, value):
    if not inspect.isfunction(value):
        return name
    parameters = inspect.signature(value).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return name + str(inspect.Signature(bare)).replace("'", '"').replace("=Ellipsis", "=...")


def test_the_api_page_has_each_public_name_with_its_signature_and_no_other():
    network = nndsl.parse("network N { x: input[1] -> y: output[1] }")
    model = network.compile("reference")
    owners = {"nndsl": nndsl, "network": network, "model": model, "stream": object.__new__(Stream)}
    public = {
        as_written(f"{prefix}.{name}", getattr(owner if owner is nndsl else type(owner), name, None))
        for prefix, owner in owners.items()
        for name in dir(owner)
        if not name.startswith("_") and (owner is nndsl or name not in FOR_OTHER_STAGES)
    }
    listed = {code for code in code_in("api.md") if re.match(rf"({'|'.join(owners)})[.(]", code)}
    assert listed == {*public, as_written("model", nndsl.Model.__call__)}


@pytest.mark.parametrize(
    ("result", "page"),
    [(nndsl.History, "training.md"), (nndsl.Epoch, "training.md"), (Settled, "api.md"), (Preparation, "api.md")],
)
def test_each_field_of_a_result_is_listed(result, page):
    assert {field.name for field in fields(result)} - words_in(page) == set()


@pytest.mark.parametrize("name", nndsl.sklearn.__all__)
def test_each_estimator_is_listed_with_its_parameters(name):
    parameters = inspect.signature(getattr(nndsl.sklearn, name)).parameters.values()
    assert name in code_in("api.md")
    assert [each.name for each in parameters if each.kind != each.KEYWORD_ONLY] == ["spec", "params", "epochs"]
    assert {each.name for each in parameters} - words_in("scikit-learn.md") == set()


def test_each_standard_name_of_the_language_is_listed():
    module = nndsl.parse("network N { x: input -> y: output }").spec.module
    assert {*module.functions, *module.kinds.parents, *STYLES, *RULES, *OPTIMIZERS} - words_in("language.md") == set()
