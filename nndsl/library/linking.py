"""Turns an object file into a library, with the linker and the archiver of LLVM that the `ziglang` wheel has."""

import subprocess
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from nndsl.backends.cpu.aot import STACK_BYTES
from nndsl.errors import ZooError, extra


def check_linker(suffix: str) -> None:
    if suffix != ".o":
        with extra("native"):
            import_module("ziglang")


def linked(code: bytes, file: Path, prefix: str, exports: Sequence[str]) -> dict[str, bytes]:
    """The library's files, by suffix. None records the time or a path, so they are the same for the same `code`."""
    suffix = file.suffix.lower()
    if suffix == ".o":
        return {suffix: code}
    source, name = f"{prefix}.o", f"./{file.name}"
    command = {
        ".a": ["ar", "rcsD", name, source],
        ".so": ["ld.lld", "-shared", "-z", "defs", "-z", "noexecstack", f"-soname={file.name}", "-o", name, source],
        ".dylib": [
            *("cc", "-target", "aarch64-macos.11.0", "-shared", "-nostdlib", "-s"),
            *("-install_name", f"@rpath/{file.name}", "-o", name, source),
        ],
        ".dll": [
            *("lld-link", "-dll", "-noentry", "-Brepro", f"-out:{name}", "-implib:import.lib", source),
            *(f"-export:{function}" for function in exports),
        ],
        ".wasm": [
            *("wasm-ld", "--no-entry", "--strip-all", "--stack-first", "-z", f"stack-size={STACK_BYTES}"),
            *(f"--export={function}" for function in (*exports, "__heap_base")),
            *("-o", name, source),
        ],
    }[suffix]
    with TemporaryDirectory() as folder:
        Path(folder, source).write_bytes(code)
        done = subprocess.run([sys.executable, "-m", "ziglang", *command], cwd=folder, capture_output=True)
        if done.returncode:
            raise ZooError(f"cannot link {file}: {done.stderr.decode(errors='replace').strip()}")
        made = {suffix: name} | ({".lib": "import.lib"} if suffix == ".dll" else {})
        return {each: Path(folder, path).read_bytes() for each, path in made.items()}
