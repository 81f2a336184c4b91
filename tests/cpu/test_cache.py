"""The cache of kernels: whatever befalls it, the right code runs."""

import os
import platform
import signal
import stat
import time

import pytest
from processes import output_of, start
from sampling import cases, sampled
from systems import posix_only

import nndsl
from nndsl.backends.cache import cache_folder, cached, digest

RUN = """
import gc; gc.disable()  # collections would be a tenth of this run
import numpy as np, nndsl
from nndsl.backends.cpu import jit
compiled, compile_afresh = [], jit.compile_afresh
jit.compile_afresh = lambda kernel: compiled.append(kernel) or compile_afresh(kernel)
network, x = nndsl.parse("network N { x: input[3] -[identity]-> y: output(tanh) }"), np.ones((1, 3))
assert np.allclose(network.compile()(x), np.tanh(x))
print(len(compiled))
"""
KILLED_IN_MID_WRITE = """
import resource, signal
from nndsl.backends.cache import cached, digest
import filelock
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
cached(digest("a"), lambda: bytes(5000))
"""
CHURN = """
from nndsl.backends.cache import cached, digest
for number in range(600):
    content = bytes([number % 37]) * 100_000
    assert cached(digest(number % 37), lambda: content) == content
"""


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("NNDSL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def kernels_compiled(before="", **environment):
    return int(output_of(start("-c", before + RUN, **environment)))


def entries():
    return sorted(cache_folder().glob("*.kernel"))


def entry(key, content=b"first"):
    return cached(digest(key), lambda: content)


def path_of(key):
    return cache_folder() / f"{digest(key)}.kernel"


@cases("count", [3, 8], [3])
def test_racing_processes_compile_each_kernel_once_and_again_only_if_it_is_damaged(count):
    racing = [start("-c", RUN) for _ in range(count)]
    assert sum(int(output_of(process)) for process in racing) == len(entries()) > 3
    cut, flipped, swapped, kept = entries()[:4]
    cut.write_bytes(cut.read_bytes()[:100])
    code = bytearray(flipped.read_bytes())
    code[code.index(b"\n", 32) + 100] ^= 1  # past the object file's header
    flipped.write_bytes(code)
    swapped.write_bytes(kept.read_bytes())
    assert kernels_compiled() == 3
    assert kernels_compiled() == 0


def test_another_numba_or_processor_shares_the_folder_and_no_kernel():
    count = kernels_compiled()
    assert kernels_compiled("import numba; numba.__version__ += '.1'") == count > 0
    if platform.machine() in ("x86_64", "AMD64"):
        assert kernels_compiled(NUMBA_CPU_NAME="x86-64", NUMBA_CPU_FEATURES="") == count
    assert kernels_compiled() == 0


def test_no_changed_byte_is_ever_used():
    entry("a")
    whole = path_of("a").read_bytes()
    for place in range(len(whole)):
        for damaged in (whole[:place], whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :]):
            path_of("a").write_bytes(damaged)
            assert entry("a", b"again") == b"again"
    assert entry("a", b"unused") == b"again"


@posix_only
def test_a_kill_in_mid_write_leaves_no_entry_and_no_lock_held():
    assert start("-B", "-c", KILLED_IN_MID_WRITE).wait(60) == -signal.SIGXFSZ
    (draft,) = cache_folder().glob("*.part")
    assert draft.stat().st_size == 1000 and not entries()
    os.utime(draft, (0, 0))
    assert entry("a") == entry("a", b"unused") == b"first"
    assert not draft.exists()


def test_a_fresh_process_links_kernels_that_call_the_c_library():
    with_sine = RUN.replace("(tanh)", "(sin)").replace("np.tanh", "np.sin").replace("compile()", "compile(dtype=float)")
    assert [int(output_of(start("-c", with_sine))) > 0 for _ in range(2)] == [True, False]


@posix_only
def test_a_home_that_cannot_be_written_only_costs_time(tmp_path):
    (tmp_path / "file").touch()
    assert kernels_compiled(HOME=tmp_path / "file", XDG_CACHE_HOME="", NNDSL_CACHE="") > 0


def test_an_entry_that_cannot_be_written_only_costs_time():
    entry("a")
    path_of("b").mkdir()
    assert (entry("b"), entry("b", b"again")) == (b"first", b"again")
    assert not list(cache_folder().glob("*.part"))


@posix_only
def test_it_is_private_whatever_the_umask(root):
    before = os.umask(0)
    try:
        entry("a")
    finally:
        os.umask(before)
    assert {stat.S_IMODE(path.stat().st_mode) for path in (root, *root.rglob("*"))} == {0o700, 0o600}


@posix_only
def test_nothing_that_another_user_could_have_written_is_read(root, monkeypatch):
    entry("a")
    root.chmod(0o1777)
    assert entry("a", b"unused") == b"first"
    path_of("a").chmod(0o666)
    assert entry("a", b"second") == b"second"
    cache_folder().chmod(0o770)
    with pytest.warns(UserWarning, match="another user could write"):
        assert entry("a", b"third") == b"third"
    theirs, user = cache_folder(), os.geteuid() + 1
    theirs.chmod(0o700)
    monkeypatch.setattr(os, "geteuid", lambda: user)
    theirs.rename(cache_folder())
    with pytest.warns(UserWarning, match="another user could write"):
        assert entry("a", b"fourth") == b"fourth"


def test_it_keeps_to_its_size_by_dropping_only_its_own_least_used_entries(root, monkeypatch):
    monkeypatch.setenv("NNDSL_CACHE_MB", "1")
    entry("favourite")
    foreign = [root / path_of("x").name, cache_folder() / "notes.kernel"]
    for path in foreign:
        path.write_bytes(bytes(2_000_000))
        os.utime(path, (0, 0))
    for number in range(40):
        entry(number, bytes(60_000))
        for key in (number, "favourite"):
            os.utime(path_of(key), (time.time() - 10_000 + number,) * 2)
        assert entry("favourite", b"unused") == b"first"
        assert sum(path.stat().st_size for path in entries() if path not in foreign) <= 1_000_000
    assert path_of(39).exists() and not path_of(0).exists()
    assert all(path.exists() for path in foreign)


def test_processes_may_evict_what_others_are_reading():
    for process in [start("-c", CHURN, NNDSL_CACHE_MB=1) for _ in range(3)]:
        output_of(process)
    assert 0 < len(entries()) <= 10


def test_a_wrong_size_is_named(monkeypatch):
    monkeypatch.setenv("NNDSL_CACHE_MB", "lots")
    with pytest.raises(nndsl.ZooError, match="NNDSL_CACHE_MB must be a whole number"):
        entry("a")


def test_a_setting_of_numba_harms_neither_other_runs_nor_its_own_next_one():
    settings = [
        {"NUMBA_OPT": 0},
        {"NUMBA_OPT": 1, "NUMBA_LLVM_REFPRUNE_PASS": 0},
        {"NUMBA_DEBUGINFO": 1, "NUMBA_BOUNDSCHECK": 1, "NUMBA_DISABLE_JIT": 1},
    ]
    settings = sampled(settings, settings[::2])
    (count,) = {kernels_compiled(**setting) for setting in settings}
    assert kernels_compiled() == count > 0
    for setting in settings:
        assert kernels_compiled(**setting) <= count, setting
    assert kernels_compiled(NUMBA_NUM_THREADS=1, NUMBA_CACHE_DIR="elsewhere") == 0


def test_an_entry_that_needs_a_missing_symbol_is_not_linked():
    """Here it has the name of a sound entry, as if some setting that the name leaves out had changed its code."""
    blind = "from nndsl.backends.cpu import jit; jit._numba_settings = list"
    count = kernels_compiled(blind, NUMBA_OPT=0)
    assert any(b"NRT_" in path.read_bytes()[32:].partition(b"\n")[0] for path in entries())
    assert 0 < kernels_compiled(blind) <= count
