"""Check that each C++ snippet of the manual is cut from a compiled example.

A snippet is one or more runs of an example's lines, in order. A blank line may stand for a gap.
"""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def without_indents(text: str) -> str:
    return "".join(f"\n{line.strip()}" for line in text.splitlines()) + "\n"


def is_cut_from(snippet: str, example: str) -> bool:
    start = 0
    for run in snippet.split("\n\n"):
        start = example.find(without_indents(run), start)
        if start < 0:
            return False
    return True


def main() -> int:
    examples = [without_indents(path.read_text()) for path in ROOT.glob("examples/**/*.cpp")]
    faults = [
        f"{page.relative_to(ROOT)}: no example has this snippet:\n{snippet}"
        for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
        for snippet in re.findall(r"^```cpp\n(.*?)^```", page.read_text(), re.M | re.S)
        if not any(is_cut_from(snippet, example) for example in examples)
    ]
    print(*faults, sep="\n", end="")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
