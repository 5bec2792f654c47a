#!/bin/sh
# Unpacks AMD's real headers and rocBLAS into a folder, for the tests of the label rocm, and installs
# nothing. It takes Debian's packages from the system's own mirror: 170 MB, and 1 GB unpacked.
# What is there already is kept. Configure with -DGEMMET_AMD_DIR=FOLDER.
set -eu
folder=${1:?usage: fetch-rocm.sh FOLDER}

# fetch NAME SUITE PACKAGE...
fetch() {
  target=$folder/$1
  suite=$2
  shift 2
  [ ! -e "$target/done" ] || return 0
  work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
  mkdir -p "$work/lists/partial" "$work/parts" "$target"
  chmod 777 "$work"
  # shellcheck disable=SC2016 # apt expands it.
  mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -m1 '/debian/$')
  echo "deb [arch=amd64 signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main" \
    >"$work/sources.list"
  options="-qq -oDir::Etc::sourcelist=$work/sources.list -oDir::Etc::sourceparts=$work/parts
    -oDir::State::lists=$work/lists -oDir::State::status=/dev/null -oDir::Cache=$work
    -oAcquire::Retries=2 -oAcquire::http::Timeout=30"
  # shellcheck disable=SC2086 # One word an option.
  (cd "$work" && apt-get $options update && apt-get $options download "$@") || return
  for package in "$work"/*.deb; do
    # The pretend card is a gfx90a.
    dpkg-deb --fsys-tarfile "$package" |
      tar -x -C "$target" --exclude='*gfx[18]*' --exclude='*gfx90[0-9]*' || return
  done
  rm -rf "$work"
  touch "$target/done"
}

# ROCm 5.5's rocBLAS with the C library that it needs, and then the headers of a recent release.
fetch old trixie librocblas-dev libamdhip64-dev librocblas0 libc6 libstdc++6 libgcc-s1
fetch new forky librocblas-dev libamdhip64-dev ||
  echo "Debian's next release does not have them just now, so their test will be skipped." >&2
