import pytest
import small_llama


@pytest.fixture
def llama_folder(tmp_path):
    small_llama.write_folder(tmp_path)
    if b"lacks Oniguruma" in small_llama.run("--model", tmp_path, "--max-tokens", "0", "a").stderr:
        pytest.skip("the example was built without Oniguruma")
    return tmp_path
