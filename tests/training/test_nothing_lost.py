"""Real processes under signals, kills and a full disk."""

import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from numerics import changed, copied, normal
from systems import posix_only, symlink

import nndsl
from nndsl.cli.main import main
from nndsl.runtime.engine import CompiledProgram
from nndsl.runtime.model_file import read_model

SPEC = """network N {
  x: input -> h: hidden[64] -> d: dropout -> y: output
  train backprop(epochs=40, batch=1, schedule=cosine)
}"""
TRAIN = ["train", "n.zoo", "--data", "x.npy", "--labels", "y.npy", "--threads", "1"]
PROGRESS = Path("m.progress.safetensors")


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("n.zoo").write_text(SPEC)
    np.save("x.npy", normal(5000, 20))
    np.save("y.npy", normal(5000, 2, seed=1))


@contextmanager
def running(words, before=""):
    """The command, as its own process, after some lines of Python."""
    code = f"import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n{before}\n"
    code += "from nndsl.cli.main import main; raise SystemExit(main())"
    with subprocess.Popen([sys.executable, "-c", code, *words], stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for(path, process):
    while not Path(path).exists():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.01)


def steps_done():
    return read_model(PROGRESS).progress.state["place"]["steps"]


@posix_only
def test_a_run_that_is_stopped_and_killed_ends_with_the_same_bits():
    assert main([*TRAIN, "-o", "unbroken.safetensors"]) == 0
    Path("m.safetensors").write_text("older")
    hurried = "from nndsl.training import checkpoint as c; c.SECONDS_BETWEEN_SAVES = c.WORK_FOR_A_SAVE = 0"
    steps = 0
    for number, status in [(signal.SIGINT, 130), (signal.SIGKILL, -9), (signal.SIGTERM, 143)]:
        with running([*TRAIN, "-o", "m.safetensors", "--resume"], hurried) as process:
            wait_for(PROGRESS, process)
            while steps_done() <= steps:
                assert process.poll() is None, process.stderr.read()
                time.sleep(0.005)
            process.send_signal(number)
            assert process.wait(20) == status
            assert status == -9 or "add `--resume`" in process.stderr.read()
        assert steps < steps_done()
        steps = steps_done()
        assert Path("m.safetensors").read_text() == "older"
    assert main([*TRAIN, "-o", "m.safetensors", "--resume", "--epochs", "3"]) == 1
    assert main([*TRAIN, "-o", "m.safetensors", "--resume"]) == 0
    assert Path("m.safetensors").read_bytes() == Path("unbroken.safetensors").read_bytes()
    assert not PROGRESS.exists()


def test_a_call_that_never_returns_to_python_is_left_with_no_draft():
    stuck = """
import hashlib, nndsl.cli.commands.run, nndsl.files, signal, threading
def execute(options):
    with nndsl.files.atomic_writer("out.csv"):
        threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()  # Windows lets no other process send it
        hashlib.pbkdf2_hmac("sha256", b"", b"", 2**31 - 1)
nndsl.cli.commands.run.execute = execute"""
    with running(["run", "m.safetensors", "--input", "x.npy"], stuck) as process:
        assert process.wait(60) == 130
    assert sorted(map(str, Path().iterdir())) == ["n.zoo", "x.npy", "y.npy"]


@contextmanager
def room_for(size):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


QUICK = "--data x.npy --labels y.npy --epochs 1 --batch 999 --target reference"


@pytest.mark.parametrize(
    "line",
    [
        f"train n.zoo {QUICK} -o m.safetensors",
        *(f"draw m.safetensors -o out.{suffix}" for suffix in ("svg", "png", "pdf", "dot")),
        *(f"run m.safetensors --target reference --input x.npy -o out.{suffix}" for suffix in ("csv", "npy", "npz")),
        "compile m.safetensors --emit program -o out.txt",
        "export m.safetensors -o m.onnx",
        "import m.onnx -o . --force",
        "demo --target reference",
    ],
)
def test_a_full_disk_leaves_each_file_as_it_was(line, capsys):
    assert main(f"train n.zoo {QUICK} -o m.safetensors".split()) == 0
    if "onnx" in line:
        pytest.importorskip("onnx")
        assert main(["export", "m.safetensors", "-o", "m.onnx"]) == 0
    assert main(line.split()) == 0
    before, _ = contents(), capsys.readouterr()
    with room_for(50):
        assert main(line.split()) == 1
    assert "error: cannot write" in capsys.readouterr().err
    assert contents() == before


def test_a_disk_with_no_room_is_found_before_the_data_is_read(capsys):
    with room_for(0):
        assert main(["train", "n.zoo", "--data", "absent.npy", "-o", "m.safetensors"]) == 1
    assert "cannot write m.safetensors" in capsys.readouterr().err


def test_training_goes_on_when_its_progress_cannot_be_kept():
    model, twin = (nndsl.parse(SPEC).compile("reference") for _ in range(2))
    with room_for(50), pytest.warns(UserWarning, match="not being kept"):
        model.fit(normal(4, 2), normal(4, 2), epochs=2, checkpoint=PROGRESS)
    twin.fit(normal(4, 2), normal(4, 2), epochs=2)
    assert not changed(model.weights, copied(twin.weights))


def test_generating_in_pieces_changes_no_draw(monkeypatch, build):
    model = build("x: tokens[5] -> h: gru[4] -> y: output(softmax, target=next(x))")
    wanted = model.generate([[1, 2, 3, 4, 0]] * 2, 40, seed=1)
    monkeypatch.setattr("nndsl.runtime.generation.WORK_IN_A_CALL", 30_000)
    assert np.array_equal(model.generate([[1, 2, 3, 4, 0]] * 2, 40, seed=1), wanted)


def test_a_long_call_comes_back_to_python_between_blocks_of_rows(monkeypatch):
    network = nndsl.parse("network N { x: input[3] -> h: recurrent[4] -> y: output[2] }")
    x, lengths, rows, run = normal(200, 5, 3), np.arange(200) % 5 + 1, [], CompiledProgram.run
    wanted = network.compile()(x, lengths, read=["h", "y"])
    monkeypatch.setattr("nndsl.runtime.call.WORK_IN_A_BLOCK", 1000)
    monkeypatch.setattr(
        CompiledProgram, "run", lambda self, x, seeds: rows.append(x.extents.batch) or run(self, x, seeds)
    )
    model = network.compile()
    for _ in range(2):
        assert not changed(model(x, lengths, read=["h", "y"]), wanted)
    assert rows == [66, 67, 67] * 2


def test_ctrl_c_during_the_first_imports_prints_nothing():
    code = """
import runpy, sys
class Interrupting:
    def find_spec(self, name, *_):
        if name == "nndsl.errors":
            raise KeyboardInterrupt
sys.meta_path.insert(0, Interrupting())
runpy.run_module("nndsl", run_name="__main__")"""
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert (ended.returncode, ended.stderr) == (130, "")


def test_a_run_that_diverges_says_what_is_left(capsys):
    assert main(f"train n.zoo {QUICK} --optimizer sgd(1e99) -o m.safetensors".split()) == 1
    assert "no model is written" in capsys.readouterr().err
    assert not Path("m.safetensors").exists()


def test_a_link_that_leads_to_itself_is_no_crash():
    symlink("loop.svg", "loop.svg")
    picture = nndsl.parse(SPEC).draw("loop.svg")
    assert Path("loop.svg").read_text(encoding="utf-8") == picture
