"""What is missing is named, and the commands that need no GPU work without one."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import nndsl
from nndsl.backends.cache import cache_folder
from nndsl.backends.cuda.codegen import compiler
from nndsl.backends.cuda.codegen.ir import ONE, REALS
from nndsl.backends.cuda.codegen.writer import KernelWriter
from nndsl.backends.cuda.driver import discovery
from nndsl.cli.main import main

SPEC = "network Secret { secret: input[3] -> hush: gru[4] -> y: output[2] }"


def test_a_missing_extra_is_named(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "numba_cuda", None)
    monkeypatch.setattr("nndsl.backends.cuda.backend.device_for", discovery.device_for.__wrapped__)
    with pytest.raises(nndsl.ZooError, match="needs the extra `cuda`"):
        nndsl.parse(SPEC).compile("cuda")
    assert main(["devices"]) == 0
    assert "cuda  none: this needs the extra" in capsys.readouterr().out


def test_a_missing_driver_is_named(monkeypatch):
    if shutil.which("nvidia-smi"):
        pytest.skip("there is a driver")
    monkeypatch.delenv("NNDSL_CUDA")
    with pytest.raises(nndsl.ZooError, match="no NVIDIA driver is installed"):
        nndsl.parse(SPEC).compile("cuda")


@pytest.mark.parametrize(
    ("machine", "listed", "message"),
    [
        ("no-gpu", "none: the NVIDIA driver finds no GPU", "finds no GPU"),
        ("old-driver", "none: the NVIDIA driver is for CUDA 12.8", "the kernels need 13.0"),
        ("old-gpu", "Stand-in, 1 GiB, compute capability 6.0", "too old"),
    ],
)
def test_a_missing_or_old_gpu_is_named(machine, listed, message, mode, request):
    if mode == "gpu" or not shutil.which("cc"):
        pytest.skip("the stand-in is for a machine with no GPU, and takes a C compiler")
    program = "from gpu.stand_in import install; from nndsl.cli.main import main; install(); main(['devices']);"
    program += "exit(main(['compile', 'lenet', '--target', 'cuda']))"
    root = request.config.rootpath
    environment = os.environ | {"STAND_IN": machine, "NNDSL_CUDA": "", "PYTHONPATH": f"{root}:{root / 'tests'}"}
    ended = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert f"cuda  {listed}" in ended.stdout
    assert ended.returncode == 1 and ended.stderr.startswith("error: ") and message in ended.stderr


def test_an_unknown_option_is_refused(monkeypatch):
    monkeypatch.setenv("NNDSL_CUDA", "graph")
    with pytest.raises(nndsl.ZooError, match="did you mean `graphs`"):
        nndsl.parse(SPEC).compile("cuda")


def test_stages_print_with_no_gpu_and_hold_no_name_from_the_spec(tmp_path, monkeypatch, capsys):
    monkeypatch.delenv("NNDSL_CUDA")
    (path := tmp_path / "secret.zoo").write_text(SPEC)
    for stage, mark in (("source", "def kernel("), ("ptx", ".target sm_80")):
        assert main(["compile", str(path), "--target", "cuda", "--emit", stage]) == 0
        shown = capsys.readouterr().out
        assert mark in shown and "secret" not in shown.lower() and "hush" not in shown
    for target, stage in (("cuda", "llvm"), ("cpu", "ptx")):
        assert main(["compile", str(path), "--target", target, "--emit", stage]) == 1
        assert f"has no stage `{stage}`" in capsys.readouterr().err


def test_compile_builds_what_a_call_of_that_size_needs(tmp_path, device, monkeypatch):
    (path := tmp_path / "sized.zoo").write_text(SPEC.replace("[4]", "[7]"))
    assert main(["compile", str(path), "--target", "cuda", "--batch", "3", "--steps", "5"]) == 0
    monkeypatch.setattr(device, "_load", None)
    assert nndsl.load(path).compile("cuda")(np.ones((4, 6, 3))).shape == (4, 6, 2)


def test_the_cache_is_used_and_mended(tmp_path, monkeypatch):
    monkeypatch.setenv("NNDSL_CACHE", str(tmp_path))
    w = KernelWriter(256, "float32")
    w.assign(REALS[0], ONE)
    kernel, _ = w.finish()
    compiler.ptx_of(kernel, (8, 0))
    (path,) = cache_folder().glob("*.kernel")
    path.write_bytes(path.read_bytes()[:-40])
    mended = compiler.ptx_of(kernel, (8, 0))
    monkeypatch.setattr(compiler, "_compiled", None)
    assert "ret;" in mended and compiler.ptx_of(kernel, (8, 0)) == mended
