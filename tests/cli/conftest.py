import shlex
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import pytest

from nndsl.cli.main import main


@dataclass(frozen=True)
class Outcome:
    out: str
    err: str


@pytest.fixture
def nndsl_says(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder that holds `penguins.csv`, on the reference unless it names a target."""
    monkeypatch.chdir(tmp_path)
    Path("penguins.csv").write_bytes(files("nndsl.data").joinpath("samples", "penguins.csv").read_bytes())

    def run(line: str, status: int = 0) -> Outcome:
        words = shlex.split(line)
        if words[:1] in (["train"], ["run"], ["demo"]) and "--target" not in words:
            words += ["--target", "reference"]
        try:
            ended = main(words)
        except SystemExit as stop:
            ended = stop.code
        outcome = Outcome(*capsys.readouterr())
        assert ended == status, outcome.err
        assert status != 1 or outcome.err.count("error: ") == 1
        return outcome

    return run
