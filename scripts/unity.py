"""Sort C++ files into groups that can each be compiled as one translation unit (a unity build).

    python3 scripts/unity.py FILE...

Prints each group of several files on a line, with | between them. No file-local name of one file
could collide with a name in another of its group, so authors need not keep such names unique.
It relies on clang-format's layout: a declaration at namespace scope starts in column 0.
"""

import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
INCLUDE_FOLDERS = [ROOT / folder for folder in ("include", "src", "tools", "tests")]
# A larger group saves little more, and is slower to redo after a change to one file.
MAX_GROUP_SIZE = 12

COMMENT_OR_LITERAL = re.compile(r"""//[^\n]*|R"(\w*)\(.*?\)\1"|'\\?.'|"(?:\\.|[^"\\\n])*\"""", re.S)
ANONYMOUS_NAMESPACE = re.compile(r"^namespace \{$.*?^\}  // namespace$", re.M | re.S)
# What would change the meaning of the files that follow it.
LEAKS = re.compile(r"^(using namespace|#define|#pragma (GCC|clang)|static )", re.M)
IMPORT = re.compile(r"^(?:using [\w:]+::|namespace (?=\w+ =))(\w+).*", re.M)
TYPE = re.compile(r"(?:struct|class|union|enum class|enum|concept) +(?:alignas\S* )?(\w+)")
DECLARATOR = re.compile(r"[ *&](\w+)(\(| =|[{;[])|^([a-z]\w*)(\()")


def declarations(text: str) -> Iterator[tuple[str, bool]]:
    """Each name that is declared at namespace scope, and whether it is a function's."""
    for line in re.findall(r"^[a-zA-Z[].*", COMMENT_OR_LITERAL.sub("", text), re.M):
        count = 1
        while count:
            line, count = re.subn(r"<[^<>]*>|\[\[.*?\]\] ?|^template |static_assert.*", "", line)
        if line.startswith("namespace "):
            continue
        if found := TYPE.match(line.strip()):
            yield found[1], False
        elif found := DECLARATOR.search(line):
            yield found[1] or found[3], "(" in (found[2], found[4])


@cache
def visible_names(path: Path) -> frozenset[str]:
    """What a file declares, with what the project's headers that it includes do."""
    text = path.read_text(encoding="utf-8")
    names = {name for name, _ in declarations(text)}
    for name in re.findall(r'^#include [<"](.+\.hpp)[>"]', text, re.M):
        for folder in (path.parent, *INCLUDE_FOLDERS):
            if (folder / name).is_file():
                names |= visible_names(folder / name)
                break
    return frozenset(names)


@dataclass
class Source:
    path: Path
    leaks: bool
    words: set[str]
    local_functions: set[str]
    local_others: set[str]
    # The line of each using-declaration and namespace alias, with the name that it brings in.
    imports: dict[str, str]

    @staticmethod
    def read(path: Path) -> "Source":
        text = path.read_text(encoding="utf-8")
        local = list(declarations("\n".join(ANONYMOUS_NAMESPACE.findall(text))))
        return Source(
            path,
            leaks=LEAKS.search(text) is not None,
            words=set(re.findall(r"\w+", COMMENT_OR_LITERAL.sub("", text))),
            local_functions={name for name, is_function in local if is_function},
            local_others={name for name, is_function in local if not is_function},
            imports={found[0]: found[1] for found in IMPORT.finditer(text)},
        )

    def disturbs(self, other: "Source") -> bool:
        imported = {name for line, name in self.imports.items() if line not in other.imports}
        # A local variable may share a function's name, but -Wshadow refuses it a constant's.
        return self.leaks or bool(
            (self.local_functions | self.local_others) & visible_names(other.path)
            or (self.local_others | imported) & other.words
        )

    def can_join(self, group: list["Source"]) -> bool:
        return len(group) < MAX_GROUP_SIZE and not any(
            self.disturbs(other) or other.disturbs(self) for other in group
        )


def unity_groups(paths: Iterable[Path]) -> list[list[Path]]:
    groups: list[list[Source]] = []
    for source in map(Source.read, sorted(paths)):
        if group := next(filter(source.can_join, groups), None):
            group.append(source)
        else:
            groups.append([source])
    return [[source.path for source in group] for group in groups]


def component_of(path: Path) -> tuple[str, ...]:
    """A layer, a back end or a folder of tests. A new file regroups only its own component, so the
    compiler cache still has the others."""
    folders = path.resolve().relative_to(ROOT).parent.parts
    return folders[:3] if "backends" in folders else folders[:2]


if __name__ == "__main__":
    for _, component in groupby(sorted(map(Path, sys.argv[1:]), key=component_of), component_of):
        for paths in unity_groups(component):
            if len(paths) > 1:
                print(*paths, sep="|")
