"""The folder of a sweep, with its record, table, chart and best model. A sweep may stop at any time and resume."""

import csv
import hashlib
import io
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from nndsl.data.dataset import Dataset
from nndsl.data.tables.table import Table
from nndsl.data.writers.files import inert
from nndsl.draw.charts import write_ranking
from nndsl.errors import ZooError
from nndsl.files import file_errors, read_text, write_atomically
from nndsl.sweep.trials import Params, SweepConfig, TrialOutcome, TrialResult, label

RECORD = "sweep.json"
RESULTS = "results.csv"
CHART = "chart.svg"
BEST = "best.safetensors"
START_AFRESH = "give `-o` another folder, or delete this one"
MOST_DRAWN = 30  # trials in the chart
MOST_SCORES_DRAWN = 3


class SweepFolder:
    """The results so far. `identity` comes from `fingerprint`, and keeps two different sweeps from being mixed."""

    def __init__(self, path: Path, identity: Mapping[str, str], trials: Sequence[Params]) -> None:
        self.path = path
        self._identity = identity
        self._trials = {_key(params): params for params in trials}
        self._results: dict[frozenset[tuple[str, str]], TrialResult] = {}
        self._digest = ""
        self._lacks_best = False
        if (path / RECORD).exists():
            self._resume()
        elif taken := [name for name in (RESULTS, CHART, BEST) if (path / name).exists()]:
            raise ZooError(f"{path / taken[0]} is there already, and no sweep has a record of it", hint=START_AFRESH)

    @property
    def waiting(self) -> list[Params]:
        """The trials that are yet to run. The best one runs again if its model is gone."""
        again = [result.params for result in self.ranked[:1] if self._lacks_best]
        return again + [params for key, params in self._trials.items() if key not in self._results]

    @property
    def results(self) -> list[TrialResult]:
        """In the order of the trials, whichever ended first."""
        return [self._results[key] for key in self._trials if key in self._results]

    @property
    def ranked(self) -> list[TrialResult]:
        return sorted((result for result in self.results if not result.error), key=lambda result: result.rank)

    def add(self, outcome: TrialOutcome) -> None:
        """Writes the model before the record, which holds its digest: a stop between the two shows on resuming."""
        if outcome.result.error and _key(outcome.result.params) in self._results:
            raise ZooError(f"cannot make {self.path / BEST} again: {outcome.result.error}")
        self._results[_key(outcome.result.params)] = outcome.result
        if outcome.result in self.ranked[:1]:
            write_atomically(self.path / BEST, outcome.model)
            self._digest = hashlib.sha256(outcome.model).hexdigest()
        self.write()

    def write(self) -> None:
        record = {"identity": self._identity, "best": self._digest, "trials": list(map(vars, self.results))}
        write_atomically(self.path / RECORD, json.dumps(record).encode())
        csv.writer(text := io.StringIO(), lineterminator="\n").writerows(self.table(self.results, 9, inert))
        write_atomically(self.path / RESULTS, text.getvalue().encode())

    def table(self, results: Sequence[TrialResult], digits: int, escape: Callable[[str], str] = str) -> list[list[str]]:
        """A header, and a row for each result. A parameter that is called like another column gets `param_` first."""

        def text(cell: object) -> str:
            return "" if cell is None else f"{cell:.{digits}g}" if isinstance(cell, float) else escape(str(cell))

        names = list(next(iter(self._trials.values())))
        scores = list(dict.fromkeys(title for result in results for title in result.scores))
        own = ["loss", *scores, "training_loss", "epochs_run", "seconds", "error"]
        rows: list[list[object]] = [[*(f"param_{name}" if name in own else name for name in names), *own]]
        for r in results:
            figures = [r.loss, *map(r.scores.get, scores), r.training_loss, r.epochs, r.seconds]
            rows.append([*map(r.params.get, names), *figures, r.error])
        return [list(map(text, row)) for row in rows]

    def draw(self, path: Path, title: str) -> None:
        """Charts the best trials, each labelled by the parameters that vary."""
        ranked = self.ranked
        shown = ranked[:MOST_DRAWN]
        varied = [name for name in ranked[0].params if len({result.params[name] for result in ranked}) > 1]
        labels = [label({name: result.params[name] for name in varied or result.params}) for result in shown]
        scores = list(ranked[0].scores)[:MOST_SCORES_DRAWN]
        columns = {f"{name}, validation": [result.scores.get(name) for result in shown] for name in scores}
        columns |= {"loss": [result.loss for result in shown], "seconds": [result.seconds for result in shown]}
        count = len(self._trials)
        amount = f"the best {len(shown):,} of {count:,} trials" if len(shown) < count else "all trials, best first"
        write_ranking(path, f"{title}: {amount}", labels, columns)

    def _resume(self) -> None:
        try:
            record = json.loads(read_text(self.path / RECORD))
            found = {_key(entry["params"]): TrialResult(**entry) for entry in record["trials"]}
            results = {key: replace(r, params=self._trials.get(key, r.params)) for key, r in found.items()}
            changed = [what for what, digest in self._identity.items() if record["identity"].get(what) != digest]
            self._digest = record["best"]
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise ZooError(f"{self.path / RECORD} is damaged, or is no record of a sweep", hint=START_AFRESH) from None
        if all(result.error for result in results.values()):  # nothing to lose, and the command may have been put right
            return
        if changed:
            raise ZooError(f"{self.path} holds a sweep with {' and '.join(changed)}", hint=START_AFRESH)
        if strangers := [result for key, result in results.items() if key not in self._trials]:
            message = f"{self.path} holds a trial that this sweep does not have: {label(strangers[0].params)}"
            raise ZooError(message, hint=f"keep all the earlier values in `-D`; or {START_AFRESH}")
        self._results = {key: result for key, result in results.items() if not result.accident}
        with file_errors("read", file := self.path / BEST):
            self._lacks_best = not file.is_file() or hashlib.sha256(file.read_bytes()).hexdigest() != self._digest


@contextmanager
def open_folder(path: Path, identity: Mapping[str, str], trials: Sequence[Params]) -> Iterator[SweepFolder]:
    """Makes or resumes the folder, and locks it against other sweeps."""
    with file_errors("write to", path):
        if path.exists() and not path.is_dir():
            raise ZooError(f"cannot write to {path}: it is a file", hint="give `-o` the name of a folder")
        path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(path / ".sweep.lock").acquire(blocking=False)
        except Timeout:
            raise ZooError(f"another sweep is running in {path}") from None
    with lock:
        folder = SweepFolder(path, identity, trials)
        folder.write()
        yield folder


def _key(params: Params) -> frozenset[tuple[str, str]]:
    return frozenset(params.items())


def fingerprint(config: SweepConfig) -> dict[str, str]:
    """Digests of all that decides a result, by content and not by path. A key is the message's words for a change."""
    bundle = config.spec.bundle
    dataset = config.material.dataset
    parts = {
        "another spec": [[bundle.prelude, [source.text for source in bundle.sources], config.spec.network]],
        "other data": _content(dataset),
        "other options": [
            [asdict(config.material.options), dataset.schema.predicted, config.options, config.target, config.seed]
        ],
    }
    found = {}
    for what, pieces in parts.items():
        digest = hashlib.sha256()
        for piece in pieces:
            digest.update(piece if isinstance(piece, memoryview) else json.dumps(piece, default=repr).encode())
        found[what] = digest.hexdigest()
    return found


def _content(dataset: Dataset) -> Iterator[object]:
    inputs = dataset.inputs
    if isinstance(inputs, Table):
        yield from ([name, *column] for name, column in zip(inputs.names, inputs.columns, strict=True))
    elif isinstance(inputs, str):
        yield inputs
    elif dataset.sample_rate:
        yield dataset.sample_rate
    arrays = {**(inputs if isinstance(inputs, Mapping) else {}), **dataset.targets, "": dataset.lengths}
    for name, array in arrays.items():
        if array is not None:
            yield name, array.dtype.str, array.shape
            yield np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
