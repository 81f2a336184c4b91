import re
from pathlib import Path

README = (Path(__file__).parents[1] / "README.md").read_text(encoding="utf-8")


def test_the_example_runs_and_learns(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (spec,), (program,) = (re.findall(rf"```{kind}\n(.*?)```", README, re.DOTALL) for kind in ("zoo", "python"))
    Path("forecast.zoo").write_text(spec, encoding="utf-8")
    names = {}
    exec(program, names)
    assert abs(names["future"][0, :, 0] - names["np"].sin(names["np"].arange(40, 60) / 4)).max() < 0.2
    assert Path("forecast.svg").exists()
