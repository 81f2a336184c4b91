"""`check`, `draw`, `compile` and `demo`, and how the program starts and ends."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from systems import native, posix_only


def test_check_lists_layers_loops_and_the_total(nndsl_says):
    out = nndsl_says("check char_lstm -D width=8 --shape character=5").out
    assert out.splitlines()[2:] == [
        "layer      cell    activation  shape  weights  from",
        "character  tokens              [5]          0",
        "memory     lstm                [8]        448  character (full), memory@1 (full, implicit loop)",
        "following  output  softmax     [5]         45  memory (full)",
        "",
        "total: 3 layers, 493 weights",
    ]


def test_check_says_what_waits_for_data(nndsl_says):
    out = nndsl_says("check autoencoder --network TiedAutoencoder").out
    assert "code (full, tied)" in out
    assert out.endswith("and more once the data gives the sizes\n")


def test_an_error_goes_to_stderr_with_its_place(nndsl_says):
    Path("a.zoo").write_text("network A { x: input[2] -> y: outptu[2] }")
    outcome = nndsl_says("check a.zoo", 1)
    assert outcome.out == ""
    assert outcome.err.startswith("error: a.zoo:1:31: ")


def test_a_title_cannot_steer_the_terminal(nndsl_says):
    Path("a.zoo").write_text('network A "[red]\x1b[2J" { x: input[2] -> y: output[2] }')
    assert nndsl_says("check a.zoo").out.startswith("A: [red]\\x1b[2J\n")


def test_draw_puts_several_networks_in_one_picture(nndsl_says):
    assert nndsl_says("draw lenet lstm -o zoo.svg").out == ""
    assert all(name in Path("zoo.svg").read_text(encoding="utf-8") for name in ("LeNet", "LSTM"))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--emit tree", "ends: Layer name=h kind=lstm"),
        ("--emit graph", "connection h@1->h: full ports=i,f,g,o delay=1"),
        ("--emit program --shape x=3 --shape y=2", "output 'y.out'"),
        ("--emit program --shape x=3 --shape y=2 --training", "scan backward"),
        ("--emit passes --shape x=3 --shape y=2", "# after legalize"),
    ],
)
def test_compile_prints_or_writes_a_stage(nndsl_says, options, expected):
    printed = nndsl_says(f"compile lstm {options}").out
    nndsl_says(f"compile lstm {options} -o stage.txt")
    assert expected in printed
    assert Path("stage.txt").read_text() == printed


def test_compile_takes_a_size_known_only_at_the_call(nndsl_says):
    Path("a.zoo").write_text("network A { x: input[1, ?] -[conv(3)]-> y: output[2] }")
    assert "--shape x=SIZE`" in nndsl_says("compile a.zoo --emit program", 1).err
    assert "[B, 9, 1] = " in nndsl_says("compile a.zoo --emit program --shape x=1,9").out


def test_compile_builds_and_lists_kernels(nndsl_says):
    command = "compile feed_forward --shape x=4 --shape y=3"
    assert "compiled `FeedForward` for inference on cpu" in nndsl_says(command).err
    Path("a.zoo").write_text("network N { x: input[4] -[identity]-> y: output(tanh) }")  # a listing is never cached
    emit = "compile a.zoo --emit"
    stages = {stage: nndsl_says(f"{emit} {stage}").out for stage in ("plan", "source", "llvm", "assembly")}
    assert len(set(stages.values())) == 4
    assert "define " in stages["llvm"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("check lenett", "did you mean `lenet`?"),
        ("check lstm -D wdth=3", "did you mean `width`?"),
        ("compile lstm", "give `--shape x=SIZE --shape y=SIZE`"),
        ("compile lstm --shape h=3", "choose from `x`, `y`"),
        ("compile lenet --emit plan --target reference", "use `--target cpu`"),
        ("compile lenet --untrained -o kernels", "cannot write a library to kernels"),
        ("draw lenet -o nowhere/a.svg", native("cannot write nowhere/a.svg")),
        ("demo -o penguins.csv", "cannot make the folder penguins.csv"),
    ],
)
def test_mistakes_exit_with_1(nndsl_says, line, message):
    assert message in nndsl_says(line, 1).err


@pytest.mark.parametrize(
    "line",
    [
        "",
        "draw lenet",
        "check lstm -D width",
        "compile lstm --shape x=0",
        "train lenet --data a -o m.safetensors --holdout 20",
        "train lenet --data a -o m.safetensors --labels b --predict c",
        "run lenet",
        "run lenet --input a --prime b",
        "run rbm --sample 3 --input a",
        "run rbm --sample 3 --generate 3",
        "run rbm --sample 3 --top-k 3",
        "run lenet --generate 5 --top-p 0",
        "run lenet --generate 5 --temperature nan",
    ],
)
def test_wrong_usage_exits_with_2(nndsl_says, line):
    assert nndsl_says(line, 2).err.startswith("usage: nndsl")


def test_version(nndsl_says):
    assert re.fullmatch(r"nndsl \d\S+\n", nndsl_says("--version").out)


def test_an_interrupt_is_quiet(nndsl_says, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr("nndsl.cli.commands.check.execute", interrupt)
    assert nndsl_says("check lenet", 130).err == ""


def test_a_closed_pipe_is_quiet():
    reading, writing = os.pipe()
    os.close(reading)
    ended = subprocess.run([sys.executable, "-m", "nndsl", "check", "lenet"], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (ended.returncode, ended.stderr) == (141, b"")


def test_a_pipe_gets_utf8_and_line_feeds_whatever_the_code_page(tmp_path):
    (tmp_path / "é入.zoo").write_text("network é入 { x: input[2] -> y: output[2] }", encoding="utf-8")
    settings = {"cwd": tmp_path, "env": os.environ | {"PYTHONIOENCODING": "cp1252"}, "capture_output": True}
    listed, refused = (
        subprocess.run([sys.executable, "-m", "nndsl", "check", name], **settings) for name in ("é入.zoo", "入é.zoo")
    )
    assert listed.stdout.startswith("é入\n\n".encode())
    assert "入é.zoo".encode() in refused.stderr


@posix_only
def test_closed_streams_are_quiet():
    for line, status in (("fmt - <&- >&-", 0), ("fmt missing.zoo 2>&-", 1)):
        ended = subprocess.run(["sh", "-c", f'"$0" -m nndsl {line}', sys.executable], capture_output=True)
        assert (ended.returncode, ended.stdout, ended.stderr) == (status, b"", b"")


def test_commands_import_only_what_they_use(tmp_path):
    script = """
import sys
from nndsl.cli.main import main
for line in ("check lenet", "draw lenet -o a.svg", "compile lenet --emit tree", "compile lenet --emit graph"):
    assert main(line.split()) == 0
assert not {"numba", "nndsl.runtime", "nndsl.data", "rich", "argcomplete"} & sys.modules.keys()
assert main("compile lenet --emit program".split()) == 0
assert "numba" not in sys.modules
"""
    ended = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr


def test_the_demo_learns_on_the_cpu(nndsl_says):
    out = nndsl_says("demo --target cpu").out
    assert int(re.search(r"held out: (\d+) of 69 right", out)[1]) >= 65
    assert {path.suffix for path in Path("nndsl-demo").iterdir()} == {".zoo", ".csv", ".svg", ".safetensors"}


def test_the_demo_keeps_an_edited_spec_and_its_advice_works(nndsl_says):
    Path("my d").mkdir()
    edited = "network Mine(width=3) { x: input -> h: hidden[width] -> y: output(softmax); train backprop(epochs=1) }"
    Path("my d/penguins.zoo").write_text(edited)
    advice = nndsl_says("demo -o 'my d'").err.partition("or try:\n")[2].replace(os.sep, "/").splitlines()
    assert Path("my d/penguins.zoo").read_text() == edited
    assert ('"' if os.name == "nt" else "'") in advice[0]
    assert nndsl_says(advice[0].removeprefix("$ nndsl ")).out.startswith("Mine\n")
    for line in advice[1:]:
        nndsl_says(line.removeprefix("$ nndsl "))
