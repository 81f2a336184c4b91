"""The built wheel holds everything, and works away from the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
FOLDERS = {"nndsl": "nndsl", "grammars": "nndsl/grammars", "zoo_specs": "nndsl/zoo_specs"}


def test_the_wheel_ships_every_file_and_runs_the_demo(tmp_path):
    source, unpacked = tmp_path / "source", tmp_path / "unpacked"
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    wanted = {
        f"{shipped}/{path.relative_to(source / folder).as_posix()}"
        for folder, shipped in FOLDERS.items()
        for path in (source / folder).rglob("*")
        if path.is_file()
    }
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", source], check=True, capture_output=True
    )
    with zipfile.ZipFile(next((source / "dist").glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if name.startswith("nndsl/")} == wanted
        wheel.extractall(unpacked)
    program = "import nndsl.grammars, nndsl.cli.main as cli; print(nndsl.grammars.__file__); exit(cli.main(['demo']))"
    environment = os.environ | {"PYTHONPATH": str(unpacked)}
    demo = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert demo.returncode == 0, demo.stderr
    assert demo.stdout.startswith(str(unpacked))
    assert list((tmp_path / "nndsl-demo").glob("*.svg"))
