"""JAX: channels last, under `jit`, with a whole epoch in one `scan`."""

from pathlib import Path

import jax
import numpy as np
from jax import lax
from jax import numpy as jnp

from benchmarks.libraries.runner import Runner
from benchmarks.libraries.translation import TranslatedNetwork, dense_weights
from benchmarks.workloads import RATE, Workload

jax.config.update("jax_cpu_enable_async_dispatch", False)


class Operators:
    functions = {  # noqa: RUF012
        "relu": jax.nn.relu,
        "tanh": jnp.tanh,
        "sigmoid": jax.nn.sigmoid,
        "gelu": lambda x: jax.nn.gelu(x, approximate=False),
        "softplus": jax.nn.softplus,
        "softmax": jax.nn.softmax,
    }
    fused_cells = ()
    arrays = jnp

    def enter(self, x, layer):
        return jnp.moveaxis(x, 1, -1) if len(layer.sizes) > 1 else x

    def leave(self, x, layer):
        return jnp.moveaxis(x, -1, 1) if len(layer.sizes) > 1 else x

    def flatten(self, x):
        return jnp.moveaxis(x, -1, 1).reshape(len(x), -1)

    def linear(self, x, weight, bias):
        """Matrices are kept transposed, as Flax keeps them."""
        return x @ weight if bias is None else x @ weight + bias

    def embed(self, tokens, weight):
        return weight[tokens]

    def zeros(self, like, size):
        return jnp.zeros((len(like), size))

    def split(self, x, count):
        return jnp.split(x, count, -1)

    def split_at(self, x, ends):
        return jnp.split(x, ends[1:-1], -1)

    def param(self, x):
        """As it was before `_laid_out`."""
        return jnp.moveaxis(x, (-1, -2), (0, 1)) if x.ndim > 1 else x

    def solve_unit_lower(self, matrix, right):
        return lax.linalg.triangular_solve(matrix, right, left_side=True, lower=True, unit_diagonal=True)

    def running_maximum(self, x):
        return lax.cummax(x, 1)

    def conv(self, x, weight, bias, axes, groups):
        strides = [axis.stride for axis in axes]
        padding = [(axis.padding,) * 2 for axis in axes]
        out = lax.conv_general_dilated(x, weight, strides, padding, None, None, self._letters(axes, "IO"), groups)
        return out if bias is None else out + bias

    def deconv(self, x, weight, bias, axes, groups):
        strides = [axis.stride for axis in axes]
        padding = [(axis.size - 1 - axis.padding,) * 2 for axis in axes]
        flipped = jnp.flip(weight, range(len(axes)))
        return (
            lax.conv_general_dilated(x, flipped, [1] * len(axes), padding, strides, None, self._letters(axes, "OI"))
            + bias
        )

    def pool(self, x, axes, takes_max):
        sizes, strides = ((1, *(getattr(axis, name) for axis in axes), 1) for name in ("size", "stride"))
        if takes_max:
            return lax.reduce_window(x, -jnp.inf, lax.max, sizes, strides, "VALID")
        return lax.reduce_window(x, 0.0, lax.add, sizes, strides, "VALID") / np.prod(sizes)

    def layernorm(self, x, scale, shift):
        return (x - x.mean(-1, keepdims=True)) * lax.rsqrt(x.var(-1, keepdims=True) + 1e-5) * scale + shift

    def batchnorm(self, x, scale, shift, mean, variance, training):
        others = tuple(range(x.ndim - 1))
        mean, variance = (x.mean(others), x.var(others)) if training else (mean, variance)
        return (x - mean) * (scale * lax.rsqrt(variance + 1e-5)) + shift

    def attend(self, query, key, value, heads, causal):
        parts = (x.reshape(*x.shape[:2], heads, -1) for x in (query, key, value))
        return jax.nn.dot_product_attention(*parts, is_causal=causal).reshape(query.shape)

    def scan(self, step, state, fed, backward):
        state, outs = lax.scan(step, state, [x.swapaxes(0, 1) for x in fed], reverse=backward)
        return outs.swapaxes(0, 1), state

    def _letters(self, axes, channels):
        space = "DHW"[-len(axes) :]
        return f"N{space}C", f"{space}{channels}", f"N{space}C"


def _laid_out(arrays: dict[str, np.ndarray]) -> dict[str, jax.Array]:
    """With the axis of the outputs last, and that of the inputs before it."""
    return {key: jnp.asarray(np.moveaxis(x, (0, 1), (-1, -2)) if x.ndim > 1 else x) for key, x in arrays.items()}


def prepare(workload: Workload, threads: int, folder: Path) -> Runner:
    network = workload.parsed()
    weights, patterns = map(_laid_out, dense_weights(network.compile("reference").weights))
    translated = TranslatedNetwork(network.spec.graph, Operators(), workload.trains, workload.form)
    if workload.trains:
        return _training(workload, translated, weights, patterns)

    def infer(x, *more):
        if workload.call == "stream.step":
            out, state = translated(weights, x[:, None], more)
            return out[:, 0], *state
        out, _ = translated(weights, x)
        out = jax.nn.softmax(out) if translated.classifies else out
        return out * more[0] if more else out

    compiled = jax.jit(infer)
    arguments = tuple(map(jnp.asarray, workload.arguments()))
    return Runner.of_inference(workload, lambda *given: jax.block_until_ready(compiled(*given)), arguments)


def _training(workload: Workload, translated: TranslatedNetwork, weights: dict, patterns: dict) -> Runner:
    data = [*map(jnp.asarray, workload.data()[:2]), jnp.asarray(workload.valid()) if workload.ragged else None]

    def loss(weights, x, y, valid):
        out, _ = translated(weights, x)
        if translated.classifies:
            errors = -jnp.take_along_axis(jax.nn.log_softmax(out), y[..., None], -1)
        else:
            errors = ((out - y) ** 2).sum(tuple(range(-len(translated.output.sizes), 0)), keepdims=True)
        return errors.mean() if valid is None else (errors * valid).sum() / valid.sum()

    def all_steps(state, data, order):
        def step(state, rows):
            weights, means, squares, number = state
            value, slopes = jax.value_and_grad(loss)(weights, *jax.tree.map(lambda array: array[rows], data))
            slopes |= {key: slopes[key] * pattern for key, pattern in patterns.items()}
            means = jax.tree.map(lambda mean, slope: 0.9 * mean + 0.1 * slope, means, slopes)
            squares = jax.tree.map(lambda square, slope: 0.999 * square + 0.001 * slope * slope, squares, slopes)
            size = RATE / (1 - 0.9**number)
            scale = lax.rsqrt(-jnp.expm1(number * np.log(0.999)))
            weights = jax.tree.map(lambda w, m, s: w - size * m / (jnp.sqrt(s) * scale + 1e-8), weights, means, squares)
            return (weights, means, squares, number + 1), value

        state, losses = lax.scan(step, state, order)
        return state, losses.mean()

    compiled = jax.jit(all_steps, donate_argnums=0)
    random = np.random.default_rng(0)
    state = weights, jax.tree.map(jnp.zeros_like, weights), jax.tree.map(jnp.zeros_like, weights), jnp.float32(1)

    def epoch(shuffle: bool = True) -> float:
        nonlocal state
        order = (random.permutation if shuffle else np.arange)(len(data[0])).reshape(-1, workload.batch)
        state, mean = compiled(state, data, order)
        return float(mean)

    return Runner(epoch, epoch(shuffle=False))
