"""Each extra is named where it is missing, and the core does without them all."""

import shlex
import subprocess
import sys
from importlib.resources import files

import pytest
from packaging.requirements import Requirement
from processes import ROOT

PENGUINS = shlex.quote(str(files("nndsl.data") / "samples/penguins.csv"))
PACKAGES = [
    "onnx",
    "numba_cuda",
    "sklearn",
    "pandas",
    "dask",
    "distributed",
    "sphinx",
    "docutils",
    "mkdocs",
    "markdown",
]


def with_only_the_core(program, folder, missing=PACKAGES):
    script = f"import sys; sys.modules.update(dict.fromkeys({missing}))\nfrom nndsl.cli.main import main\n{program}"
    return subprocess.run([sys.executable, "-c", script], cwd=folder, capture_output=True, text=True)


def advice(extra):
    return f'hint: install nndsl with its `{extra}` extra, as in `pip install ".[{extra}]"`\n'


@pytest.mark.parametrize(
    ("module", "extra"), [("sphinx", "sphinx"), ("plugins.mkdocs", "mkdocs"), ("sklearn", "sklearn"), ("onnx", "onnx")]
)
def test_an_import_names_its_extra(tmp_path, module, extra):
    program = (
        f"import nndsl\ntry: import nndsl.{module}\nexcept ImportError as e: print(isinstance(e, nndsl.ZooError), e)"
    )
    out = with_only_the_core(program, tmp_path).stdout
    assert out.startswith(f"True this needs the extra `{extra}`")
    assert out.endswith(advice(extra))


@pytest.mark.parametrize(
    ("line", "extra"),
    [
        ("import a.onnx -o a", "onnx"),
        ("export lenet --untrained -o a.onnx", "onnx"),
        ("compile lenet --target cuda", "cuda"),
        (f"sweep feed_forward -D width=2,4 --data {PENGUINS} --predict species --scheduler 127.0.0.1:1 -o a", "dask"),
    ],
)
def test_a_command_names_its_extra(tmp_path, line, extra):
    ended = with_only_the_core(f"sys.exit(main({shlex.split(line)}))", tmp_path)
    assert (ended.returncode, ended.stdout) == (1, "")
    assert ended.stderr.startswith(f"error: this needs the extra `{extra}`")
    assert ended.stderr.endswith(advice(extra))
    assert not list(tmp_path.iterdir())


def test_the_core_runs_the_demo_and_draws(tmp_path):
    lines = ["demo --target reference", "draw lenet -o a.png", "draw lenet -o a.pdf", "devices"]
    ended = with_only_the_core(f"sys.exit(any(main(line.split()) for line in {lines}))", tmp_path)
    assert ended.returncode == 0, ended.stderr
    assert (tmp_path / "a.pdf").read_bytes().startswith(b"%PDF")


def test_with_no_png_writer_only_png_and_pdf_are_refused_and_before_any_work(tmp_path):
    train = f"train feed_forward --data {PENGUINS} --predict species -o m.safetensors --plot"
    lines = ["draw lenet -o a.png", "draw lenet -o a.pdf", f"{train} a.png", "draw lenet -o a.svg"]
    program = f"print([main(words) for words in {list(map(shlex.split, lines))}])"
    ended = with_only_the_core(program, tmp_path, [*PACKAGES, "vl_convert"])
    assert ended.stdout == "[1, 1, 1, 0]\n", ended.stderr
    assert ended.stderr.count("need the package `vl-convert-python`") == ended.stderr.count("write an .svg file") == 3
    assert [path.name for path in tmp_path.iterdir()] == ["a.svg"]


@pytest.mark.parametrize(
    ("system", "machine", "has_wheel"),
    [
        ("linux", "x86_64", True),
        ("linux", "aarch64", True),
        ("darwin", "arm64", True),
        ("win32", "AMD64", True),
        ("win32", "ARM64", False),
        ("linux", "ppc64le", False),
    ],
)
def test_the_png_writer_is_required_only_where_it_has_a_wheel(system, machine, has_wheel):
    project = pytest.importorskip("tomllib").loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    markers = [r.marker for r in map(Requirement, project["dependencies"]) if r.name == "vl-convert-python"]
    assert (
        any(marker.evaluate({"sys_platform": system, "platform_machine": machine}) for marker in markers) == has_wheel
    )
