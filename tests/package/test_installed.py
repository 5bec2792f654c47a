"""The tree that `cmake --install` makes from the build folder that GEMMET_TEST_BUILD names."""

import json
import os
import re
import shutil

import pytest

OUTPUT = "7 22\nout: "


@pytest.fixture(scope="module")
def prefix(tmp_path_factory, run):
    """Installed in one folder, and then moved to another."""
    folder = tmp_path_factory.mktemp("tree")
    run("cmake", "--install", os.environ["GEMMET_TEST_BUILD"], "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


def test_find_package(run, prefix, user):
    run("cmake", "-S", user, "-B", user / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    commands = run("cmake", "--build", user / "build", "--verbose")
    assert re.findall(r"(?:-I|-isystem )(\S+)", commands) == [f"{prefix}/include"]
    assert run(user / "build/user").startswith(OUTPUT)


@pytest.mark.skipif(not shutil.which("pkg-config"), reason="needs pkg-config")
def test_pkg_config(run, prefix, user):
    folder = next(prefix.rglob("gemmet.pc")).parent
    flags = run("pkg-config", "--cflags", "--libs", "gemmet", PKG_CONFIG_PATH=str(folder)).split()
    run("c++", "-std=c++20", "main.cpp", *flags, cwd=user)
    assert run(user / "a.out", LD_LIBRARY_PATH=str(folder.parent)).startswith(OUTPUT)


def test_the_command(run, prefix):
    assert json.loads(run(prefix / "bin/gemmet", "info", "--json"))["devices"]


def test_no_file_points_back_at_the_checkout(prefix, checkout):
    files = [*prefix.rglob("*.cmake"), *prefix.rglob("*.pc")]
    assert files
    assert [file for file in files if str(checkout) in file.read_text()] == []


def test_the_headers_include_only_each_other_and_the_standard_library(prefix):
    text = "".join(header.read_text() for header in prefix.rglob("*.hpp"))
    included = set(re.findall(r'#include [<"](.*\..*)[>"]', text))
    assert included
    assert [name for name in included if not (prefix / "include" / name).exists()] == []


def test_only_what_the_headers_declare_is_exported(run, prefix):
    declared = set(re.findall(r"\w+", "".join(file.read_text() for file in prefix.rglob("*.hpp"))))
    library = next(prefix.rglob("libgemmet.so"))
    symbols = run("nm", "-DC", "--defined-only", "--format=just-symbols", library).splitlines()

    def is_declared(symbol):
        name = re.sub(r"\[abi:\w+\]|<.*?>|\(.*", "", symbol.replace("> >", ">")).split()[-1]
        return name.startswith("gemmet::") and declared.issuperset(re.findall(r"\w+", name))

    assert any(symbol.startswith("gemmet::matmul(") for symbol in symbols)
    assert [symbol for symbol in symbols if not is_declared(symbol)] == []
