"""Run clang-tidy on the C++ files of a build folder: all of them, or those that are named.

    python3 scripts/tidy.py BUILD [FILE...]

Clang cannot read the headers that g++ precompiled, so it precompiles its own beside them first.
"""

import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CLANG = "clang++-22"
CLANG_TIDY = "clang-tidy-22"


def precompiling(entry: dict[str, str]) -> list[str]:
    """g++'s command for a precompiled header, rewritten for Clang."""
    words = shlex.split(entry["command"])
    header = words[words.index("-include") + 1]
    flags = words[1 : words.index("-include")]
    return [CLANG, *flags, "-w", "-fpch-instantiate-templates", header, "-o", f"{header}.pch"]


def passes(command: list[str]) -> bool:
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout, result.stderr, flush=True)
    return result.returncode == 0


def main(build: str, *named: str) -> int:
    entries = json.loads(Path(build, "compile_commands.json").read_text())
    headers = [precompiling(entry) for entry in entries if "cmake_pch" in entry["file"]]
    # Clang cannot read CUDA 13's headers, so kernels get nvcc's warnings instead.
    sources = {entry["file"] for entry in entries if entry["file"].endswith(".cpp")}
    files = named or sorted(file for file in sources if "/nanobind/" not in file)
    checks = [[CLANG_TIDY, "-quiet", "-p", build, file] for file in files]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        fine = all(list(pool.map(passes, headers))) and all(list(pool.map(passes, checks)))
    return 0 if fine else 1


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    sys.exit(main(*sys.argv[1:]))
