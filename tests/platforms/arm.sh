#!/usr/bin/env bash
# Makes FOLDER/python: Debian's Python for 64-bit ARM under qemu, with this checkout installed as editable.
# Usage: arm.sh FOLDER. Needs Debian, its package qemu-user, and uv. Nothing outside FOLDER changes.
set -euo pipefail
checkout=$(realpath "$(dirname "$0")/../..")
rig=$(realpath -m "$1")
mkdir -p "$rig"/apt/{lists,archives}/partial
cd "$rig"

# With a state of its own, in which nothing is installed, apt downloads every dependency.
touch apt/status
arm64=(-qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
  -o Dir::State::Lists="$rig/apt/lists" -o Dir::State::status="$rig/apt/status" -o Dir::Cache="$rig/apt")
apt-get "${arm64[@]}" update
apt-get "${arm64[@]}" install --download-only --no-install-recommends python3 libstdc++6 libgomp1
mkdir -p root/usr/lib
ln -sfT usr/lib root/lib
for package in apt/archives/*.deb; do
  dpkg-deb --fsys-tarfile "$package" | tar -x --keep-directory-symlink -C root
done

python=$(readlink root/usr/bin/python3)
uv pip install --quiet --target "root/usr/local/lib/$python/dist-packages" --only-binary :all: \
  --python-version "${python#python}" --python-platform aarch64-manylinux_2_28 \
  --editable "${checkout}[onnx,sklearn]" pytest pytest-timeout

# The kernel cannot start an ARM program by itself, so `-0` makes this script `sys.executable`, for subprocesses.
cat > python <<END
#!/bin/sh
PYTHONHOME="$rig/root/usr" exec qemu-aarch64 -cpu neoverse-n1 -L "$rig/root" -0 "$rig/python" "$rig/root/usr/bin/$python" "\$@"
END
chmod +x python
