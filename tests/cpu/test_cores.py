"""The default number of threads is what a container or an affinity mask leaves."""

import builtins
import os
import sys

import pytest

import nndsl
from nndsl.backends.cpu.executor.thread_pool import usable_cores

V1 = {"cpu/cpu.cfs_period_us": "100000\n"}


@pytest.mark.skipif(sys.platform != "linux", reason="control groups are Linux's")
@pytest.mark.parametrize(
    ("files", "affinity", "cores"),
    [
        ({"cpu.max": "200000 100000\n"}, 64, 2),
        ({"cpu.max": "50000 100000\n"}, 64, 1),
        ({"cpu.max": "max 100000\n"}, 6, 6),
        (V1 | {"cpu/cpu.cfs_quota_us": "200000\n"}, 64, 2),
        (V1 | {"cpu/cpu.cfs_quota_us": "800000\n"}, 3, 3),
        (V1 | {"cpu/cpu.cfs_quota_us": "-1\n"}, 5, 5),
    ],
)
def test_a_quota_on_a_large_host(tmp_path, monkeypatch, files, affinity, cores):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)

    def redirected(function):
        def call(path, *rest, **options):
            is_group = str(path).startswith("/sys/fs/cgroup")
            return function(str(path).replace("/sys/fs/cgroup", str(tmp_path)) if is_group else path, *rest, **options)

        return call

    monkeypatch.setattr(builtins, "open", redirected(open))
    monkeypatch.setattr(os.path, "exists", redirected(os.path.exists))
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(affinity)))
    assert usable_cores() == cores
    assert nndsl.parse("network N { x: input[2] -> y: output[2] }").compile().engine.backend.threads == cores
