"""For tests that a special case is really taken, and right."""

import numpy as np
from numerics import assert_close, assert_same_gradients, copied, normal

import nndsl
from nndsl.backends.cpu.jobs.selection import select_kernels
from nndsl.backends.cpu.target import host_target

LANES = host_target(4).lanes


def settings_of(written, name):
    kernels = (x.kernel for site, _ in written for x in select_kernels(site.stage, site.in_scan, site.target))
    return {kernel.settings for kernel in kernels if kernel.name == name}


def sums_of(written):
    return {tensor for site, _ in written for tensor in site.stage.sums}


def check_calls(statements, *shape, dtype="float32"):
    network, x = nndsl.parse(f"network N {{ {statements} }}"), normal(*shape)
    found = network.compile(dtype=dtype, threads=3)(x)
    assert_close(found, network.compile("reference")(x))
    x[:-1] = np.nan
    alone = network.compile(dtype=dtype, threads=1)
    np.testing.assert_array_equal(alone(x)[-1], found[-1])
    np.testing.assert_array_equal(alone(x[-1:])[0], found[-1])


def check_training(statements, *shape, lengths=None):
    """One step at the rate 1 moves each weight by its gradient."""
    network, x = nndsl.parse(f"network N {{ {statements} }}"), normal(*shape)
    graph, changes = network.spec.graph, []
    y = normal(*shape[: 1 + graph.sequential], *graph.layers["y"].shape)
    for row, length in enumerate(lengths or ()):
        x[row, length:] = y[row, length:] = np.nan
    for model in (network.compile("reference"), network.compile(threads=1), network.compile(threads=3)):
        before = {key: weight.copy() for key, weight in copied(model.weights).items()}
        model.fit(x, y, lengths, optimizer="sgd(1)", batch=len(x), epochs=1)
        changes.append({key: weight - before[key] for key, weight in copied(model.weights).items()})
    assert_same_gradients(changes[1], changes[0])
    np.testing.assert_equal(changes[2], changes[1])
