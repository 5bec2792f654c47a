import os
import shutil
import subprocess
from pathlib import Path

import pytest


def _run(*command, cwd=None, **environment):
    own = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | environment
    result = subprocess.run(command, cwd=cwd, env=own, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="session")
def run():
    """Runs a command that must succeed, and gives its output."""
    return _run


@pytest.fixture(scope="session")
def checkout():
    return Path(__file__).parents[2]


@pytest.fixture
def user(tmp_path, checkout):
    """A user's project, outside the checkout."""
    return shutil.copytree(checkout / "tests/package/user", tmp_path / "user")
