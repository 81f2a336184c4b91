"""Code for ARM, as far as any host can judge it. `make platforms` runs it under qemu."""

import re
from collections import Counter

import numpy as np
import pytest
from numerics import assert_close, normal

import nndsl
from nndsl.backends.cpu import backend
from nndsl.backends.cpu.jit import optimized_module, target_machine
from nndsl.backends.cpu.kernels.catalog import Kernel
from nndsl.backends.cpu.target import Target, host_target

LINUX = Target("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon", 4)
MACOS = Target("arm64-apple-macosx12.0.0", "apple-m1", "+neon", 4)
LOOP_OF_ONE_BLOCK = re.compile(r"^(\.?LBB\w+):.*\n((?:(?!\.?LBB).*\n)*?)\tb\.\w+\s+\1$", re.MULTILINE)


class ByElement(Target):
    """Lets an x86 run the loops that are written for NEON."""

    has_fma_by_element = True


def assembly(name, target, *settings):
    return target_machine(target).emit_assembly(optimized_module(Kernel(name, target, settings), name))


@pytest.mark.parametrize("target", [LINUX, MACOS], ids=["linux", "macos"])
def test_neon_tiles_are_full_multiply_by_element_and_never_spill(target):
    loops = [loop for _, loop in LOOP_OF_ONE_BLOCK.findall(assembly("gemm", target, "plain")) if "fmla" in loop]
    tiles = set()
    for loop in loops:
        counts = Counter(re.findall(r"^\t([a-z]\w*)", loop, re.MULTILINE))
        sums = re.findall(r"^\tfmla\S*\s+(v\d+).*\[\d\]$", loop, re.MULTILINE)
        assert len(sums) == counts["fmla"], loop
        assert set(counts) <= {"fmla", "ldr", "ldur", "ldp", "prfm", "add", "mov", "subs", "cmp"}, loop
        assert not re.search(r"\[sp|\tmov\s+v", loop), loop
        tiles.add((len(set(sums)), counts["fmla"], len(re.findall(r"\tldu?r\s+[qs]", loop))))
    # The sums, FMAs and loads of 6 x 4, 6 x 3 and 8 x 2: with four terms in a turn, and with one.
    assert {(24, 96, 22), (18, 72, 18), (16, 64, 16), (24, 24, 10), (18, 18, 9), (16, 16, 10)} <= tiles


def test_a_waiting_thread_pauses():
    assert re.search(r"^\tisb\b", assembly("serve", LINUX), re.MULTILINE)


@pytest.mark.parametrize(
    ("target", "write", "count"),
    [
        (LINUX, r"msr\s+fpcr", 2),
        (Target("thumbv7em-none-eabihf", "cortex-m7", "", 4), r"vmsr\s+fpscr", 2),
        (Target("thumbv7em-none-eabi", "cortex-m4", "-fpregs", 4), "fpscr", 0),
    ],
)
def test_the_runner_sets_flush_to_zero_and_restores_it_where_there_is_such_a_mode(target, write, count):
    text = assembly("run_job", target).lower()
    assert len(re.findall(write, text)) == count
    assert bool(re.search(r"orr.*#(0x1000000|16777216)\b", text)) == bool(count)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("statements", "shape"),
    [
        ("x: input[1003] -> h: hidden[29](tanh) -> y: output[7]", (1003,)),
        ("x: input[6, 5, 5] -[conv(3, padding=1)]-> h: kernel[20](tanh) -[conv(2)]-> y: output[9]", (6, 5, 5)),
    ],
    ids=["dense", "conv"],
)
def test_tiles_by_element_give_a_row_the_bits_that_it_has_alone(statements, shape, dtype, monkeypatch):
    """Here the left values lie side by side only in part: up to a tail, or up to the first gap between taps."""
    if host_target().is_x86:
        monkeypatch.setattr(backend, "host_target", lambda size: ByElement(host_target().triple, "x86-64", "", size))
    network, x = nndsl.parse(f"network N {{ {statements} }}"), normal(19, *shape)
    model = network.compile(dtype=dtype, threads=1)
    assert_close(model(x), network.compile("reference")(x))
    np.testing.assert_array_equal(model(x), np.concatenate([model(row[None]) for row in x]))
