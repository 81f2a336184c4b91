"""The Python manual stays true."""

import json
import re
from pathlib import Path

import safetensors

PAGE, RULES, FORMAT = (
    (Path(__file__).parents[2] / "docs" / name).read_text(encoding="utf-8")
    for name in ("python.md", "rules.md", "model-files.md")
)


def test_the_examples_run_and_their_file_has_the_listed_fields(target, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = "\n".join(re.findall(r"```python\n(.*?)```", PAGE + RULES, re.DOTALL))
    exec(examples.replace('target="cpu"', f"target={target!r}"), {})
    with safetensors.safe_open("counter.safetensors", "numpy") as file:
        fields = json.loads(file.metadata()["nndsl"])
    table = FORMAT.partition("## The format")[2].partition("`columns` is null")[0]
    listed = re.findall(r"^\| (`.*?) \|", table, re.MULTILINE)
    assert set(re.findall(r"\w+", " ".join(listed))) == {*fields, "trends", "progress"}


def test_the_training_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (Path(__file__).parents[2] / "docs" / "training.md").read_text(encoding="utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
