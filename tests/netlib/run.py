"""Run one of netlib's BLAS test programs through gemmet.

run.py BUILD_FOLDER NETLIB_FOLDER DEVICE LEVEL TYPE
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

SKIPPED = 77


def routines(level, letter):
    is_complex = letter in "cz"
    forms = ["u", "c"] if is_complex else [""]
    if level == "3":
        return [letter + name for name in ("gemm", "syrk", "trsm")]
    if level == "2":
        return [f"{letter}gemv", *(f"{letter}ger{form}" for form in forms)]
    mixed = {"c": "sc", "z": "dz"}.get(letter, letter)
    same = ["axpy", "copy", "scal", "swap", *(f"dot{form}" for form in forms)]
    return [f"{mixed}asum", f"{mixed}nrm2", f"i{letter}amax", *(letter + name for name in same)]


def input_for(path, names):
    """Sizes to the limit of 65, only our routines, and no test of BLAS's own error handler."""
    text, raised = re.subn(r"(?m)^0 1 2 3 5 9 ", "0 1 2 7 32 65 ", path.read_text())
    assert raised == 1, f"{path} has no line of sizes"
    text = re.sub(r"(?m)^T(?= +LOGICAL FLAG, T TO TEST ERROR EXITS)", "F", text)
    return re.sub(
        r"(?m)^(\w+)( +)T(?= PUT F)",
        lambda line: line[1] + line[2] + ("T" if line[1].lower() in names else "F"),
        text,
    )


def main(build, netlib, device, level, letter):
    program = Path(netlib).resolve() / f"xblat{level}{letter}"
    info = subprocess.check_output([f"{build}/bin/gemmet", "info", "--json"])
    info = json.loads(info)
    if not program.exists() or not any(one["device"].startswith(device) for one in info["devices"]):
        print(f"needs {program} and a {device} device")
        return SKIPPED

    names = routines(level, letter)
    given = "" if level == "1" else input_for(program.with_name(f"{letter}blat{level}.in"), names)
    environment = os.environ | {
        "GEMMET_TEST_DEVICE": device,
        "LD_LIBRARY_PATH": f"{program.parent}:{os.environ.get('LD_LIBRARY_PATH', '')}".rstrip(":"),
        "LD_PRELOAD": str(Path(build).resolve() / "lib/libtest_netlib_shim.so"),
    }
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(
            [program], input=given, cwd=folder, env=environment, capture_output=True, text=True
        )
        report = done.stdout + "".join(path.read_text() for path in Path(folder).glob("*.out"))
    print(report, done.stderr)

    # Its exit status is 0 even when it fails.
    assert done.returncode == 0
    assert not re.search("FAIL|FATAL|SUSPECT|ABANDONED", report)
    calls = {
        name: int(count) for name, count in re.findall(r"gemmet ran (\w+)_ (\d+)", done.stderr)
    }
    for name in names:
        if level == "1":
            assert re.search(rf"{name.upper()} *\n *-+ PASS", report), name
            assert calls[name] > 0
        else:
            passed = re.search(rf"{name.upper()} +PASSED THE COMPUTATIONAL TESTS \( *(\d+)", report)
            assert passed, name
            assert calls[name] == int(passed[1]), name
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
