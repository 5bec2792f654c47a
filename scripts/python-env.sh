#!/bin/sh
# Makes sure that BUILD/venv, or else python3, has the named packages: by default, those of the
# build and the Python tests. If it cannot, it says so and goes on: the tests that need them are
# skipped, and the build takes the system's OpenBLAS.
#     scripts/python-env.sh BUILD [PACKAGE...]
set -eu
venv=$1/venv
shift
[ $# -gt 0 ] || set -- nanobind numpy pytest expecttest ml_dtypes scipy-openblas32 \
  nvidia-cudnn-frontend==1.18.0 onnx==1.20.1 gguf

has() {
  python=$1
  shift
  "$python" -c '
import importlib.metadata, sys
for name, _, version in (package.partition("==") for package in sys.argv[1:]):
    assert importlib.metadata.version(name).startswith(version)' "$@" 2>/dev/null
}
install() {
  echo "Installing into $venv: $*"
  "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile --retries 1 "$@"
}

if [ -e "$venv" ]; then
  has "$venv/bin/python" "$@" || install "$@" && exit 0
else
  has python3 "$@" && exit 0
  python3 -m venv --system-site-packages "$venv" && install "$@" && exit 0
  rm -rf "$venv"
fi
echo "Could not install: $*. Going on without them." >&2
