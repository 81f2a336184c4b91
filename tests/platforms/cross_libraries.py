"""Libraries for other machines, under emulators. `make platforms` runs this, and sets RIGS."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from exported import assert_same, model_of, shipped
from libraries import WHOLE_SEQUENCES, Call, assert_runs_from_c, case_of, narrow_case, parameters_of, results_from_c
from numerics import normal

RIGS = Path(os.environ["RIGS"]).resolve()
SPECS = ["lenet", "gru", "char_lstm", "transformer", "mamba", "echo_state", "attention_network", "bayesian"]
ZIG = [sys.executable, "-m", "ziglang", "cc", "-target"]


def exported(name, path, platform):
    model = shipped(name)
    keywords, calls = case_of(model, name in WHOLE_SEQUENCES)
    return model.export(path, platform=platform, **keywords), calls


@pytest.mark.parametrize("name", SPECS)
def test_arm_under_qemu(name, tmp_path):
    (library, _), calls = exported(name, tmp_path / "net.so", "linux-arm64")
    qemu = ["qemu-aarch64", "-cpu", "cortex-a53", "-L", RIGS / "arm" / "root"]
    assert_runs_from_c(library, calls, [[*ZIG, "aarch64-linux-gnu"]], qemu)


@pytest.mark.parametrize("precision", ["bfloat16", "int8"])
@pytest.mark.parametrize("cpu", ["cortex-a53", "neoverse-v1"])
def test_a_precision_on_arm(precision, cpu, tmp_path):
    model, calls = narrow_case(precision)
    library, _ = model.export(tmp_path / "net.so", platform="linux-arm64", cpu=cpu, precision=precision)
    qemu = ["qemu-aarch64", "-cpu", cpu.replace("neoverse-v1", "max"), "-L", RIGS / "arm" / "root"]
    assert_runs_from_c(library, calls, [[*ZIG, "aarch64-linux-gnu"]], qemu)


def test_attention_in_bfloat16_on_arm(tmp_path):
    model = model_of("x: input[100] -[attention(2, causal=false)]-> y: output[64]")
    x = normal(1, 77, 100)
    call = Call((77,), [x], [model(x)])
    settings = {"platform": "linux-arm64", "cpu": "neoverse-v1", "precision": "bfloat16", "steps": 80}
    library, _ = model.export(tmp_path / "net.so", **settings)
    qemu = ["qemu-aarch64", "-cpu", "max", "-L", RIGS / "arm" / "root"]
    ((_, (found,)),) = results_from_c(library, [call], [*ZIG, "aarch64-linux-gnu"], qemu)
    assert 1e-4 < np.abs(found - model(x).ravel()).max() / np.abs(found).max() < 2**-7


@pytest.mark.parametrize("name", SPECS)
def test_a_dll_under_wine(name, tmp_path):
    (_, imports, _), calls = exported(name, tmp_path / "net.dll", "windows-x86_64")
    wine = ["env", f"WINEPREFIX={RIGS / 'windows' / 'prefix'}", "WINEDEBUG=-all", "wine"]
    assert_runs_from_c(imports, calls, [[*ZIG, "x86_64-windows-gnu"]], wine, "caller.exe")


@pytest.mark.parametrize(
    "name",
    [
        "x: input[1] -> h: gru[16] -> y: output[1]",
        "x: input[16] -> h: hidden[32](relu) -> y: output[4](softmax)",
        *("lenet", "echo_state", "char_lstm", "variational_autoencoder"),
    ],
)
def test_a_cortex_m7_on_the_mps2_board(name, tmp_path):
    """Prints the figures of docs/libraries.md."""
    model = model_of(name) if " " in name else shipped(name)
    _, (((count,), (x,), (wanted,), _),) = case_of(model, blocks=[9])
    library, header = model.export(tmp_path / "net.o", platform="cortex-m7")
    (tmp_path / "call.h").write_text(
        f"#define COUNT {count}\n#define NET_X_SIZE {x[0].size}\n#define NET_Y_SIZE {wanted[0].size}\n"
        f"static const {parameters_of(header)[0][0].split()[1]} x[] = {{{str(x.ravel().tolist())[1:-1]}}};\n"
        f"static float y[{wanted.size}];\n"
    )
    build = "arm-none-eabi-gcc -O2 -Wall -Werror -mcpu=cortex-m7 -mfloat-abi=hard -nostdlib -ffreestanding -I. -e0"
    places = "-Wl,--section-start=.vectors=0,-Ttext=0x100,-Tbss=0x20000000,-z,noexecstack"
    subprocess.run([*build.split(), places, Path(__file__).with_name("firmware.c"), library], cwd=tmp_path, check=True)
    qemu = "qemu-system-arm -machine mps2-an500 -display none -semihosting -kernel a.out"
    subprocess.run(qemu.split(), cwd=tmp_path, check=True, timeout=120)
    results = np.fromfile(tmp_path / "results", np.float32)
    assert_same(results[:-1], wanted.ravel())
    flash, data, bss = map(int, subprocess.check_output(["arm-none-eabi-size", library]).split()[6:9])
    assert data == bss == 0
    weights = 4 * sum(weight.count for weight in model.spec.graph.weights.values())
    state = re.search(r"STATE_SIZE (\d+)", header.read_text())[1]
    print(f"\n{name}: weights {weights}, flash {flash}, state {state}, stack {results.view(np.uint32)[-1]}")
