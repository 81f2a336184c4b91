"""An encoder and a decoder of different lengths, which turn written dates into ISO ones."""

import csv
import datetime
import tempfile
from argparse import Namespace
from pathlib import Path

import numpy as np

import nndsl
from benchmarks.zoo.figures import Figure
from benchmarks.zoo.trial import Trial
from nndsl.cli.main import main
from nndsl.data.notes import discard
from nndsl.data.training import read_training_data, run_trial

FORMATS = (
    "{day} {month} {year}",
    "{month} {day}, {year}",
    "{weekday}, {day} {month} {year}",
    "{weekday:.3} {month:.3} {day} {year}",
    "the {day}{suffix} of {month}, {year}",
    "{day:02}-{month:.3}-{year}",
    "{day}.{number}.{year}",
    "{number:02}/{day:02}/{year}",
)
FIRST, LAST = datetime.date(1900, 1, 1), datetime.date(2099, 12, 31)
SHOWN = "Tuesday, 14 September 1976"


def attention_network(trial: Trial) -> list[Figure]:
    model, right = dates_right(trial, 10_000, 2000)
    if trial.pictures:
        trial.pictures.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as folder:
            model.save(path := Path(folder, "dates.safetensors"))
            picture = trial.pictures / "attention_network.png"
            main(["run", str(path), "--text", SHOWN, "--read", "seen.attention", "-o", str(picture)])
    return [Figure(f"unseen dates in {len(FORMATS)} formats, to ISO: exactly right", right, "at least", 0.99, ".1%")]


def dates_right(trial: Trial, count: int, held_count: int) -> tuple[nndsl.Model, float]:
    """No day that is held out has been seen in any format."""
    days = np.arange(FIRST.toordinal(), LAST.toordinal() + 1)
    split = trial.shuffled(days, days, 0.2)
    model = trial.compile("attention_network")
    with tempfile.TemporaryDirectory() as folder:
        with (path := Path(folder, "dates.csv")).open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("source", "target"), *written_dates(trial.training_random(), split.x, count)])
        run_trial(model, read_training_data(model.spec.graph, Namespace(data=path), discard), discard)
    written, iso = zip(*written_dates(trial.held_random(), split.held_x, held_count), strict=True)
    found = model.generate("", 20, given={"source": written}, temperature=0)
    return model, float(np.mean(np.array(found) == np.array(iso)))


def written_dates(random: np.random.Generator, days: np.ndarray, count: int) -> list[tuple[str, str]]:
    """So many of these days, each as people write it and as ISO 8601 does."""
    dates = map(datetime.date.fromordinal, random.choice(days, count).tolist())
    return [(_written(date, FORMATS[random.integers(len(FORMATS))]), date.isoformat()) for date in dates]


def _written(date: datetime.date, form: str) -> str:
    suffix = "th" if date.day // 10 == 1 else {1: "st", 2: "nd", 3: "rd"}.get(date.day % 10, "th")
    names = {"month": f"{date:%B}", "weekday": f"{date:%A}", "suffix": suffix}
    return form.format(day=date.day, number=date.month, year=date.year, **names)
