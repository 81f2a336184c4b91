from pathlib import Path

from benchmarks.contestant import STREAMED_STEPS, Contestant
from benchmarks.workloads import RATE, Workload
from nndsl.runtime.model import Model


def prepare(workload: Workload, threads: int, folder: Path) -> Contestant:
    return contestant(workload, workload.parsed().compile(threads=threads))


def contestant(workload: Workload, model: Model, epochs: int = 1) -> Contestant:
    x, y, lengths = workload.data()
    if workload.call == "stream.step":
        stream = model.stream()
        return Contestant(lambda: stream.step(x), [stream.step(x) for _ in range(STREAMED_STEPS)])
    if not workload.trains:
        return Contestant(lambda: model(x, lengths), model(x, lengths))
    options = {"batch": workload.batch, "optimizer": f"adam({RATE})", "progress": False}

    first_loss = model.fit(x, y, lengths, epochs=1, shuffle=False, **options).loss[0]
    return Contestant(lambda epochs=epochs: model.fit(x, y, lengths, epochs=epochs, **options), first_loss)
