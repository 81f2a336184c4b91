"""Files, imports and parameters."""

import numpy as np
import pytest

import nndsl
from nndsl.api import shipped_specs
from nndsl.graph.modules import link_bundle
from nndsl.graph.spec import Spec

TUNABLE = """
network First { x: input[1] -> y: output[1] }
network Last(width=4, outputs=width / 2, activation=tanh, biased=true, image=[1, 2]) {
  x: input[image] -> h: hidden[width](activation, bias=biased) -> y: output[outputs]
}"""
USER = "network N { x: input[2] -> y: output[2](bent) }"


def load(folder, **texts):
    for name, text in texts.items():
        path = folder / f"{name.replace('__', '/')}.zoo"
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, encoding="utf-8")
    return nndsl.load(folder / "main.zoo")


def output_function(spec):
    return spec.graph.layers["y"].cell.final_function


@pytest.mark.parametrize("name", shipped_specs())
def test_shipped_specs_check(name):
    assert nndsl.load(name).title


@pytest.mark.parametrize(
    ("name", "message"), [("lenett", "did you mean `lenet`"), ("missing.zoo", "cannot read missing.zoo")]
)
def test_a_missing_spec(name, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(nndsl.ZooError, match=message):
        nndsl.load(name)


def test_the_last_network_is_the_default():
    assert (nndsl.parse(TUNABLE).name, nndsl.parse(TUNABLE, network="First").name) == ("Last", "First")


@pytest.mark.parametrize("width", [6, 6.0, np.int64(6), "2 * 3"])
def test_a_default_follows_an_overridden_parameter(width):
    assert nndsl.parse(TUNABLE, {"width": width}).spec.graph.layers["y"].shape == (3,)


def test_functions_flags_and_lists_as_parameters():
    graph = nndsl.parse(TUNABLE, {"activation": "relu", "biased": False, "image": (3, 5)}).spec.graph
    assert graph.layers["h"].cell.activation == "relu"
    assert graph.weights["x->h"].shape == (4, 15)
    assert "h.bias" not in graph.weights


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"params": {"widht": 1}}, "did you mean `width`"),
        ({"params": {1: 1}}, "no parameter `1`"),
        ({"params": {"width": None}}, "must be a finite number"),
        ({"params": {"width": float("nan")}}, "must be a finite number"),
        ({"params": {"width": 10**400}}, "must be a finite number"),
        ({"params": {"width": "2 +"}}, "<parameter width>:1:4: expected a value"),
        ({"params": {"width": "2 2"}}, "expected the end of the text"),
        ({"params": {"width": ""}}, "expected a value"),
        ({"network": "Frist"}, "did you mean `First`"),
    ],
)
def test_bad_overrides(arguments, message):
    with pytest.raises(nndsl.ZooError, match=message):
        nndsl.parse(TUNABLE, **arguments)


def test_imports_are_relative_and_passed_on(tmp_path):
    network = load(
        tmp_path,
        main=f'import "lib/a.zoo"; import "lib/b.zoo"; {USER}',
        lib__a='import "c.zoo"',
        lib__b='import "../lib/c.zoo"',
        lib__c="function bent(x) = sin(x)",
    )
    assert output_function(network.spec) == "sin"
    assert len(network.spec.bundle.sources) == 4


def test_a_bundle_needs_no_files(tmp_path):
    bundle = load(tmp_path, main=f'import "a.zoo"; {USER}', a="function bent(x) = sin(x)").spec.bundle
    (tmp_path / "a.zoo").unlink()
    assert output_function(Spec(bundle, link_bundle(bundle))) == "sin"


def test_a_name_is_looked_up_where_it_is_written(tmp_path):
    network = load(
        tmp_path,
        main=f'import "a.zoo"; function wave(x) = cos(x); function sin(x) = exp(x); {USER}',
        a="function wave(x) = sin(x); function bent(x) = wave(x)",
    )
    assert output_function(network.spec) == "sin"


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ({"main": 'import "cels.zoo"', "cells": ""}, r"(?s)main.zoo:1:1: cannot import.*did you mean `cells.zoo`"),
        ({"main": f'import "{"a" * 5000}"'}, "main.zoo:1:1: cannot import"),
        ({"main": 'import "\0"'}, "main.zoo:1:1: cannot import"),
        ({"main": 'import "a.zoo"', "a": 'import "main.zoo"'}, "a.zoo:1:1: importing main.zoo leads back"),
        ({"main": 'import "a.zoo"', "a": "\n cell {"}, "a.zoo:2:7: expected a name"),
        (
            {"main": 'import "a.zoo" import "b.zoo"', "a": "function f(x) = 1", "b": "function f(x) = 2"},
            "`f` is declared in both .*a.zoo and .*b.zoo",
        ),
    ],
    ids=["missing", "too long", "null", "circular", "mistaken", "clashing"],
)
def test_bad_imports(texts, message, tmp_path):
    with pytest.raises(nndsl.ZooError, match=message):
        load(tmp_path, **texts)


def test_an_import_that_is_not_text(tmp_path):
    (tmp_path / "a.zoo").write_bytes(b"# caf\xe9")
    with pytest.raises(nndsl.ZooError, match=r"main\.zoo:1:1: .*line 1 is not UTF-8"):
        load(tmp_path, main='import "a.zoo"')
