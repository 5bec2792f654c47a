#!/bin/sh
# Installs those of the named Debian or Ubuntu packages that are missing: by default, the build's,
# and with --no-tests only those of the library and the command.
# If it cannot, it says so and goes on. Some are optional, and CMake names any that is not.
set -eu

for_command="g++ cmake ninja-build libopenblas-openmp-dev libfmt-dev nlohmann-json3-dev libcli11-dev
  libyaml-cpp-dev libcsv-dev libdnnl-dev python3-venv"
for_tests="libgtest-dev libgmock-dev libdlpack-dev libblas-test libonnx-testdata libstb-dev curl
  libonig-dev pkg-config python3 python3-dev python3-onnx"
# shellcheck disable=SC2086 # One word a package.
case ${1:-} in
  "") set -- $for_command $for_tests ;;
  --no-tests) set -- $for_command ;;
esac

if ! command -v dpkg-query >/dev/null; then
  echo "This is not Debian or Ubuntu. Install your system's equivalents of: $*"
  exit 0
fi

missing=""
for package; do
  if ! dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null | grep -qx installed; then
    missing="$missing $package"
  fi
done
[ -n "$missing" ] || exit 0

apt() {
  [ "$(id -u)" -eq 0 ] && sudo="" || sudo="sudo"
  $sudo env DEBIAN_FRONTEND=noninteractive apt-get -qq -o Acquire::Retries=1 \
    -o Acquire::http::Timeout=15 -o DPkg::Lock::Timeout=120 "$@"
}

echo "Installing:$missing"
apt update || true
# shellcheck disable=SC2086 # One word a package.
apt install -y --no-install-recommends $missing >/dev/null ||
  echo "Could not install:$missing. Going on without them." >&2
