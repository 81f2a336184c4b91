"""What is built holds everything, and works once installed away from the checkout."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from email import message_from_bytes
from pathlib import Path

import pytest
from sampling import beyond_the_sample

ROOT = Path(__file__).parents[1]
FOLDERS = {"nndsl": "nndsl", "grammars": "nndsl/grammars", "zoo_specs": "nndsl/zoo_specs"}


def output_of(*command, cwd=None):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    ended = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return ended.stdout


def built_wheel(source):
    """By way of the source distribution, so that it is tested too."""
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    output_of(sys.executable, "-m", "build", "--no-isolation", source)
    return next((source / "dist").glob("*.whl"))


def install_and_run_the_demo(requirement, folder):
    """The new environment borrows this one's libraries as a plain path, which leaves out an editable nndsl."""
    venv.create(folder / "venv", symlinks=True)
    python, nndsl = folder / "venv/bin/python", folder / "venv/bin/nndsl"
    (packages,) = folder.glob("venv/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-compile", "--ignore-installed"]
    output_of(python, "-m", "pip", "install", *offline, requirement, cwd=folder)
    where = "import nndsl.grammars, nndsl.zoo_specs as z; print(nndsl.__file__, nndsl.grammars.__file__, z.__file__)"
    assert output_of(python, "-c", where, cwd=folder).count(str(packages)) == 3
    assert int(re.search(r"held out: (\d+) of 69 right", output_of(nndsl, "demo", cwd=folder))[1]) >= 65
    output_of(nndsl, "draw", "lenet", "-o", "lenet.png", cwd=folder)
    assert (folder / "lenet.png").read_bytes().startswith(b"\x89PNG")


def test_the_wheel_ships_every_file_and_runs_the_demo(tmp_path):
    source = tmp_path / "source"
    path = built_wheel(source)
    wanted = {
        f"{shipped}/{file.relative_to(source / folder).as_posix()}"
        for folder, shipped in FOLDERS.items()
        for file in (source / folder).rglob("*")
        if file.is_file()
    }
    with zipfile.ZipFile(path) as wheel:
        assert {name for name in wheel.namelist() if name.startswith("nndsl/")} == wanted | {"nndsl/py.typed"}
        metadata = message_from_bytes(wheel.read(next(name for name in wheel.namelist() if name.endswith("METADATA"))))
    requirements = metadata.get_all("Requires-Dist")
    assert {"onnx", "cuda", "sklearn", "dask", "sphinx", "mkdocs"} <= set(metadata.get_all("Provides-Extra"))
    assert 'nndsl[dask,hub,mkdocs,onnx,sklearn,sphinx]; extra == "all"' in requirements
    assert not [r for r in requirements if "extra ==" not in r and re.search("onnx|cuda|scikit|dask|sphinx|mkdocs", r)]
    install_and_run_the_demo(path, tmp_path)


@beyond_the_sample("pip builds the same wheel")
@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is no git checkout")
def test_the_git_url_installs_and_runs_the_demo(tmp_path):
    install_and_run_the_demo(f"git+{ROOT.as_uri()}", tmp_path)
