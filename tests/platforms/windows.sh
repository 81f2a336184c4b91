#!/usr/bin/env bash
# Makes FOLDER/python: conda-forge's Python for Windows under Wine, with this checkout installed as editable.
# Usage: windows.sh FOLDER. Needs micromamba, uv, and Debian's packages wine, wine64 and binutils-mingw-w64-x86-64.
set -euo pipefail
checkout=$(realpath "$(dirname "$0")/../..")
rig=$(realpath -m "$1")
version=3.11  # 3.12 calls VariantToString and CopyFile2, which Wine 8 lacks
mkdir -p "$rig"
cd "$rig"

if [[ ! -e conda/python.exe ]]; then
  micromamba create --quiet --yes --root-prefix "$rig/mamba" --prefix "$rig/conda" --platform win-64 \
    --override-channels --channel conda-forge "python=$version"
  rm -rf conda/lib  # micromamba makes it as for Linux, and Wine would take it for `Lib`
fi
uv pip install --quiet --target conda/Lib/site-packages \
  --python-version $version --python-platform x86_64-pc-windows-msvc --editable "${checkout}[test]" pytest-timeout
sed -i "s|'$checkout/|'Z:$checkout/|g" conda/Lib/site-packages/__editable__*.py  # or they would be on the current drive

# Rust's standard library, and so safetensors and vl-convert, imports ProcessPrng, which Wine 8 lacks.
# This library only forwards it to RtlGenRandom.
printf 'LIBRARY bcryptprimitives.dll\nEXPORTS\nProcessPrng = advapi32.SystemFunction036\n' > forward.def
x86_64-w64-mingw32-ld --shared --entry 0 forward.def -o conda/bcryptprimitives.dll

# It takes Microsoft's C runtime over Wine's, and offers no Mono, Gecko or debugger.
cat > python <<END
#!/bin/sh
export WINEPREFIX="$rig/prefix" WINEPATH="Z:$rig/conda/Library/bin" WINEDEBUG=-all
export WINEDLLOVERRIDES="ucrtbase=n,b;mscoree,mshtml=;winedbg.exe=d"
exec wine "$rig/conda/python.exe" "\$@"
END
chmod +x python
