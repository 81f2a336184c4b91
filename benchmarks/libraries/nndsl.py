"""nndsl itself, through its public calls."""

from pathlib import Path

from benchmarks.libraries.runner import STREAMED_STEPS, Runner
from benchmarks.workloads import RATE, Workload
from nndsl.model import Model


def prepare(workload: Workload, threads: int, folder: Path) -> Runner:
    return runner(workload, workload.parsed().compile(threads=threads))


def runner(workload: Workload, model: Model, epochs: int = 1) -> Runner:
    x, y, lengths = workload.data()
    if workload.call == "stream.step":
        stream = model.stream()
        return Runner(lambda: stream.step(x), [stream.step(x) for _ in range(STREAMED_STEPS)])
    if not workload.trains:
        return Runner(lambda: model(x, lengths), model(x, lengths))
    options = {"batch": workload.batch, "optimizer": f"adam({RATE})", "progress": False}

    first_loss = model.fit(x, y, lengths, epochs=1, shuffle=False, **options).loss[0]
    return Runner(lambda epochs=epochs: model.fit(x, y, lengths, epochs=epochs, **options), first_loss)
