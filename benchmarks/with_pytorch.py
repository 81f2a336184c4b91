"""The same networks in PyTorch, from the same starting weights: eager, channels last, with fused Adam."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from benchmarks.contestant import Contestant
from benchmarks.workloads import LENET, LSTM, MLP, RATE, Workload


class Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm, self.out = nn.LSTM(32, 64, batch_first=True), nn.Linear(64, 8)
        self.lstm.bias_hh_l0.requires_grad_(False).zero_()  # nndsl has one bias where PyTorch has two

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.out(self.lstm(x)[0])


def build(network: str, weights: Mapping[str, Any]) -> nn.Module:
    def convolution(*sizes: int, padding: int = 0) -> list[nn.Module]:
        return [nn.Conv2d(*sizes, padding=padding), nn.ReLU(inplace=True), nn.MaxPool2d(2)]

    def dense(*sizes: int) -> list[nn.Module]:
        return [nn.Linear(*sizes), nn.ReLU(inplace=True)]

    module = {
        MLP: lambda: nn.Sequential(*dense(784, 256), *dense(256, 128), nn.Linear(128, 10)),
        LENET: lambda: nn.Sequential(
            *convolution(1, 6, 5, padding=2), *convolution(6, 16, 5), nn.Flatten(), *dense(400, 120), nn.Linear(120, 10)
        ),
        LSTM: Recurrent,
    }[network]()
    learning = [parameter for parameter in module.parameters() if parameter.requires_grad]
    for parameter, values in zip(learning, weights.values(), strict=True):
        parameter.data.copy_(torch.tensor(values))
    return module.to(memory_format=torch.channels_last) if network == LENET else module


def prepare(workload: Workload, threads: int) -> Contestant:
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)
    module = build(workload.network, workload.parsed().compile("reference").weights)
    x, y = map(torch.from_numpy, workload.data())
    classifies = not y.is_floating_point()
    if not workload.trains:
        module.eval()
        torch.set_grad_enabled(False)

        def infer() -> torch.Tensor:
            return module(x).softmax(1) if classifies else module(x)

        return Contestant(infer, infer().numpy())
    optimizer = torch.optim.Adam([p for p in module.parameters() if p.requires_grad], RATE, fused=True)

    def epoch(shuffle: bool = True) -> float:
        total = 0.0
        for rows in (torch.randperm if shuffle else torch.arange)(len(x)).split(workload.batch):
            prediction, target = module(x[rows]), y[rows]
            if classifies:
                loss = nn.functional.cross_entropy(prediction, target)
            else:
                loss = nn.functional.mse_loss(prediction, target) * target.shape[-1]
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item()
        return total / workload.batches

    return Contestant(epoch, epoch(shuffle=False))
