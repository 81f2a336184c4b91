"""What all commands share. The tests walk the parser, so a new command is held to the same."""

import json
import os
import re
import shlex
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from systems import native, posix_only

from nndsl.cli.arguments import parse_arguments, parsers
from nndsl.cli.terminal import show_json

PARSERS = parsers()[1]
WITH_JSON = [name for name, parser in PARSERS.items() if "--json" in parser.format_usage()]
OPENING_A_FILE = [
    name for name, parser in PARSERS.items() if any(not a.option_strings and not a.choices for a in parser._actions)
]
MISSING = native("missing/nothing.zoo")
TRAIN = "train feed_forward --data penguins.csv --predict species --epochs 2 -o m.safetensors"


def words_of(example):
    """Those after `nndsl`, also within a line of the shell."""
    return shlex.split(re.search(r"nndsl ([^|)]*)", example)[1])


def first_example(command):
    return PARSERS[command].epilog.splitlines()[1]


def with_a_missing_file(command):
    return shlex.join([command, MISSING, *words_of(first_example(command))[2:]])


def strict_json(text):
    return json.loads(text, parse_constant=pytest.fail)


@pytest.mark.parametrize("command", PARSERS)
def test_help_explains_each_option_and_has_examples_that_parse(nndsl_says, command):
    outcome = nndsl_says(f"{command} --help")
    examples = outcome.out.partition("example:\n")[2].splitlines()
    assert {parse_arguments(words_of(example)).command for example in examples} == {command}
    assert all(action.help for action in PARSERS[command]._actions)
    assert outcome.err == ""
    assert re.search(rf"^ +{command}\s+\w", nndsl_says("--help").out, re.MULTILINE)


@pytest.mark.parametrize("command", PARSERS)
def test_the_manual_has_each_command_and_option(command):
    manual = "".join(page.read_text(encoding="utf-8") for page in (Path(__file__).parents[2] / "docs").glob("*.md"))
    flags = [action.option_strings[0] for action in PARSERS[command]._actions[1:] if action.option_strings]
    assert [word for word in [f"nndsl {command}", *flags] if not re.search(rf"{word}\b", manual)] == []


@pytest.mark.parametrize("command", PARSERS)
def test_wrong_usage_exits_with_2(nndsl_says, command):
    outcome = nndsl_says(shlex.join([*words_of(first_example(command)), "--no-such-option"]), 2)
    assert outcome.out == ""
    assert outcome.err.startswith(f"usage: nndsl {command}")
    assert "--no-such-option" in outcome.err


@pytest.mark.parametrize("command", OPENING_A_FILE)
def test_a_missing_file_exits_with_1_and_leaves_nothing(nndsl_says, command):
    outcome = nndsl_says(with_a_missing_file(command), 1)
    assert outcome.out == ""
    assert re.match(f"error: .*{re.escape(MISSING)}", outcome.err)
    assert [path.name for path in Path().iterdir()] == ["penguins.csv"]


@pytest.mark.parametrize("command", [name for name in OPENING_A_FILE if name in WITH_JSON])
def test_an_error_is_json_too(nndsl_says, command):
    error = strict_json(nndsl_says(f"{with_a_missing_file(command)} --json", 1).out)["error"]
    assert MISSING in error["message"]
    assert error["line"] is None


def test_an_error_in_json_has_its_place(nndsl_says):
    Path("a.zoo").write_text('import "b.zoo"\nnetwork A { x: input[2] -> y: B }')
    Path("b.zoo").write_text("network B {\n  入: input[2] -> y: outptu[2]\n}", encoding="utf-8")
    assert strict_json(nndsl_says("check a.zoo --json", 1).out)["error"] == {
        "message": "unknown cell or network `outptu`",
        "hint": "did you mean `output`?",
        **{"file": "b.zoo", "line": 2, "column": 21, "end_line": 2, "end_column": 27},
    }


def test_check_as_json(nndsl_says):
    found = strict_json(nndsl_says("check char_lstm -D width=8 --shape character=5 --json").out)
    layers = [(layer["name"], layer["shape"], layer["weights"]) for layer in found["layers"]]
    assert layers == [("character", [5], 0), ("memory", [8], 4 * 8 * (5 + 8 + 1)), ("following", [5], 5 * (8 + 1))]
    assert found["total_weights"] == sum(weight["count"] for weight in found["weights"]) == 493
    assert [(c["source"], c["target"], c["delay"]) for c in found["connections"] if c["implicit"]] == [
        ("memory", "memory", 1)
    ]
    assert strict_json(nndsl_says("check char_lstm --json").out)["total_weights"] is None


def test_zoo_and_devices_as_json(nndsl_says):
    entries = {entry["name"]: entry for entry in strict_json(nndsl_says("zoo --json").out)}
    assert list(entries) == [line.split()[0] for line in nndsl_says("zoo").out.splitlines()[1:]]
    assert entries["rbf"] == strict_json(nndsl_says("zoo rbf --json").out)
    assert (entries["rbf"]["rules"], entries["rbf"]["text"]) == (["kmeans", "ridge"], nndsl_says("zoo rbf").out)
    devices = strict_json(nndsl_says("devices --json").out)
    assert f"cpu   {devices['cpu']['name']}, {devices['cpu']['cores']} core" in nndsl_says("devices").out
    assert bool(devices["cuda"]["devices"]) != bool(devices["cuda"]["why_none"])


def test_import_as_json(nndsl_says):
    assert nndsl_says("export perceptron --untrained --shape x=3 -o p.onnx").out == ""
    written = {"spec": native("d/p.zoo"), "model": native("d/p.safetensors")}
    assert written.items() <= strict_json(nndsl_says("import p.onnx -o d --json").out).items()
    assert all(Path(name).exists() for name in written.values())


def test_json_has_no_nan_and_cannot_steer_a_terminal(capsys):
    show_json({"loss": [float("nan"), np.float32("inf")], "rows": np.array([[1, -np.inf]]), "name": "\x9b\u202eNaN"})
    out = capsys.readouterr().out
    assert out.isascii()
    assert strict_json(out) == {"loss": [None, None], "rows": [[1, None]], "name": "\x9b\u202eNaN"}


def on_a_terminal(line, **variables):
    ours, theirs = os.openpty()
    environment = {name: value for name, value in os.environ.items() if "COLOR" not in name} | variables
    command = [sys.executable, "-m", "nndsl", *line.split()]
    shown = b""
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=environment | {"TERM": "xterm-256color"}):
        os.close(theirs)
        with suppress(OSError):  # how Linux says that the other end has closed
            while piece := os.read(ours, 65536):
                shown += piece
    os.close(ours)
    return shown.decode()


@posix_only
def test_no_color(nndsl_says):
    colour, train = re.compile(r"\x1b\[(\d+;)*(3\d|4\d|9\d)(;\d+)*m"), f"{TRAIN} --target reference"
    assert colour.search(on_a_terminal(train))
    for line in (train, "train --help", "check nothing.zoo"):
        shown = on_a_terminal(line, NO_COLOR="1")
        assert shown and not colour.search(shown)


def test_nothing_but_text_goes_to_a_pipe(nndsl_says):
    trained, ran = nndsl_says(TRAIN), nndsl_says("run m.safetensors --input penguins.csv")
    assert "\x1b" not in trained.out + trained.err + ran.out + ran.err
    assert len({line.count("\t") for line in ran.out.splitlines()}) == 1
    assert "wrote m.safetensors" in trained.err


@posix_only
@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("", set(PARSERS)),
        ("check echo_", {"echo_state"}),
        ("check min", {"mine.zoo"}),
        ("draw lenet --theme c", {"colorblind"}),
        ("train lenet --da", {"--data"}),
        ("train lenet --data pe", {"penguins.csv"}),
    ],
)
def test_bash_completes(nndsl_says, typed, offered):
    Path("mine.zoo").touch()
    script = f"""{nndsl_says("completion bash").out}
        nndsl() {{ {shlex.quote(sys.executable)} -m nndsl "$@"; }}
        COMP_LINE="nndsl {typed}"; COMP_POINT=${{#COMP_LINE}}
        $(complete -p nndsl | grep -o '_python_[a-z]*') nndsl
        echo "${{COMPREPLY[@]}}"
    """
    assert set(subprocess.run(["bash", "-c", script], capture_output=True, text=True).stdout.split()) == offered
