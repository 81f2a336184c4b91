"""The table of speeds: each row beside its fastest peer, and beside what the machine allows."""

import statistics
from collections import defaultdict
from collections.abc import Iterator
from functools import cache

from benchmarks.peak import peak_bandwidth, peak_operations
from benchmarks.pretrained.rows import Row
from benchmarks.pretrained.sources import short
from benchmarks.timing import FLOOR, Comparison, Worker, judged

PEERS = {"llama_cpp": "llama.cpp", "ctranslate2": "CTranslate2", "onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}
DISAGREES = "results differ"
HEAD = """
| work | precision | nndsl, ms | tokens/s | share of the limit | fastest peer | ms | distance | ratio | target |
| --- | --- | ---: | ---: | ---: | --- | ---: | ---: | ---: | --- |"""


def speed_rows(rows: list[Row], comparison: Comparison, shows_all: bool) -> Iterator[str]:
    threads = max(comparison.threads)
    bandwidth = cache(lambda: peak_bandwidth(threads))
    peak = cache(lambda precision: peak_operations(threads, precision))
    limits = {
        f"{peak(row.precision) / 1e9:,.0f} GOP/s in {row.precision}": 0 for row in rows if not row.is_memory_bound
    }
    limits |= {f"{bandwidth() / 1e9:.0f} GB/s from memory": 0 for row in rows if row.is_memory_bound}
    yield f"Limits on {threads} threads: {', '.join(limits)}.\n{HEAD}"
    ratios = defaultdict(list)
    for row in rows:
        answers = comparison.prepare(row)
        wanted = next(iter(answers.values()))
        distances = {worker: row.distance(wanted, answer) for worker, answer in answers.items()}
        times = comparison.race(list(answers))
        ours, *peers = sorted(times, key=lambda worker: (worker.library != "nndsl", times[worker]))
        theirs = next((worker for worker in peers if worker.library != "nndsl"), None)
        least = row.bytes_read() / bandwidth() if row.is_memory_bound else row.operations() / peak(row.precision)
        share = f"{least / times[ours]:.0%} of {'bandwidth' if row.is_memory_bound else 'peak'}"
        cells = [row.name, row.precision, _milliseconds(times[ours]), f"{row.tokens() / times[ours]:,.0f}", share]
        if wrong := [worker for worker in answers if not distances[worker] <= row.tolerances[row.precision]]:
            cells += [_name(wrong[0]), _milliseconds(times[wrong[0]]), f"{distances[wrong[0]]:.1g}", DISAGREES, ""]
        elif theirs:
            ratio = times[theirs] / times[ours]
            ratios[row.model, row.precision, row.targets.get(row.precision, FLOOR)].append(ratio)
            cells += [_name(theirs), _milliseconds(times[theirs]), f"{distances[theirs]:.1g}", judged(ratio, FLOOR)]
        else:
            cells += [""] * 5
        yield f"| {' | '.join(cells)} |"
        for worker in times if shows_all else ():
            yield f"| | | | | | {_name(worker)} | {_milliseconds(times[worker])} | {distances[worker]:.1g} | | |"
    for (model, precision, target), found in sorted(ratios.items()):
        mean = judged(statistics.geometric_mean(found), target)
        yield f"| **geometric mean, {short(model)}** | {precision} | | | | | | | {mean} |"


def _name(worker: Worker) -> str:
    remarks = [*filter(None, [worker.setup]), *["one thread"] * (worker.threads == 1)]
    return ", ".join([PEERS.get(worker.library, worker.library), *remarks])


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:,.2f}"
