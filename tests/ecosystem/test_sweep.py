import csv
import json
import os
import shlex
import socket
import subprocess
import sys
import threading
import time
import xml.etree.ElementTree as ET
from contextlib import ExitStack, contextmanager
from importlib.resources import files
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from distributed import Client, KilledWorker
from quick import QUICK

import nndsl
from nndsl.cli.main import main
from nndsl.sweep import cluster, local
from nndsl.sweep.trials import TrialOutcome, TrialResult, combinations

DATA = "--data penguins.csv --predict species"
SMALL = f"sweep feed_forward {DATA} --epochs 3 --target reference --workers 1 -o out"
LONG = f"sweep '{QUICK}' -D width=4,5,6,7 -D rate=0.01,0.001 {DATA} --epochs 500"
SPEC = """network N(width=4, loss=1, sizes=[2, 2]) "<b>&" {
  x: input -> h: hidden[width](tanh) -> y: output(softmax)
  train backprop(optimizer=adam(0.01 * loss), epochs=2)
}"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("penguins.csv").write_bytes(files("nndsl.data").joinpath("samples", "penguins.csv").read_bytes())


@pytest.fixture
def says(capsys):
    def run(line, status=0):
        try:
            ended = main(shlex.split(line))
        except SystemExit as stop:
            ended = stop.code
        printed = capsys.readouterr()
        assert ended == status, printed.err
        return printed

    return run


def results(folder="out", timed=False):
    if not (path := Path(folder, "results.csv")).exists():
        return []
    with path.open(newline="") as file:
        return [{key: row[key] for key in row if timed or key != "seconds"} for row in csv.DictReader(file)]


def until(condition):
    end = time.monotonic() + 90
    while not (found := condition()):
        assert time.monotonic() < end
        time.sleep(0.01)
    return found


@contextmanager
def running(line, **settings):
    with subprocess.Popen([sys.executable, "-m", *shlex.split(line)], **settings) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    data = str(files("nndsl.data").joinpath("samples", "penguins.csv"))
    assert main([data if word == "penguins.csv" else word for word in shlex.split(LONG)] + ["-o", str(folder)]) == 0
    return results(folder), (folder / "best.safetensors").read_bytes()


def outcome():
    return results(), Path("out/best.safetensors").read_bytes()


def test_values_may_hold_commas():
    found = combinations([("a", "adam(0.1, 0.9), sgd"), ("b", "[3, 3]"), ("a", "sgd,f(g(1, 2), [3])")])
    assert found == [{"a": a, "b": "[3, 3]"} for a in ("adam(0.1, 0.9)", "sgd", "f(g(1, 2), [3])")]


def test_the_best_is_what_train_would_make(says):
    report = json.loads(says(f"{SMALL} -D width=1,0,16 -D rate=0.01,0.00001 --seed 5 --json --plot c.png").out)
    rows = results(timed=True)
    assert [(row["width"], row["rate"]) for row in rows] == [
        (w, r) for w in ("1", "0", "16") for r in ("0.01", "0.00001")
    ]
    assert [bool(row["error"]) for row in rows] == [False, False, True, True, False, False]
    assert all(float(row[key]) > 0 for row in rows if not row["error"] for key in ("loss", "accuracy", "seconds"))
    assert report["best"]["params"] == {"width": "16", "rate": "0.01"}
    assert report["best"]["scores"]["accuracy"] == pytest.approx(max(float(row["accuracy"] or 0) for row in rows))
    alone = f"train feed_forward -D width=16 -D rate=0.01 {DATA} --epochs 3 --target reference --seed 5 --holdout 0.2"
    history = json.loads(says(f"{alone} -o alone.safetensors --json").out)["history"]
    assert (report["best"]["loss"], report["best"]["scores"]["accuracy"], report["best"]["training_loss"]) == (
        history["holdout_loss"][-1],
        history["holdout_score"][-1],
        history["loss"][-1],
    )
    assert Path(report["model"]).read_bytes() == Path("alone.safetensors").read_bytes()
    assert Path("c.png").read_bytes().startswith(b"\x89PNG")


def test_the_loss_is_that_of_the_weights_that_patience_keeps(says):
    more = "-D rate=0.3 --epochs 40 --patience 2 --class-weight balanced --json"
    best = json.loads(says(f"{SMALL} {more}".replace("feed_forward", f"'{QUICK}'")).out)["best"]
    alone = says(f"train '{QUICK}' {DATA} --target reference --holdout 0.2 {more} -o alone.safetensors")
    history = json.loads(alone.out)["history"]
    assert best["loss"] == history["holdout_loss"][history["best_epoch"] - 1] != history["holdout_loss"][-1]
    assert best["epochs"] == len(history["loss"]) < 40


def test_text_stays_text(says):
    Path("n.zoo").write_text(SPEC)
    says(SMALL.replace("feed_forward", "n.zoo") + " -D 'width==2+2,maximum(2, 3)' -D 'loss=1<2,1'")
    assert [(row["width"], row["param_loss"]) for row in results()][::3] == [("'=2+2", "1<2"), ("maximum(2, 3)", "1")]
    words = "".join(ET.parse("out/chart.svg").getroot().itertext())
    assert "<b>&" in words


def test_a_series_is_scored_by_column(says):
    Path("waves.csv").write_text("a,b\n" + "".join(f"{step % 7},{step % 5 * 100}\n" for step in range(300)))
    says("sweep echo_state -D size=200 -D alpha=1e6,0.01 --data waves.csv --target reference --workers 1 -o out")
    stiff, supple = results()
    assert float(supple["rmse(next(a))"]) < float(stiff["rmse(next(a))"])
    assert nndsl.load_model("out/best.safetensors", "reference").spec.params == {"size": "200", "alpha": "0.01"}


def test_a_folder_is_never_mixed_with_another_sweep(says):
    says(f"{SMALL} -D width=2,3")
    before, rows = {path: path.read_bytes() for path in Path("out").iterdir()}, results(timed=True)
    Path("other.csv").write_text(Path("penguins.csv").read_text().replace("39.1", "39.2"))
    Path("n.zoo").write_text(SPEC)
    for line, message in [
        (f"{SMALL} -D width=2,3 --seed 1", "other options"),
        (f"{SMALL} -D width=2,3 --holdout 0.3", "other options"),
        (f"{SMALL} -D width=2,3 --data other.csv", "other data"),
        (f"{SMALL.replace('feed_forward', 'n.zoo')} -D width=2,3", "another spec"),
        (f"{SMALL} -D width=2,4", "does not have: width=3"),
    ]:
        assert message in says(line, 1).err
    assert {path: path.read_bytes() for path in Path("out").iterdir()} == before

    Path("out/best.safetensors").unlink()
    says(f"{SMALL} -D width=2,3")
    assert Path("out/best.safetensors").read_bytes() == before[Path("out/best.safetensors")]
    rows = results(timed=True)
    assert "2 of 3 trials already" in says(f"{SMALL} -D width=2,3,4").err
    assert results(timed=True)[:2] == rows

    Path("out/sweep.json").write_text("[]")
    assert "damaged" in says(f"{SMALL} -D width=2,3", 1).err
    Path("out/sweep.json").unlink()
    assert "is there already" in says(f"{SMALL} -D width=2,3", 1).err


@pytest.mark.parametrize(
    ("more", "status", "message"),
    [
        ("-D widht=1,2", 1, "did you mean `width`"),
        ("-D width=1,,2", 1, "empty value"),
        ("-D width=0,-1", 1, "too small"),
        ("-o penguins.csv", 1, "it is a file"),
        ("--plot c.txt", 1, "cannot tell the format"),
        ("--window 5", 1, "has no time"),
        ("--columns nothing", 1, "has no column"),
        (" ".join(f"-D {name}={','.join(map(str, range(101)))}" for name in ("width", "rate")), 1, "10,201 trials"),
        ("--holdout 0", 2, "cannot be 0"),
    ],
)
def test_mistakes(says, more, status, message):
    assert message in says(f"{SMALL} {more}", status).err


def test_a_trial_that_kills_its_worker_costs_only_itself(says, monkeypatch):
    real = local.attempt
    with monkeypatch.context() as patch:
        patch.setattr(
            local, "attempt", lambda config, params: os._exit(9) if params["width"] == "3" else real(config, params)
        )
        assert "1 of 3 trials failed" in says(f"{SMALL} -D width=2,3,4").err
    assert ["died" in row["error"] for row in results()] == [False, True, False]
    assert "2 of 3 trials already" in says(f"{SMALL} -D width=2,3,4").err
    assert not any(row["error"] for row in results())


def test_a_killed_worker_and_a_killed_sweep(says, undisturbed):
    with running(f"nndsl {LONG} --workers 2 -o out") as sweep:
        until(results)
        next(child for child in psutil.Process(sweep.pid).children() if "--process-name" in child.cmdline()).kill()
        until(lambda: len(results()) >= 3)
        workers = psutil.Process(sweep.pid).children()
        sweep.kill()
    until(lambda: not any(worker.is_running() and worker.status() != "zombie" for worker in workers))
    done = results(timed=True)
    assert len(done) < 8
    says(f"{LONG} -o out")
    assert all(row in results(timed=True) for row in done)
    assert outcome() == undisturbed


COUNTS_DELIVERIES = """
from nndsl.sweep.trials import SweepConfig

def unpickled(job, state):
    vars(job).update(state)
    with open("deliveries", "a") as file:
        file.write("x")

SweepConfig.__setstate__ = unpickled
"""


def test_a_cluster_that_loses_a_worker_and_gains_one(undisturbed):
    quiet = "--host 127.0.0.1 --no-dashboard --dashboard-address 127.0.0.1:0"
    with ExitStack() as stack:

        def worker(name):
            Path(name).mkdir()
            Path(name, "counting.py").write_text(COUNTS_DELIVERIES)
            line = f"dask worker {address} {quiet} --no-nanny --nthreads 1 --local-directory . --preload counting.py"
            return stack.enter_context(running(line, cwd=name))

        Path("hub").mkdir()
        stack.enter_context(running(f"dask scheduler {quiet} --port 0 --scheduler-file at.json", cwd="hub"))
        at = Path("hub/at.json")
        address = json.loads(until(lambda: at.exists() and at.read_text().endswith("}") and at.read_text()))["address"]
        first, second = worker("first"), worker("second")
        with Client(address) as client:
            client.wait_for_workers(2, timeout=90)
        sweep = stack.enter_context(running(f"nndsl {LONG} --scheduler {address} -o out"))
        until(results)
        first.kill()
        count = len(results())
        until(lambda: len(results()) > count)
        second.kill()
        assert len(results()) < 8
        worker("late")
        assert sweep.wait(180) == 0
    assert outcome() == undisturbed
    assert [Path(name, "deliveries").read_text() for name in ("first", "second", "late")] == ["x"] * 3


def test_a_trial_that_shared_a_worker_with_a_deadly_one_is_not_lost(monkeypatch):
    """Raises what Dask would, as a real worker takes many seconds to die often enough."""
    both, seen = threading.Barrier(2), []

    def attempt(config, params):
        seen.append(params["width"])
        if len(seen) <= 2:
            both.wait(60)
        elif params["width"] != "deadly":
            return TrialOutcome(TrialResult(params))
        raise KilledWorker("trial", SimpleNamespace(address="here"), 3)

    monkeypatch.setattr(cluster, "attempt", attempt)
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    here = {"host": "127.0.0.1", "scheduler_port": 0, "protocol": "tcp", "scheduler_kwargs": quiet}
    with Client(n_workers=1, threads_per_worker=2, processes=False, **here) as client:
        trials = [{"width": width} for width in ("deadly", "beside", "later")]
        found = list(cluster.outcomes(None, trials, client.scheduler.address, "sweep", print))
    assert [outcome.result.params["width"] for outcome in found if outcome.result.error] == ["deadly"]
    assert len(found) == 3


def test_no_scheduler_answers(says, monkeypatch):
    monkeypatch.setattr(cluster, "SECONDS_TO_CONNECT", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        line = f"sweep feed_forward {DATA} -o out --scheduler 127.0.0.1:{deaf.getsockname()[1]}"
        assert "cannot reach a Dask scheduler" in says(line, 1).err
