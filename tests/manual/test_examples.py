"""Every example in the manual and in the README runs, and shows its real output."""

import gzip
import json
import os
import re
import subprocess
import sysconfig
from pathlib import Path
from types import SimpleNamespace

import checkpoints
import numpy as np
import pytest
import safetensors
import soundfile
from manual.examples import Reader
from PIL import Image
from processes import ROOT

import nndsl
from nndsl.backends.reference import ReferenceBackend

PAGES = {page.name: page for page in (ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")))}


def digits(path):
    """In MNIST's format."""
    values = np.arange(20) % 10 if "labels" in path.name else np.random.default_rng(0).integers(256, size=(20, 28, 28))
    header = bytes([0, 0, 8, values.ndim]) + np.array(values.shape, ">u4").tobytes()
    path.write_bytes(gzip.compress(header + values.astype("u1").tobytes()))


def resnet(path):
    spec = "network N { x: input[3, 4, 4] -[conv(1)]-> h: kernel[2](relu) -> y: output[3] }"
    nndsl.parse(spec).compile("reference").to_onnx(path)


def tone(path):
    soundfile.write(path, np.sin(np.arange(200) / 5) / 2, 48_000)


def photo(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (20, 15), "orange").save(path)


STAND_INS = {
    # A folder goes before a model of the hub that has its name.
    "sentence-transformers/all-MiniLM-L6-v2": lambda path: checkpoints.bert(pooling="mean").write(path),
    "google/vit-base-patch16-224": lambda path: checkpoints.vit().write(path),
    "HuggingFaceTB/SmolLM2-135M-Instruct": lambda path: checkpoints.llama().write(path),
    "photos/cat.jpg": photo,
    "reviews.csv": lambda path: path.write_text("text,label\n" + "a good film,good\nvery bad,bad\n" * 10),
    **dict.fromkeys(["dry.wav", "wet.wav", "guitar.wav", "guitar-wet.wav"], tone),
    "train-images-idx3-ubyte.gz": digits,
    "train-labels-idx1-ubyte.gz": digits,
    "t10k-images-idx3-ubyte.gz": digits,
    "t10k-labels-idx1-ubyte.gz": digits,
    "plays.txt": lambda path: path.write_text("ROMEO: She speaks.\n" * 3),
    "resnet18.onnx": resnet,
    "images.npy": lambda path: np.save(path, np.ones((2, 3, 4, 4), "float32")),
}


def press_ctrl_c(_):
    raise KeyboardInterrupt


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / ".ipython"))
    monkeypatch.setattr("nndsl.cli.watch.time", SimpleNamespace(sleep=press_ctrl_c))


def the_forecast_goes_on_with_the_wave(names):
    assert abs(names["future"][0, :, 0] - np.sin(np.arange(40, 60) / 4)).max() < 0.2


def the_file_has_the_fields_that_the_format_lists(_):
    with safetensors.safe_open("counter.safetensors", "numpy") as file:
        fields = json.loads(file.metadata()["nndsl"])
    page = PAGES["model-files.md"].read_text(encoding="utf-8")
    table = page.partition("## The format")[2].partition("`columns` is null")[0]
    listed = re.findall(r"^\| (`.*?) \|", table, re.MULTILINE)
    assert set(re.findall(r"\w+", " ".join(listed))) == {*fields, "trends", "progress", "codings"}


def the_tagger_computes_what_pytorch_does(names):
    import torch

    net, words = names["net"].requires_grad_(False), torch.arange(12).reshape(4, 3)
    wanted = net.tag(net.rnn(net.embed(words))[0]).transpose(0, 1)
    np.testing.assert_allclose(names["model"](words.T.numpy()), wanted.numpy(), atol=1e-5)


def both_sites_hold_both_pictures(_):
    for site in ("html", "site"):
        assert Path(site, "index.html").read_text(encoding="utf-8").count('class="zoo-picture"') == 2


def the_c_program_gives_the_samples_that_run_wrote(_):
    dry, wanted = (soundfile.read(name, dtype="float32")[0] for name in ("guitar.wav", "out.wav"))
    found = subprocess.run(["./effect"], input=dry.tobytes(), stdout=subprocess.PIPE, check=True).stdout
    np.testing.assert_allclose(np.frombuffer(found, np.float32), wanted, atol=1e-5)


AFTERWARDS = {
    "audio.md": the_c_program_gives_the_samples_that_run_wrote,
    "README.md": the_forecast_goes_on_with_the_wave,
    "python.md": the_file_has_the_fields_that_the_format_lists,
    "onnx.md": the_tagger_computes_what_pytorch_does,
    "publishing.md": both_sites_hold_both_pictures,
}


def follow(name, page):
    for file, write in STAND_INS.items():
        if file in page:
            write(Path(file))
    reader = Reader()
    reader.read(page, name)
    if name in AFTERWARDS:
        AFTERWARDS[name](reader.names)


@pytest.mark.parametrize("name", PAGES)
def test_the_page(name, monkeypatch):
    if name == "pretrained.md":  # its stand-ins have no figures to show, and their kernels would take ten seconds
        monkeypatch.setattr("nndsl.runtime.state.backend_for", lambda *_: ReferenceBackend())
    follow(name, PAGES[name].read_text(encoding="utf-8"))


@pytest.mark.parametrize("target", ["reference", "cuda"])
@pytest.mark.parametrize("name", ["python.md", "rules.md"])
def test_the_page_on_another_target(name, target):
    follow(name, PAGES[name].read_text(encoding="utf-8").replace('target="cpu"', f"target={target!r}"))


@pytest.mark.parametrize(
    ("block", "reason"),
    [
        ("```toml\na = 1\n```", "of the kind `toml`"),
        ("```\nls\n```", "of the kind ``"),
        ("    ls", "of the kind ``"),
        ("```rst\n.. zoo:: lstm\n```", "of the kind `rst`"),
        ("- item\n\n  ```python\n  1 / 0\n  ```", "division by zero"),
        ("```zoo\nnetwork N { x: inptu }\n```", "inptu"),
        ("```zoo\ncell c { ports x; out = nothing }\n```", "nothing"),
        ("```sh\nnndsl check absent.zoo\n```", "absent.zoo"),
        ("```sh\nfalse | cat\n```", "false"),
        ("```sh\nmake nothing\n```", "no such target"),
        ('```sh\npip install ".[onnx,nothing]"\n```', "no such extra"),
        ("```console\n$ echo 68 right\n69 right\n```", "the page shows"),
        ("```console\n$ echo loss 0.5\nloss 0.4\n```", "the page shows"),
        ("```python\nprint('a')\n```\n```text\nb\n```", "the page shows"),
    ],
)
def test_a_wrong_or_unknown_block_fails(block, reason):
    with pytest.raises(AssertionError, match=rf"(?s)page.md:\d+: .*{reason}"):
        Reader().read(block, "page.md")


def test_a_command_that_cannot_run_is_still_parsed():
    with pytest.raises(SystemExit):
        Reader().read("```sh\nnndsl train lstm --target cuda --no-such-option\n```", "page.md")
