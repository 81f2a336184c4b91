"""Times the target `cuda` beside PyTorch on the same GPU, checks that their results agree, and prints Markdown.

Both work in full float32. `fit` sends its data to the device, and goes through it ten times. The data of `model(x)` is
there already, unless it is tokens; those, and a stream's steps, come from the host and go back there, on both sides.
"""

import argparse
import multiprocessing
import statistics
import sys
import warnings
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import torch

from benchmarks import with_nndsl
from benchmarks.contestant import STREAMED_STEPS, Contestant
from benchmarks.timing import median_seconds
from benchmarks.unseen import unseen
from benchmarks.with_pytorch import Network, loss_of
from benchmarks.workloads import RATE, TABLE, Workload
from nndsl.backends.cuda.choice import descriptions

WAYS = ("eager", "CUDA graph", "compiled", "compiled, CUDA graph")
LARGE, LARGE_TARGET, TARGET = ("MLP 3 x 1024", "VGG on 3x32x32"), 0.8, 2
WARM_UPS, EPOCHS, ROUNDS = 3, 10, 3


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("only", nargs="*", help="run only the rows whose name holds one of these texts")
    parser.add_argument("--seconds", type=float, default=1.0, help="how long to time each side")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes compile at once; they time in turn")
    parser.add_argument("--seed", type=int, help="draw random networks in place of the table's")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("this PyTorch sees no GPU: install its build for CUDA 13")
    rows = TABLE if options.seed is None else [row for row in unseen(options.seed, 22) if not row.ragged]
    rows = [row for row in rows if any(text in str(row) for text in options.only or [""])]
    pipes = [_started(rows[first :: options.jobs], options.seconds) for first in range(options.jobs)]
    for pipe in pipes:
        pipe.recv()
    print(f"{descriptions()[0]}; PyTorch {torch.__version__}.\n")
    print("| work | nndsl, µs | PyTorch at its best | µs | ratio | target |")
    print("| --- | ---: | --- | ---: | ---: | --- |")
    ratios: dict[bool, list[float]] = {}
    for number, row in enumerate(rows):
        pipes[number % options.jobs].send(None)
        ours, way, theirs = pipes[number % options.jobs].recv()
        target, unit = LARGE_TARGET if row.name in LARGE else TARGET, 1e6 / (row.batches * EPOCHS if row.trains else 1)
        ratios.setdefault(row.trains, []).append(ratio := theirs / ours)
        verdict = f"{target:g}x{', missed' * (ratio < target)}" if row.target else ""
        print(f"| {row} | {ours * unit:,.1f} | {way} | {theirs * unit:,.1f} | {ratio:.2f}x | {verdict} |", flush=True)
    for trains, found in ratios.items():
        mean = statistics.geometric_mean(found)
        print(f"| **geometric mean, {'training' if trains else 'inference'}** | | | | {mean:.2f}x | |")


def _started(rows: list[Workload], seconds: float) -> Connection:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    context.Process(target=_serve, args=(rows, seconds, theirs), daemon=True).start()
    theirs.close()
    return ours


def _serve(rows: list[Workload], seconds: float, pipe: Connection) -> None:
    warnings.simplefilter("ignore")
    races = [race(row, "cuda") for row in rows]
    pipe.send(None)
    for run in races:
        pipe.recv()
        pipe.send(run(seconds))


def race(workload: Workload, device: str) -> Callable[[float], tuple[float, str, float]]:
    """Compiles and checks. Then it gives our seconds, PyTorch's best way, and its seconds.

    The `device` is PyTorch's: on the processor, it is eager only.
    """
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    torch._dynamo.config.recompile_limit, torch._dynamo.config.automatic_dynamic_shapes = 64, False
    ours, theirs = _nndsl(workload, device), {}
    for way in WAYS if device == "cuda" else WAYS[:1]:
        try:
            theirs[way] = _pytorch(workload, way, device)
        except RuntimeError as error:
            if way == "eager":
                raise
            print(f"{workload}: PyTorch cannot run it as `{way}`: {str(error).splitlines()[0]}", file=sys.stderr)
    for name, each in {"nndsl": ours, **theirs}.items():
        message, tolerance = f"{workload}: `{name}` differs from eager PyTorch", workload.tolerance
        np.testing.assert_allclose(each.answer, theirs["eager"].answer, tolerance, tolerance, err_msg=message)

    def run(seconds: float) -> tuple[float, str, float]:
        def briefly(way: str) -> float:
            work = theirs[way].work
            return median_seconds((lambda: work(1)) if workload.trains else work, seconds / 10)

        best = min(theirs, key=briefly)
        times = [[median_seconds(each.work, seconds / ROUNDS) for each in (ours, theirs[best])] for _ in range(ROUNDS)]
        return min(pair[0] for pair in times), best, min(pair[1] for pair in times)

    return run


def _stays_on_device(workload: Workload, device: str) -> bool:
    return device == "cuda" and workload.call == "model(x)" and workload.data().x.dtype == np.float32


def _nndsl(workload: Workload, device: str) -> Contestant:
    model = workload.parsed().compile("cuda")
    if not _stays_on_device(workload, device):
        return with_nndsl.contestant(workload, model, EPOCHS)
    x = torch.from_numpy(workload.data().x).cuda()
    return Contestant(lambda: model(x), np.asarray(model(x)))


def _pytorch(workload: Workload, way: str, device: str) -> Contestant:
    network = Network(workload, device)
    if workload.trains:
        return _training(workload, network, way, device)
    host, *state = map(torch.from_numpy, workload.arguments())
    x, state, stays = host.to(device), [part.to(device) for part in state], _stays_on_device(workload, device)
    forward = _compiled(network, network, way)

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
    return Contestant(call, answers if state else answers[0])


def _training(workload: Workload, network: Network, way: str, device: str) -> Contestant:
    on_host = [torch.from_numpy(array) for array in workload.data()[:2]]
    x, y = (array.to(device, copy=True) for array in on_host)
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    optimizer = torch.optim.Adam(weights, RATE, fused=True, capturable=device == "cuda")
    rows, total = torch.arange(workload.batch, device=device), torch.zeros((), device=device)

    def forward(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return loss_of(network, network.twin(network.weights, x)[0], y)

    scored = _compiled(forward, network, way)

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

    return Contestant(fit, epoch(shuffle=False))


def _compiled(whole: Callable[..., Any], network: Network, way: str) -> Callable[..., Any]:
    """The compiler would unroll a recurrence, for minutes. So it gets a cell's step, unless cuDNN has that cell."""
    if "compiled" not in way:
        return whole
    if not any(layer.cell.keeps_time for layer in network.twin.graph.layers.values()):
        return torch.compile(whole)
    scan = network.twin.library.scan
    network.twin.library.scan = lambda step, *rest: scan(torch.compile(step), *rest)
    return whole


def _graphed(step: Callable[[], Any], changed: list[torch.Tensor]) -> Callable[[], Any]:
    """PyTorch must first run the step on a stream of its own. What that has `changed` is put back."""
    before, side, graph = [x.detach().clone() for x in changed], torch.cuda.Stream(), torch.cuda.CUDAGraph()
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
