from pathlib import Path

from benchmarks.contestant import STREAMED_STEPS, Contestant
from benchmarks.workloads import RATE, Workload
from nndsl.runtime.model import Model


def prepare(workload: Workload, threads: int, folder: Path) -> Contestant:
    return contestant(workload, workload.parsed().compile(threads=threads))


def contestant(workload: Workload, model: Model) -> Contestant:
    x, y, lengths = workload.data()
    if workload.call == "stream.step":
        stream = model.stream()
        return Contestant(lambda: stream.step(x), [stream.step(x) for _ in range(STREAMED_STEPS)])
    if not workload.trains:
        return Contestant(lambda: model(x, lengths), model(x, lengths))
    options = {"epochs": 1, "batch": workload.batch, "optimizer": f"adam({RATE})", "progress": False}

    def epoch(shuffle: bool = True) -> float:
        return model.fit(x, y, lengths, shuffle=shuffle, **options).loss[0]

    return Contestant(epoch, epoch(shuffle=False))
