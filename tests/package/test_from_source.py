"""The ways that build gemmet anew, from the commit at HEAD. To be quick, they build for the CPU
alone and without optimisation, which also shows that no CUDA toolkit is needed."""

import json
import sys

import pytest

QUICK = ["-DGEMMET_CUDA=OFF", "-DGEMMET_WERROR=ON", "-DCMAKE_CXX_FLAGS_RELEASE=-O0"]


@pytest.fixture
def commit(run, checkout):
    return run("git", "rev-parse", "HEAD", cwd=checkout).strip()


def test_fetch_content(run, checkout, commit, user):
    build = user / "build"
    source = [f"-DREPOSITORY={checkout.as_uri()}", f"-DCOMMIT={commit}"]
    quicker = ["-DGEMMET_CCACHE=ON", "-DGEMMET_UNITY=ALL"]
    run("cmake", "-G", "Ninja", "-S", user, "-B", build, *source, *QUICK, *quicker)
    run("cmake", "--build", build)
    assert run(build / "user").startswith("7 22\nout: ")
    assert list(build.glob("_deps/gemmet-build/bin/*")) == []
    assert "CMAKE_BUILD_TYPE:STRING=\n" in (build / "CMakeCache.txt").read_text()
    assert "-O0" in (build / "build.ninja").read_text(), "gemmet's own build type is not Release"


def test_pip(run, checkout, commit, tmp_path):
    run(sys.executable, "-m", "venv", tmp_path)
    python, url = tmp_path / "bin/python", f"git+{checkout.as_uri()}@{commit}"
    run(python, "-m", "pip", "install", "--no-compile", url, "numpy", CMAKE_ARGS=" ".join(QUICK))

    program = """
import importlib.metadata, pathlib, gemmet, numpy
assert gemmet.matmul(numpy.ones((1, 3)), numpy.ones((3, 1))) == 3
assert gemmet.__version__ == importlib.metadata.version("gemmet")
print(*(file.name for file in pathlib.Path(gemmet.__file__).parent.iterdir()))
"""
    assert {"py.typed", "_native.pyi"} <= set(run(python, "-c", program, cwd=tmp_path).split())
    (tmp_path / "list.csv").write_text("m,n,k\n65,33,17\n")
    report = json.loads(run(tmp_path / "bin/gemmet", "bench", tmp_path / "list.csv", "--json"))
    assert [row["ok"] for row in report["rows"]] == [True]
