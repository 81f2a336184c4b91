"""The Python manual stays true."""

import json
import re
from pathlib import Path

import safetensors

PAGE = (Path(__file__).parents[2] / "docs" / "python.md").read_text(encoding="utf-8")


def test_the_examples_run_and_their_file_has_the_listed_fields(target, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = "\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL))
    exec(examples.replace('target="cpu"', f"target={target!r}"), {})
    with safetensors.safe_open("counter.safetensors", "numpy") as file:
        fields = json.loads(file.metadata()["nndsl"])
    listed = re.findall(r"^\| (`.*?) \|", PAGE.partition("## Model files")[2], re.MULTILINE)
    assert set(re.findall(r"\w+", " ".join(listed))) == fields.keys()
