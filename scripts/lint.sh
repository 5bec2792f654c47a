#!/bin/sh
# Runs every linter, with warnings as errors. The argument is a configured build folder.
set -eu
cd "$(dirname "$0")/.."
build=${1:-build}

scripts/install-packages.sh clang-format-19 clang-tidy-22 libomp-22-dev python3-venv git
ruff=0.17 mypy=2.5
tools=${XDG_CACHE_HOME:-$HOME/.cache}/gemmet/ruff-$ruff-mypy-$mypy
if ! "$tools/bin/mypy" --version >/dev/null 2>&1; then
  python3 -m venv --clear "$tools"
  "$tools/bin/pip" install --quiet "ruff==$ruff.*" "mypy==$mypy.*"
fi

files() { git ls-files -z --cached --others --exclude-standard -- "$@"; }

files '*.cpp' '*.hpp' '*.cu' '*.cuh' | xargs -0 clang-format-19 --dry-run --Werror
"$tools/bin/ruff" check --quiet
"$tools/bin/ruff" format --quiet --check
"$tools/bin/mypy"
python3 scripts/check_layers.py
python3 scripts/check_snippets.py
python3 scripts/tidy.py "$build"
echo "The linters found nothing."
