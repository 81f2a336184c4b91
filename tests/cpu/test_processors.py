"""Kernels for other processors, each in a fresh process."""

import platform

import pytest
from processes import output_of, start

from nndsl.backends.cpu.machine import processor


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="these are x86 processors")
@pytest.mark.parametrize(("name", "features"), [("haswell", "+avx,+avx2,+fma"), ("x86-64", "")])
def test_narrower_vectors_come_from_the_same_generator(name, features):
    if not set(features.split(",")) - {""} <= set(processor()[2].split(",")):
        pytest.skip(f"this processor cannot run code for {name}")
    chosen = "test_cpu_trains_as or test_agrees_with or test_functions or test_edges or test_sparing or softmax_is_one"
    tests = ["-m", "pytest", "-q", "-x", "tests/test_properties.py", "tests/cpu", "-k", chosen]
    assert " passed" in output_of(start(*tests, NUMBA_CPU_NAME=name, NUMBA_CPU_FEATURES=features))
