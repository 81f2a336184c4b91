"""Times the target `cuda` beside PyTorch on the same GPU, checks that their results agree, and prints Markdown.

Both work in full float32. Training data is on the device. So is the data of `model(x)`, unless it is tokens; those, and
a stream's steps, come from the host and go back there, on both sides.
"""

import argparse
import os
import sys
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

from benchmarks import with_nndsl
from benchmarks.contestant import STREAMED_STEPS, Contestant
from benchmarks.timing import median_seconds
from benchmarks.with_pytorch import Network, loss_of
from benchmarks.workloads import RATE, TABLE, Workload
from nndsl.backends.cuda.choice import VARIABLE, descriptions

OURS = {"default": "arrays", "graphs and cuBLAS": "arrays,graphs,cublas"}
THEIRS = ("eager", "CUDA graph", "compiled", "compiled, CUDA graph")
LARGE, LARGE_TARGET, TARGET = ("MLP 3 x 1024", "VGG on 3x32x32"), 0.8, 2
WARM_UPS = 3


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("only", nargs="*", help="run only the rows whose name holds one of these texts")
    parser.add_argument("--seconds", type=float, default=1.0, help="how long to time each set-up")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("this PyTorch sees no GPU: install its build for CUDA 13")
    print(f"{descriptions()[0]}; PyTorch {torch.__version__}.\n")
    print(
        f"| work | {' | '.join(f'nndsl, {name}, µs' for name in OURS)} | PyTorch at its best | µs | ratios | target |"
    )
    print("| --- | ---: | ---: | --- | ---: | ---: | --- |")
    for row in (row for row in TABLE if any(text in str(row) for text in options.only or [""])):
        ours, theirs = race(row, options.seconds, "cuda")
        best, target = min(theirs, key=theirs.__getitem__), LARGE_TARGET if row.name in LARGE else TARGET
        ratios = [theirs[best] / seconds for seconds in ours.values()]
        *times, peer = (f"{seconds * 1e6 / row.batches:,.1f}" for seconds in (*ours.values(), theirs[best]))
        verdict = f"{target:g}x{', missed' * (max(ratios) < target)}"
        cells = row, *times, best, peer, ", ".join(f"{ratio:.2f}x" for ratio in ratios), verdict
        print("|", " | ".join(map(str, cells)), "|", flush=True)


def race(workload: Workload, seconds: float, device: str) -> tuple[dict[str, float], dict[str, float]]:
    """The seconds of each set-up, ours and PyTorch's. The `device` is PyTorch's: on the processor, it is eager only."""
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    ours, theirs = {name: _nndsl(workload, options, device) for name, options in OURS.items()}, {}
    for way in THEIRS if device == "cuda" else THEIRS[:1]:
        torch.compiler.reset()
        try:
            theirs[way] = _pytorch(workload, way, device)
        except RuntimeError as error:
            if way == "eager":
                raise
            print(f"{workload}: PyTorch cannot run it as `{way}`: {str(error).splitlines()[0]}", file=sys.stderr)
    for name, each in (ours | theirs).items():
        message, tolerance = f"{workload}: `{name}` differs from eager PyTorch", workload.tolerance
        np.testing.assert_allclose(each.answer, theirs["eager"].answer, tolerance, tolerance, err_msg=message)

    def timed(side: dict[str, Contestant]) -> dict[str, float]:
        return {name: min(median_seconds(each.work, seconds / 2) for _ in range(2)) for name, each in side.items()}

    return timed(ours), timed(theirs)


def _stays_on_device(workload: Workload, device: str) -> bool:
    return device == "cuda" and workload.call == "model(x)" and workload.data().x.dtype == np.float32


def _nndsl(workload: Workload, options: str, device: str) -> Contestant:
    with patch.dict(os.environ, {VARIABLE: options}):
        if not _stays_on_device(workload, device):
            return with_nndsl.contestant(workload, workload.parsed().compile("cuda"))
        model, x = workload.parsed().compile("cuda"), torch.from_numpy(workload.data().x).cuda()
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
    x, y = (torch.from_numpy(array).to(device) for array in workload.data()[:2])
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

    return Contestant(epoch, epoch(shuffle=False))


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

    def replay() -> Any:
        graph.replay()
        return result

    return replay


if __name__ == "__main__":
    main()
