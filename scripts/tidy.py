"""Run clang-tidy on the C++ files of a build folder: all of them, or those that are named.

    python3 scripts/tidy.py BUILD [FILE...]

A file is passed over if it has passed before, in any clone, with the same text, headers, flags and
checks. The rest are checked in unity groups, and one by one only if their group fails.
"""

import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from unity import ROOT, unity_groups

CLANG = "clang++-22"
CLANG_SCAN_DEPS = "clang-scan-deps-22"
CLANG_TIDY = "clang-tidy-22"
PASSED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "gemmet", "clang-tidy")
KEPT_SECONDS = 30 * 24 * 3600


@dataclass(frozen=True)
class Unit:
    """A source file, as one target compiles it."""

    path: Path
    target: str
    flags: tuple[str, ...]

    @property
    def configs(self) -> tuple[str, ...]:
        candidates = (folder / ".clang-tidy" for folder in self.path.parents)
        return tuple(str(config) for config in candidates if config.exists())


def units_of(build: Path) -> Iterator[Unit]:
    for entry in json.loads((build / "compile_commands.json").read_text()):
        path = Path(entry["file"]).resolve()
        # Clang cannot read CUDA 13's headers, so kernels get nvcc's warnings instead.
        if path.suffix != ".cpp" or "/nanobind/" in str(path):
            continue
        words = shlex.split(entry["command"])
        target = words[words.index("-o") + 1].partition(".dir/")[0]
        # Nor can it read g++'s precompiled headers. Without them, a missing include shows.
        end = words.index("-Winvalid-pch" if "-Winvalid-pch" in words else "-o")
        flags = tuple(word for word in words[1:end] if word != "-Wno-subobject-linkage")
        is_unity_source = path.is_relative_to(build)
        for name in re.findall('"(.+)"', path.read_text()) if is_unity_source else [path.name]:
            yield Unit((path.parent / name).resolve(), target, flags)


def output_of(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout


def files_read_by(units: list[Unit]) -> dict[Unit, list[str]]:
    """Leaves out a unit that does not preprocess."""
    clang = shutil.which(CLANG) or CLANG
    commands = [
        {
            "directory": str(ROOT),
            "file": str(unit.path),
            "arguments": [clang, *unit.flags, "-w", "-c", str(unit.path), "-o", str(number)],
        }
        for number, unit in enumerate(units)
    ]
    with tempfile.NamedTemporaryFile("w") as database:
        json.dump(commands, database)
        database.flush()
        rules = output_of(CLANG_SCAN_DEPS, "-compilation-database", database.name)
    return {
        units[int(number)]: shlex.split(files) if "\\" in files else files.split()
        for number, files in re.findall(r"^(\d+):(.*)", rules.replace("\\\n", ""), re.M)
    }


@cache
def digest_of(file: str) -> str:
    return hashlib.sha256(Path(file).read_bytes()).hexdigest()


def marker_of(unit: Unit, files: list[str], version: str) -> Path:
    """The file in the cache that says that this unit passed."""
    inputs = [*files, *unit.configs, __file__]
    text = "\n".join([version, *unit.flags, *files, *map(digest_of, inputs)])
    return PASSED / hashlib.sha256(text.replace(str(ROOT), "").encode()).hexdigest()


def findings_in(group: list[Unit]) -> str:
    """Checks the files' text joined, in the place of the first: some checks pass over includes."""
    first = group[0]
    with tempfile.TemporaryDirectory() as folder:
        joined, overlay = Path(folder, "joined.cpp"), Path(folder, "overlay.json")
        joined.write_bytes(b"".join(unit.path.read_bytes() for unit in group))
        entry = {"type": "file", "name": str(first.path), "external-contents": str(joined)}
        overlay.write_text(
            json.dumps({"version": 0, "use-external-names": False, "roots": [entry]})
        )
        command = [CLANG_TIDY, "-quiet", f"--vfsoverlay={overlay}", str(first.path), "--"]
        command += [f"-iquote{unit.path.parent}" for unit in group]
        result = subprocess.run(
            [*command, *first.flags], capture_output=True, text=True, check=False
        )
    return f"{first.path} fails:\n{result.stdout}{result.stderr}" if result.returncode else ""


def groups_of(units: list[Unit]) -> list[list[Unit]]:
    """The largest come first, so that no core is left with one at the end."""
    alike: dict[object, dict[Path, Unit]] = defaultdict(dict)
    for unit in units:
        alike[unit.target, unit.flags, unit.configs][unit.path] = unit
    groups = [
        [by_path[path] for path in group]
        for by_path in alike.values()
        for group in unity_groups(by_path)
    ]
    return sorted(groups, key=len, reverse=True)


def main(build: str, *named: str) -> int:
    units = list(units_of(Path(build).resolve()))
    if wanted := {Path(name).resolve() for name in named}:
        units = [unit for unit in units if unit.path in wanted]
        if missing := wanted - {unit.path for unit in units}:
            sys.exit(f"{build} does not compile {', '.join(map(str, missing))}")
    version = output_of(CLANG_TIDY, "--version")
    markers = {
        unit: marker_of(unit, files, version) for unit, files in files_read_by(units).items()
    }
    PASSED.mkdir(parents=True, exist_ok=True)
    for marker in PASSED.iterdir():
        if marker.stat().st_mtime < time.time() - KEPT_SECONDS:
            marker.unlink(missing_ok=True)

    def passes(group: list[Unit]) -> bool:
        if not (findings := findings_in(group)):
            for unit in markers.keys() & group:
                markers[unit].touch()
            return True
        if len(group) > 1:
            print(f"Checking the {len(group)} files from {group[0].path} one by one.", flush=True)
            results = [passes([unit]) for unit in group]
            return all(results)
        print(findings, flush=True)
        return False

    changed = [unit for unit in units if unit not in markers or not markers[unit].exists()]
    print(f"clang-tidy: {len(changed)} of {len(units)} files to check.", flush=True)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return 0 if all(list(pool.map(passes, groups_of(changed)))) else 1


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    sys.exit(main(*sys.argv[1:]))
