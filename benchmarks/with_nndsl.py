from benchmarks.contestant import Contestant
from benchmarks.workloads import RATE, Workload


def prepare(workload: Workload, threads: int) -> Contestant:
    model, (x, y) = workload.parsed().compile(threads=threads), workload.data()
    if not workload.trains:
        return Contestant(lambda: model(x), model(x))

    def epoch(shuffle: bool = True) -> float:
        options = {"epochs": 1, "batch": workload.batch, "optimizer": f"adam({RATE})"}
        return model.fit(x, y, shuffle=shuffle, progress=False, **options).loss[0]

    return Contestant(epoch, epoch(shuffle=False))
