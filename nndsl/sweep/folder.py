"""The folder of a sweep. It is brought up to date after each trial, so that a sweep may stop at any moment."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from nndsl.errors import ZooError
from nndsl.files import explained, read_text, write_whole
from nndsl.sweep.grid import Params, label
from nndsl.sweep.job import Outcome, Result
from nndsl.sweep.table import csv_of

RECORD, RESULTS, CHART, BEST = "sweep.json", "results.csv", "chart.svg", "best.safetensors"
ANOTHER = "give `-o` another folder, or delete this one"


class Folder:
    """`identity` holds a digest of each thing that decides a trial's result, under the words for it."""

    def __init__(self, path: Path, identity: Mapping[str, str], trials: Sequence[Params]) -> None:
        self.path, self._identity = path, identity
        self._trials = {_key(params): params for params in trials}
        self._results: dict[frozenset[tuple[str, str]], Result] = {}
        self._digest, self._lacks_best = "", False
        if (path / RECORD).exists():
            self._resume()
        elif taken := [name for name in (RESULTS, CHART, BEST) if (path / name).exists()]:
            raise ZooError(f"{path / taken[0]} is there already, and no sweep has a record of it", hint=ANOTHER)

    @property
    def waiting(self) -> list[Params]:
        """The best trial runs again if its model is gone."""
        again = [result.params for result in self.ranked[: self._lacks_best]]
        return again + [params for key, params in self._trials.items() if key not in self._results]

    @property
    def results(self) -> list[Result]:
        """In the order of the trials, whichever ended first."""
        return [self._results[key] for key in self._trials if key in self._results]

    @property
    def ranked(self) -> list[Result]:
        return sorted((result for result in self.results if not result.error), key=lambda result: result.rank)

    def add(self, outcome: Outcome) -> None:
        """The record is what counts. A model that it does not know of is found out by its digest."""
        if outcome.result.error and _key(outcome.result.params) in self._results:
            raise ZooError(f"cannot make {self.path / BEST} again: {outcome.result.error}")
        self._results[_key(outcome.result.params)] = outcome.result
        if outcome.result in self.ranked[:1]:
            write_whole(self.path / BEST, outcome.model)
            self._digest = hashlib.sha256(outcome.model).hexdigest()
        self.write()

    def write(self) -> None:
        record = {"identity": self._identity, "best": self._digest, "trials": list(map(vars, self.results))}
        write_whole(self.path / RECORD, json.dumps(record).encode())
        write_whole(self.path / RESULTS, csv_of(list(next(iter(self._trials.values()))), self.results).encode())

    def _resume(self) -> None:
        try:
            record = json.loads(read_text(self.path / RECORD))
            found = {_key(entry["params"]): entry for entry in record["trials"]}
            results = {
                key: Result(**entry | {"params": self._trials.get(key, entry["params"])})
                for key, entry in found.items()
            }
            changed = [what for what, digest in self._identity.items() if record["identity"].get(what) != digest]
            self._digest = record["best"]
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise ZooError(f"{self.path / RECORD} is damaged, or is no record of a sweep", hint=ANOTHER) from None
        if all(result.error for result in results.values()):  # nothing to lose, and the command may have been put right
            return
        if changed:
            raise ZooError(f"{self.path} holds a sweep with {' and '.join(changed)}", hint=ANOTHER)
        if strangers := [result for key, result in results.items() if key not in self._trials]:
            message = f"{self.path} holds a trial that this sweep does not have: {label(strangers[0].params)}"
            raise ZooError(message, hint=f"keep all the earlier values in `-D`; or {ANOTHER}")
        self._results = {key: result for key, result in results.items() if not result.accident}
        with explained("read", file := self.path / BEST):
            self._lacks_best = not file.is_file() or hashlib.sha256(file.read_bytes()).hexdigest() != self._digest


@contextmanager
def opened(path: Path, identity: Mapping[str, str], trials: Sequence[Params]) -> Iterator[Folder]:
    with explained("write to", path):
        if path.exists() and not path.is_dir():
            raise ZooError(f"cannot write to {path}: it is a file", hint="give `-o` the name of a folder")
        path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(path / ".sweep.lock").acquire(blocking=False)
        except Timeout:
            raise ZooError(f"another sweep is running in {path}") from None
    with lock:
        folder = Folder(path, identity, trials)
        folder.write()
        yield folder


def _key(params: Params) -> frozenset[tuple[str, str]]:
    return frozenset(params.items())
