"""What the example that GEMMET_TEST_EXAMPLE names does with files that it cannot use."""

import json
import os
import subprocess

import pytest


def safetensors(data, **entry):
    header = {"input": {"dtype": "F32", "shape": [1, 3, 1, 1], "data_offsets": [0, 12]} | entry}
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def failure(*arguments, **environment):
    command = [os.environ["GEMMET_TEST_EXAMPLE"], *arguments]
    result = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (1, "")
    return result.stderr


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "is no safetensors file"),
        (b"<html>Not found</html>", "is no safetensors file"),
        (safetensors(bytes(11)), "ends before input"),
        (safetensors(bytes(12), shape=[4]), "misstates the size of input"),
        (safetensors(bytes(12), shape=[-3]), "shape"),
        (safetensors(bytes(12), data_offsets=[-4, 8]), "ends before input"),
        (safetensors(bytes(12), dtype="I32"), "has no floating-point array named input"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, content, reason):
    (tmp_path / "file").write_bytes(content)
    message = failure("--tensor", tmp_path / "file", "--weights", tmp_path)
    assert message.startswith(f"{tmp_path}/file: ")
    assert reason in message


def test_what_is_no_picture_is_named(tmp_path):
    (tmp_path / "file.png").write_text("text")
    assert failure(tmp_path / "file.png", "--weights", tmp_path).startswith(
        f"{tmp_path}/file.png: "
    )


def test_a_failed_download_leaves_no_file(tmp_path):
    (tmp_path / "input").write_bytes(safetensors(bytes(12)))
    environment = {"XDG_CACHE_HOME": str(tmp_path), "HF_ENDPOINT": (tmp_path / "hub").as_uri()}
    assert "--weights" in failure("--tensor", tmp_path / "input", **environment)
    assert list((tmp_path / "gemmet/resnet50").iterdir()) == []
