"""What needs a fresh process: the disk cache, and other processors."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

from nndsl.backends.cpu.machine import processor

TESTS = Path(__file__).parents[1]
RUN = """
import numpy as np, nndsl
from nndsl.backends.cpu import cache
network, x = nndsl.parse("network N { x: input[3] -[identity]-> y: output(tanh) }"), np.ones((1, 3))
assert np.allclose(network.compile()(x), np.tanh(x))
print(sum(not kernel.cache_hits for kernel in cache._loaded.values()))
"""


def start(*arguments, **environment):
    command = [sys.executable, *arguments]
    return subprocess.Popen(command, env=os.environ | environment, stdout=subprocess.PIPE, text=True, cwd=TESTS.parent)


def output_of(process):
    output = process.communicate(timeout=600)[0]
    assert process.returncode == 0, output
    return output


def kernels_compiled(folder):
    return int(output_of(start("-c", RUN, NNDSL_CACHE=str(folder))))


def test_each_kernel_is_compiled_once_and_again_only_if_damaged(tmp_path):
    racing = [start("-c", RUN, NNDSL_CACHE=str(tmp_path)) for _ in range(3)]
    compiled, entries = sum(int(output_of(process)) for process in racing), sorted(tmp_path.rglob("*.nbc"))
    assert compiled == len(entries) > 2
    assert kernels_compiled(tmp_path) == 0
    entries[0].write_bytes(entries[0].read_bytes()[:100])
    next(entries[1].parent.glob("*.nbi")).write_bytes(b"damaged")
    assert kernels_compiled(tmp_path) == 2
    assert kernels_compiled(tmp_path) == 0


def test_a_cache_that_cannot_be_written_only_costs_time(tmp_path):
    (tmp_path / "file").touch()
    assert kernels_compiled(tmp_path / "file" / "cache") > 0


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="these are x86 processors")
@pytest.mark.parametrize(("name", "features"), [("haswell", "+avx,+avx2,+fma"), ("x86-64", "")])
def test_narrower_vectors_come_from_the_same_generator(name, features):
    if not set(features.split(",")) - {""} <= set(processor()[2].split(",")):
        pytest.skip(f"this processor cannot run code for {name}")
    chosen = "test_cpu_trains_as or test_agrees_with or test_functions or test_edges"
    tests = ["-m", "pytest", "-q", "-x", "tests/test_properties.py", "tests/cpu", "-k", chosen]
    assert " passed" in output_of(start(*tests, NUMBA_CPU_NAME=name, NUMBA_CPU_FEATURES=features))
