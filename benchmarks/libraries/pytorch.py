"""PyTorch: channels last and its fused recurrent cells; traced and frozen to infer, with fused Adam to train."""

import itertools
import math
import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional

from benchmarks.libraries.runner import Runner
from benchmarks.libraries.translation import TranslatedNetwork, dense_weights
from benchmarks.workloads import RATE, Workload


class Operators:
    functions = {"relu": torch.relu_, "tanh": torch.tanh, "sigmoid": torch.sigmoid, "gelu": functional.gelu}  # noqa: RUF012
    functions |= {"softplus": functional.softplus, "softmax": torch.softmax}
    arrays = torch
    fused_cells = ("lstm", "gru", "recurrent")
    linear = staticmethod(functional.linear)

    def __init__(self, layout: torch.memory_format) -> None:
        self.layout = layout

    def enter(self, x, layer):
        return x.contiguous(memory_format=self.layout) if len(layer.sizes) == 3 else x

    def leave(self, x, layer):
        return x

    def flatten(self, x):
        return x.flatten(1)

    def embed(self, tokens, weight):
        return functional.embedding(tokens, weight.t())

    def zeros(self, like, size):
        return torch.zeros(like.shape[0], size, device=like.device)

    def split(self, x, count):
        return x.chunk(count, -1)

    def split_at(self, x, ends):
        return x.split([end - start for start, end in itertools.pairwise(ends)], -1)

    def param(self, x):
        return x

    def solve_unit_lower(self, matrix, right):
        return torch.linalg.solve_triangular(matrix, right, upper=False, unitriangular=True)

    def running_maximum(self, x):
        return x.cummax(1).values

    def conv(self, x, weight, bias, axes, groups):
        _, stride, padding, dilation = zip(*axes, strict=True)
        return getattr(functional, f"conv{len(axes)}d")(x, weight, bias, stride, padding, dilation, groups)

    def deconv(self, x, weight, bias, axes, groups):
        _, stride, padding, _ = zip(*axes, strict=True)
        return getattr(functional, f"conv_transpose{len(axes)}d")(x, weight, bias, stride, padding, groups=groups)

    def pool(self, x, axes, takes_max):
        size, stride, _, _ = zip(*axes, strict=True)
        return getattr(functional, f"{'max' if takes_max else 'avg'}_pool{len(axes)}d")(x, size, stride)

    def layernorm(self, x, scale, shift):
        return functional.layer_norm(x, [int(scale.shape[0])], scale, shift)

    def batchnorm(self, x, scale, shift, mean, variance, training):
        return functional.batch_norm(x, mean, variance, scale, shift, training)

    def attend(self, query, key, value, heads, causal):
        parts = (x.reshape(*x.shape[:2], heads, -1).transpose(1, 2) for x in (query, key, value))
        return functional.scaled_dot_product_attention(*parts, is_causal=causal).transpose(1, 2).flatten(2)

    def fused(self, cell, x, state, feed, loop, bias, loop_bias, backward, training):
        weights = (_recurrent_weights if training or not x.is_cuda else _packed)(feed, loop, bias, loop_bias)
        if x.is_cuda and cell == "lstm" and x.shape[1] == 1:
            out, memory = torch.lstm_cell(x[:, 0], state[::-1], *weights)
            return out[:, None], (memory, out)
        start = (state[1][None], state[0][None]) if cell == "lstm" else state[0][None]
        run = {"lstm": torch.lstm, "gru": torch.gru, "recurrent": torch.rnn_tanh}[cell]
        out, *last = run(x.flip(1) if backward else x, start, weights, True, 1, 0.0, training, False, True)
        return out.flip(1) if backward else out, tuple(value[0] for value in reversed(last))

    def scan(self, step, state, fed, backward):
        order = -1 if backward else 1
        outs = []
        for one in list(zip(*(x.unbind(1) for x in fed), strict=True))[::order]:
            state, out = step(state, one)
            outs.append(out)
        return torch.stack(outs[::order], 1), state


def _recurrent_weights(feed, loop, bias, loop_bias) -> list[torch.Tensor]:
    second = torch.zeros_like(bias) if loop_bias is None else functional.pad(loop_bias, (2 * len(loop_bias), 0))
    return [feed, loop, bias, second]


@cache
def _packed(*weights) -> list[torch.Tensor]:
    """In one buffer, as `flatten_parameters` leaves them, so that cuDNN need not copy them at each call."""
    parts = _recurrent_weights(*weights)
    pieces = torch.cat([part.detach().flatten() for part in parts]).split([part.numel() for part in parts])
    return [piece.view_as(part) for piece, part in zip(pieces, parts, strict=True)]


class Network(torch.nn.Module):
    def __init__(self, workload: Workload, device: str = "cpu", channels_last: bool = True) -> None:
        super().__init__()
        network = workload.parsed()
        layout = torch.channels_last if channels_last else torch.contiguous_format
        dense, patterns = dense_weights(network.compile("reference").weights)
        self.translated = TranslatedNetwork(network.spec.graph, Operators(layout), workload.trains, workload.form)
        self.streams = workload.call == "stream.step"
        self.weights = {key: torch.tensor(array, device=device) for key, array in dense.items()}
        for key, weight in self.weights.items():
            weight = weight.contiguous(memory_format=layout) if weight.ndim == 4 else weight
            self.weights[key] = torch.nn.Parameter(weight, not network.spec.graph.weights[key].fixed)
        self.held = torch.nn.ParameterList(self.weights.values())
        for key, pattern in patterns.items():
            self.weights[key].register_hook(torch.tensor(pattern, device=device).mul)

    def forward(self, x: torch.Tensor, *more: torch.Tensor) -> Any:
        """`more` is a stream's state, or which steps are valid."""
        if self.streams:
            out, state = self.translated(self.weights, x[:, None], more)
            return out[:, 0], *state
        out, _ = self.translated(self.weights, x)
        out = out.softmax(-1) if self.translated.classifies else out
        return out * more[0] if more else out


def network_for(workload: Workload, threads: int) -> Network:
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)
    torch.set_grad_enabled(workload.trains)
    return Network(workload)


def compiled(whole: Callable[..., Any], network: Network) -> Callable[..., Any]:
    """The compiler would unroll a recurrence, for minutes. So it gets a cell's step, unless that cell is fused."""
    if not any(layer.cell.keeps_time for layer in network.translated.graph.layers.values()):
        return torch.compile(whole)
    scan = network.translated.library.scan
    network.translated.library.scan = lambda step, *rest: scan(torch.compile(step), *rest)
    return whole


def prepare(workload: Workload, threads: int, folder: Path) -> Runner:
    network = network_for(workload, threads)
    if workload.trains:
        return training(workload, network, lambda whole, _: whole)
    arguments = tuple(map(torch.from_numpy, workload.arguments()))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        frozen = torch.jit.freeze(torch.jit.trace(network.eval(), arguments, check_trace=False))
        if "onnxruntime" in workload.libraries and not (exported := folder / "network.onnx").exists():
            names = [f"input{number}" for number in range(len(arguments))]
            torch.onnx.export(network, arguments, exported, input_names=names, opset_version=20, dynamo=False)
    return Runner.of_inference(workload, frozen, arguments)


def loss_of(network: Network, prediction: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    if network.translated.classifies:
        return functional.cross_entropy(prediction.flatten(0, -2), target.flatten())
    return functional.mse_loss(prediction, target) * math.prod(network.translated.output.sizes)


def training(workload: Workload, network: Network, transform: Callable[..., Any]) -> Runner:
    x, y = map(torch.from_numpy, workload.data()[:2])
    valid = torch.from_numpy(workload.valid()) if workload.ragged else None
    optimizer = torch.optim.Adam([p for p in network.parameters() if p.requires_grad], RATE, fused=True)

    def forward(x: torch.Tensor, target: torch.Tensor, valid: torch.Tensor | None) -> torch.Tensor:
        prediction = network.translated(network.weights, x)[0]
        if valid is not None:
            prediction = prediction[valid]
            target = target[valid]
        return loss_of(network, prediction, target)

    scored = transform(forward, network)

    def epoch(shuffle: bool = True) -> float:
        total = 0.0
        for rows in (torch.randperm if shuffle else torch.arange)(len(x)).split(workload.batch):
            loss = scored(x[rows], y[rows], None if valid is None else valid[rows, :, 0] > 0)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item()
        return total / workload.batches

    return Runner(epoch, epoch(shuffle=False))
