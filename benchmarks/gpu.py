"""Times the target `cuda` beside PyTorch on the same GPU, checks that their results agree, and prints Markdown.

Both work in full float32. `fit` sends its data to the device, and goes through it ten times. The data of `model(x)` is
there already, unless it is tokens; those, and a stream's steps, come from the host and go back there, on both sides.
"""

import argparse
import json
import multiprocessing
import statistics
import sys
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor, wait
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.libraries import nndsl as nndsl_adapter
from benchmarks.libraries.pytorch import Network, compiled, loss_of
from benchmarks.libraries.runner import STREAMED_STEPS, Runner
from benchmarks.timing import median_seconds
from benchmarks.unseen import unseen
from benchmarks.workloads import RATE, TABLE, Workload
from nndsl.backends.cuda.driver.discovery import descriptions

WAYS = ("eager", "CUDA graph", "compiled", "compiled, CUDA graph")
CHANNELS_FIRST = ("channels first, CUDA graph", "channels first, compiled, CUDA graph")
"""The other ways keep images with their channels last, which in float32 is not always cuDNN's best layout."""
WARM_UPS = 3
EPOCHS = 10
ROUNDS = 3


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("only", nargs="*", help="run only the rows whose name holds one of these texts")
    parser.add_argument("--seconds", type=float, default=1.0, help="how long to time each side")
    parser.add_argument("--jobs", type=int, default=4, help="how many rows compile at once; they are timed in turn")
    parser.add_argument("--seed", type=int, help="draw random networks in place of the table's")
    parser.add_argument("--record", type=Path, help="add each row to this JSON Lines file, and skip those that it has")
    parser.add_argument("--profile", action="store_true", help="record the time of each side's kernels too")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("this PyTorch sees no GPU: install its build for CUDA 13")
    rows = TABLE if options.seed is None else [row for row in unseen(options.seed, 22) if not row.ragged]
    rows = [row for row in rows if any(text in str(row) for text in options.only or [""])]
    lines = options.record.read_text().splitlines() if options.record and options.record.exists() else []
    results = {result["work"]: result for result in map(json.loads, lines)}
    missing = [row for row in rows if str(row) not in results]
    for first in range(0, len(missing), options.jobs):
        for result in _measured(missing[first : first + options.jobs], options.seconds, options.profile):
            results[result["work"]] = result
            if options.record:
                with options.record.open("a") as record:
                    print(json.dumps(result), file=record)
    _print_table([(row, results[str(row)]) for row in rows if str(row) in results])
    sys.exit(any(str(row) not in results for row in rows))


def _print_table(results: list[tuple[Workload, dict[str, Any]]]) -> None:
    print(f"{descriptions()[0]}; PyTorch {torch.__version__}.\n")
    print("| work | nndsl, µs | PyTorch at its best | µs | ratio |")
    print("| --- | ---: | --- | ---: | ---: |")
    ratios: dict[bool, list[float]] = {}
    for row, result in results:
        ours = result["ours"]
        way = result["way"]
        theirs = result["theirs"]
        unit = 1e6 / (row.batches * EPOCHS if row.trains else 1)
        ratios.setdefault(row.trains, []).append(ratio := theirs / ours)
        print(f"| {row} | {ours * unit:,.1f} | {way} | {theirs * unit:,.1f} | {ratio:.2f}x |")
    for trains, found in ratios.items():
        mean = statistics.geometric_mean(found)
        print(f"| **geometric mean, {'training' if trains else 'inference'}** | | | | {mean:.2f}x |")


def _measured(rows: list[Workload], seconds: float, profile: bool) -> Iterator[dict[str, Any]]:
    """Each row has a process, so a fault on the device loses that row alone. Whatever times kernels runs in turn."""
    with ExitStack() as stack:
        context = multiprocessing.get_context("spawn")
        workers = {row: stack.enter_context(ProcessPoolExecutor(1, context)) for row in rows}

        def ask(row: Workload, method: str, *arguments: object) -> Future[Any]:
            return workers[row].submit(_serve, row, method, *arguments)

        def has_failed(row: Workload, answer: Future[Any]) -> bool:
            if error := answer.exception():
                print(f"{row} failed: {error.__cause__ or error}", file=sys.stderr)
                del workers[row]
            return bool(error)

        for method, in_turn in (("start", False), ("choose_convolutions", True), ("compile", False)):
            answers = {}
            for row in workers:
                answers[row] = ask(row, method)
                if in_turn:
                    wait([answers[row]])
            for row, answer in answers.items():
                has_failed(row, answer)
        for row in list(workers):
            if not has_failed(row, answer := ask(row, "time", seconds, profile)):
                yield answer.result()


def _serve(row: Workload, method: str, *arguments: object) -> Any:
    warnings.simplefilter("ignore")
    return getattr(_race_of(row), method)(*arguments)


class Race:
    """One row. The `device` is PyTorch's: on the processor, it is eager only."""

    def __init__(self, workload: Workload, device: str = "cuda") -> None:
        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = False
        torch._dynamo.config.recompile_limit = 64
        torch._dynamo.config.automatic_dynamic_shapes = False
        self.workload = workload
        self.device = device
        self.has_images = any(len(layer.sizes) == 3 for layer in workload.parsed().spec.graph.layers.values())
        self.theirs: dict[str, Runner] = {}

    def start(self) -> None:
        """Compiles our side, and loads cuDNN."""
        self.ours = _nndsl(self.workload, self.device)
        if self.has_images:
            torch.conv2d(*torch.ones(2, 1, 1, 2, 2, device=self.device))

    def choose_convolutions(self) -> None:
        """cuDNN times its algorithms on first use, and keeps the best for each shape and layout."""
        for way in ("eager", "channels first") if self.has_images else ():
            _pytorch(self.workload, way, self.device)

    def compile(self) -> None:
        """Also checks that every way gives the same result."""
        workload = self.workload
        for way in WAYS + CHANNELS_FIRST * self.has_images if self.device == "cuda" else WAYS[:1]:
            try:
                self.theirs[way] = _pytorch(workload, way, self.device)
            except RuntimeError as error:
                if way == "eager":
                    raise
                print(f"{workload}: PyTorch cannot run it as `{way}`: {str(error).splitlines()[0]}", file=sys.stderr)
        expected = self.theirs["eager"].answer
        for name, each in {"nndsl": self.ours, **self.theirs}.items():
            message = f"{workload}: `{name}` differs from eager PyTorch"
            np.testing.assert_allclose(each.answer, expected, workload.tolerance, workload.tolerance, err_msg=message)

    def time(self, seconds: float, profile: bool = False) -> dict[str, Any]:
        """Our seconds, and those of PyTorch's best way."""
        way = min(self.theirs, key=lambda way: median_seconds(self._shortened(self.theirs[way]), seconds / 10))
        sides = {"ours": self.ours, "theirs": self.theirs[way]}
        times = [[median_seconds(each.work, seconds / ROUNDS) for each in sides.values()] for _ in range(ROUNDS)]
        result = {"work": str(self.workload), "way": way, **dict(zip(sides, np.min(times, 0).tolist(), strict=True))}
        if profile:
            result["kernels"] = {side: kernel_times(self._shortened(each)) for side, each in sides.items()}
        return result

    def _shortened(self, runner: Runner) -> Callable[[], object]:
        return (lambda: runner.work(1)) if self.workload.trains else runner.work


_race_of = cache(Race)


def kernel_times(work: Callable[[], object]) -> list[tuple[str, float, float]]:
    """The name, start and duration in µs of each kernel and copy. CUPTI sees nndsl's too."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        work()
    events = (event for event in profiler.events() if event.device_type == torch.autograd.DeviceType.CUDA)
    return [(event.name[:60], event.time_range.start, event.time_range.elapsed_us()) for event in events]


def _stays_on_device(workload: Workload, device: str) -> bool:
    return device == "cuda" and workload.call == "model(x)" and workload.data().x.dtype == np.float32


def _nndsl(workload: Workload, device: str) -> Runner:
    model = workload.parsed().compile("cuda")
    if not _stays_on_device(workload, device):
        return nndsl_adapter.runner(workload, model, EPOCHS)
    x = torch.from_numpy(workload.data().x).cuda()
    return Runner(lambda: model(x), np.asarray(model(x)))


def _pytorch(workload: Workload, way: str, device: str) -> Runner:
    network = Network(workload, device, channels_last="channels first" not in way)
    if workload.trains:
        return _training(workload, network, way, device)
    host, *state = map(torch.from_numpy, workload.arguments())
    x = host.to(device)
    state = [part.to(device) for part in state]
    stays = _stays_on_device(workload, device)
    forward = compiled(network, network) if "compiled" in way else network

    @torch.no_grad()
    def step() -> torch.Tensor:
        if not state:
            return forward(x)
        out, *after = forward(x, *state)
        for part, value in zip(state, after, strict=True):
            part.copy_(value)
        return out

    run = _graphed(step, state) if "graph" in way else step

    def call() -> torch.Tensor:
        if stays:
            out = run()
            torch.cuda.synchronize()
            return out
        x.copy_(host)
        return run().cpu()

    answers = [np.array(call().cpu().numpy()) for _ in range(STREAMED_STEPS if state else 1)]
    return Runner(call, answers if state else answers[0])


def _training(workload: Workload, network: Network, way: str, device: str) -> Runner:
    on_host = [torch.from_numpy(array) for array in workload.data()[:2]]
    x, y = (array.to(device, copy=True) for array in on_host)
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    optimizer = torch.optim.Adam(weights, RATE, fused=True, capturable=device == "cuda")
    rows = torch.arange(workload.batch, device=device)
    total = torch.zeros((), device=device)

    def forward(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return loss_of(network, network.translated(network.weights, x)[0], y)

    scored = compiled(forward, network) if "compiled" in way else forward

    def step() -> None:
        optimizer.zero_grad()
        loss = scored(x[rows], y[rows])
        loss.backward()
        optimizer.step()
        total.add_(loss.detach())

    run = _graphed(step, weights) if "graph" in way else step
    for gathered in (value for state in optimizer.state.values() for value in state.values()):
        gathered.zero_()

    def epoch(shuffle: bool = True) -> float:
        total.zero_()
        for batch in (torch.randperm if shuffle else torch.arange)(len(x), device=device).split(workload.batch):
            rows.copy_(batch)
            run()
        return total.item() / workload.batches

    def fit(epochs: int = EPOCHS) -> list[float]:
        x.copy_(on_host[0])
        y.copy_(on_host[1])
        return [epoch() for _ in range(epochs)]

    return Runner(fit, epoch(shuffle=False))


def _graphed(step: Callable[[], Any], changed: list[torch.Tensor]) -> Callable[[], Any]:
    """PyTorch must first run the step on a stream of its own. What that has `changed` is put back."""
    before = [x.detach().clone() for x in changed]
    side = torch.cuda.Stream()
    graph = torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(WARM_UPS):
            step()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        result = step()
    for x, values in zip(changed, before, strict=True):
        x.detach().copy_(values)

    def replay(kept: object = step) -> Any:  # the graph has only the addresses of the weights that the step holds
        graph.replay()
        return result

    return replay


if __name__ == "__main__":
    main()
