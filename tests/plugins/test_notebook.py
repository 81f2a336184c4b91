"""Runs cells in a real IPython."""

import sys

import numpy as np
import pytest
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from traitlets.config import Config

import nndsl
from nndsl.draw.themes import THEMES

NET = "network Net(width=3) { x: input[2] -> h: hidden[width] -> y: output[1] }"


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # the shell replaces it
    shell = InteractiveShell.instance(config=Config({"HistoryManager": {"enabled": False}}))
    shell.run_cell("%load_ext nndsl").raise_error()
    yield shell
    shell.cleanup()
    InteractiveShell.clear_instance()


def run(shell, cell):
    with capture_output() as captured:
        return shell.run_cell(cell).success, captured


def test_a_cell_defines_a_network_and_shows_it(shell):
    success, captured = run(shell, f"%%zoo\n{NET}")
    assert success
    assert [output.data["image/svg+xml"] for output in captured.outputs] == [nndsl.parse(NET).draw()]
    assert isinstance(shell.user_ns["Net"], nndsl.Network)


def test_a_name_options_and_python_values(shell):
    shell.user_ns["n"] = 2
    _, captured = run(
        shell, f"%%zoo mine --theme dark --legend --network Net -D 'width=2 * {{n}}'\n{NET}\nnetwork B {{}}"
    )
    assert captured.outputs[0].data["image/svg+xml"] == nndsl.parse(NET, {"width": 4}).draw(theme="dark", legend=True)
    assert shell.user_ns["mine"].spec.graph.layers["h"].shape == (4,)
    assert "Net" not in shell.user_ns


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("%%zoo Net\nnetwork Net {\n  x: inpt[2] }", "<cell>:3:6: unknown cell or network `inpt`"),
        (f"%%zoo --view sideways\n{NET}", "unknown view `sideways`"),
        (f"%%zoo -D depth=2\n{NET}", "no parameter `depth`"),
        (f"%%zoo --colour red\n{NET}", "unrecognized arguments"),
        (f"%%zoo class\n{NET}", "`class` cannot be the name of a variable"),
    ],
)
def test_an_error_fails_the_cell_with_no_traceback_and_keeps_the_last_network(shell, cell, message):
    shell.user_ns["Net"] = "as it was"
    success, captured = run(shell, cell)
    assert not success
    assert message in captured.stderr
    assert (captured.stdout, captured.outputs, shell.user_ns["Net"]) == ("", [], "as it was")


def test_a_network_shows_its_picture_and_a_model_its_weights(shell, tmp_path):
    def shown(value):
        return shell.display_formatter.format(value)[0]["image/svg+xml"]

    network = nndsl.parse(NET)
    assert shown(network) == network.draw()
    model = network.compile("reference")
    blue_edges = []
    for sign in (1, -1):
        model.weights.update({"x->h": np.full((3, 2), sign), "h->y": np.full((1, 3), sign)})
        blue_edges.append(shown(model).count(THEMES["zoo"].positive))
    assert blue_edges[0] - blue_edges[1] == 3 * 2 + 1 * 3
    path = tmp_path / "model.svg"
    assert model.draw(path, theme="dark") == path.read_text(encoding="utf-8") != shown(model)


def test_a_model_that_waits_for_its_sizes_shows_its_network(shell):
    network = nndsl.load("feed_forward")
    assert shell.display_formatter.format(network.compile("reference"))[0]["image/svg+xml"] == network.draw()


def test_cells_are_drawn_with_no_network_and_define_nothing(shell, lone_cells):
    text, own, leaky = lone_cells
    for cell, picture in ((f"--view cell\n{text}", own), ("--view cell --cell leaky -D rate=0.25\n# standard", leaky)):
        _, captured = run(shell, f"%%zoo {cell}")
        assert [output.data["image/svg+xml"] for output in captured.outputs] == [picture]
    assert not {"mine", "leaky"} & set(shell.user_ns)
