"""The platforms that a library can be made for, with their processors, and the kinds of file that each has."""

import platform
import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from nndsl.backends.cpu.target import Target, host_target
from nndsl.errors import ZooError, listing, unknown

X86 = {
    "x86-64-v3": "+avx,+avx2,+fma",
    "x86-64-v2": "",
    "x86-64-v4": "+avx,+avx2,+fma,+avx512f",
    "alderlake": "+avx,+avx2,+fma,+avxvnni",
    "cascadelake": "+avx,+avx2,+fma,+avx512f,+avx512vnni",
    "cooperlake": "+avx,+avx2,+fma,+avx512f,+avx512vnni,+avx512bf16",
}
ARM = {
    **dict.fromkeys(("generic", "cortex-a53", "cortex-a72"), "+neon"),
    **dict.fromkeys(("cortex-a76", "neoverse-n1"), "+neon,+dotprod"),
    "neoverse-v1": "+neon,+dotprod,+bf16",
}


class Platform(NamedTuple):
    triple: str
    processors: Mapping[str, str]  # LLVM's name of each, with the features that kernels go by; the default comes first
    suffixes: tuple[str, ...]


PLATFORMS = {
    "linux-x86_64": Platform("x86_64-unknown-linux-gnu", X86, (".o", ".a", ".so")),
    "linux-arm64": Platform("aarch64-unknown-linux-gnu", ARM, (".o", ".a", ".so")),
    "macos-arm64": Platform("arm64-apple-macosx11.0.0", {"apple-m1": "+neon,+dotprod"}, (".o", ".a", ".dylib")),
    # The calling convention is MSVC's too. For its own triple, LLVM would ask for a symbol of MSVC's runtime.
    "windows-x86_64": Platform("x86_64-w64-windows-gnu", X86, (".o", ".a", ".dll")),
    "cortex-m7": Platform("thumbv7em-unknown-none-eabihf", {"cortex-m7": ""}, (".o", ".a")),
    "wasm32": Platform("wasm32-unknown-unknown", {"generic": "+simd128"}, (".o", ".a", ".wasm")),
}
SUFFIXES = tuple(dict.fromkeys(suffix for each in PLATFORMS.values() for suffix in each.suffixes))


def host_platform() -> str:
    system = {"darwin": "macos", "win32": "windows"}.get(sys.platform, sys.platform)
    machine = platform.machine().lower()
    return f"{system}-{ {'amd64': 'x86_64', 'aarch64': 'arm64'}.get(machine, machine) }"


def target_for(suffix: str, name: str | None, cpu: str | None) -> Target:
    """With no `name`, the platform is this machine's if that has such files, and else the first that has."""
    fitting = [each for each in PLATFORMS if suffix in PLATFORMS[each].suffixes]
    if name is None:
        name = host_platform() if host_platform() in fitting else fitting[0]
    if name not in PLATFORMS:
        raise unknown("platform", name, PLATFORMS)
    triple, processors, suffixes = PLATFORMS[name]
    if name not in fitting:
        raise ZooError(f"`{name}` has no `{suffix}` files", hint=f"end the file's name with one of {listing(suffixes)}")
    if cpu == "native":
        if name != host_platform():
            raise ZooError(f"`native` is this machine's processor, which is not one for `{name}`")
        return replace(host_target(), triple=triple, checked=False)
    cpu = next(iter(processors)) if cpu is None else cpu
    if cpu not in processors:
        raise unknown("processor", cpu, [*processors, *["native"] * (name == host_platform())])
    return Target(triple, cpu, processors[cpu], item_bytes=4)
