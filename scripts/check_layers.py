"""Check that each folder under src/ includes only the layers below it, and that the code which
a back end's families share knows none of them."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

LAYERS = [
    "ops",
    "runtime",
    "backends",
    "rewrites",
    "tune",
    "families",
    "plan",
    "vendor",
    "reference",
    "core",
]
# The folders of a back end that are no family's.
TOOLKITS = {"common", "sm90"}
INCLUDE = re.compile(r'^\s*#\s*include\s*([<"])([^>"]+)', re.MULTILINE)
VENDOR_HEADER = re.compile(r"cuda|cublas|cudnn|cblas|openblas|dnnl|hip/|rocblas")


def backend_fault(path: Path, included: Path) -> str | None:
    """Both paths are relative to src/backends/."""
    if included.parts[0] == "common":
        return None
    if path.parts[0] != included.parts[0]:
        return "which is another back end"
    is_of_family = len(included.parts) > 2 and included.parts[1] not in TOOLKITS
    if is_of_family and path.parts[1] in TOOLKITS:
        return f"but {path.parts[1]}/ knows no family's folder"
    return None


def source_fault(path: Path, included: Path) -> str | None:
    """Both paths are relative to src/."""
    own, other = path.parts[0], included.parts[0]
    if own not in LAYERS or other not in LAYERS:
        return "which is in no layer"
    if LAYERS.index(other) < LAYERS.index(own):
        return "which is a layer above it"
    if own == other == "backends":
        return backend_fault(path.relative_to(own), included.relative_to(other))
    if other == "families" and "sm90" in path.parts:
        return "but sm90/ knows no operation"
    if other == "reference" and own not in {"reference", "tune"}:
        return "but only the tuner may check results by the reference"
    if own == "reference" and other != own:
        return "but the reference shares no code with the library"
    return None


def includes_under(folder: Path) -> Iterator[tuple[Path, bool, str]]:
    """Each file, whether an include of it is quoted, and what that names."""
    for path in sorted(folder.rglob("*")):
        if path.suffix in {".cpp", ".hpp", ".cu", ".cuh"}:
            for bracket, name in INCLUDE.findall(path.read_text(encoding="utf-8")):
                yield path.relative_to(folder), bracket == '"', name


def faults(root: Path) -> Iterator[str]:
    for path, is_quoted, name in includes_under(root / "src"):
        if is_quoted and (fault := source_fault(path, Path(name))):
            yield f"src/{path} includes {name}, {fault}"
    for path, is_quoted, name in includes_under(root / "include" / "gemmet"):
        if is_quoted or (path.parts[0] != "vendor" and VENDOR_HEADER.search(name)):
            yield f"include/gemmet/{path} includes {name}, which users may not have"


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(__file__).resolve().parent.parent)) or 0)
