"""The Llama example on a small random model: its options, and files that it cannot use."""

import json

import numpy as np
import pytest
import small_llama
from small_llama import report, run


@pytest.fixture
def failure(llama_folder):
    def message(*arguments):
        result = run("--model", llama_folder, *(arguments or ["text"]))
        assert (result.returncode, result.stdout) == (1, b"")
        return result.stderr.decode(errors="replace")

    return message


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_batch_invariant_logits_are_the_same_alone_and_in_a_batch(llama_folder, dtype):
    file = llama_folder / "logits"

    def logits_of(*prompts):
        options = ["--batch-invariant", "--dtype", dtype, "--raw", "--max-tokens", "9"]
        result = report("--model", llama_folder, *options, "--logits", file, *prompts)
        return small_llama.logits_by_sequence(file, result["prompts"], result["answers"])

    prompts = ["a", "some longer text " * 9, "2 + 2?"]
    for prompt, logits in zip(prompts, logits_of(*prompts), strict=True):
        np.testing.assert_array_equal(logits_of(prompt)[0], logits)


def test_a_batch_invariant_sample_is_the_same_in_any_place(llama_folder):
    def answers(*prompts):
        options = ["--batch-invariant", "--raw", "--max-tokens", "12", "--temperature", "5"]
        return report("--model", llama_folder, *options, *prompts)["answers"]

    assert answers("a", "2 + 2?")[1] == answers("2 + 2?")[0]


def edit(file, change):
    content = json.loads(file.read_text())
    change(content)
    file.write_text(json.dumps(content))


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"model_type": "gpt2"}, 'model_type "gpt2" is not supported'),
        ({"hidden_act": "gelu"}, "hidden_act"),
        ({"attention_bias": True}, "attention_bias"),
        ({"mlp_bias": True}, "mlp_bias"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"rope_scaling": {"type": "yarn", "factor": 4}}, '"yarn" is not supported'),
        ({"rope_scaling": {"rope_type": "llama3"}}, "original_max_position_embeddings"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"hidden_size": None}, "hidden_size"),
        ({"hidden_size": 32.5}, "hidden_size"),
        ({"num_attention_heads": 0}, "num_attention_heads"),
        ({"num_key_value_heads": 3}, "num_key_value_heads"),
        ({"head_dim": 7}, "head_dim"),
        ({"rms_norm_eps": "small"}, "rms_norm_eps"),
        ({"eos_token_id": "</s>"}, "eos_token_id"),
        ({"intermediate_size": 64}, "mlp.gate_proj.weight has shape (48, 32)"),
        ({"num_hidden_layers": 3}, "no floating-point array named model.layers.2."),
        ({"vocab_size": 100}, "not below config.json's vocab_size"),
    ],
)
def test_a_config_that_cannot_be_run_is_refused_by_name(llama_folder, failure, changes, reason):
    edit(llama_folder / "config.json", lambda config: config.update(changes))
    assert reason in failure()


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda file: file["model"].update(type="Unigram"), "Unigram"),
        (lambda file: file["model"].update(byte_fallback=True), "byte_fallback"),
        (lambda file: file["model"].update(merges=["a b"]), "'ab' not found"),
        (lambda file: file.update(normalizer={"type": "NFC"}), "normalizer"),
        (lambda file: file.update(pre_tokenizer={"type": "Metaspace"}), "Metaspace"),
        (lambda file: file["pre_tokenizer"].update(add_prefix_space=True), "add_prefix_space"),
        (lambda file: file.update(added_tokens=[{"content": "a", "lstrip": True}]), "lstrip"),
    ],
)
def test_another_kind_of_tokenizer_is_refused_by_name(llama_folder, failure, change, reason):
    edit(llama_folder / "tokenizer.json", change)
    assert failure().startswith(f"{llama_folder}/tokenizer.json: ")
    assert reason in failure()


@pytest.mark.parametrize(
    "name",
    ["config.json", "tokenizer.json", "model.safetensors.index.json", "model-1.safetensors"],
)
def test_a_cut_or_missing_file_is_named(llama_folder, failure, name):
    (llama_folder / "model.safetensors").unlink()
    small_llama.write_folder(llama_folder, shards=2)
    file = llama_folder / name
    content = file.read_bytes()
    for size in (len(content) - 1, len(content) // 2, 9, 0):
        file.write_bytes(content[:size])
        assert failure().startswith(f"{file}: ")
    file.unlink()
    assert "cannot be opened" in failure()


def test_a_shard_lies_beside_its_index(llama_folder, failure):
    index = {"weight_map": {"model.norm.weight": "../model.safetensors"}}
    (llama_folder / "model.safetensors.index.json").write_text(json.dumps(index))
    assert "is not beside it" in failure()


def test_damaged_weights_give_no_answer(llama_folder, failure):
    weights = small_llama.random_weights(small_llama.CONFIG)
    weights["model.layers.1.mlp.up_proj.weight"][3, 5] = np.nan
    small_llama.write_safetensors(llama_folder / "model.safetensors", weights)
    assert "not finite" in failure()


def test_an_unknown_chat_format_needs_raw(llama_folder, failure):
    (llama_folder / "chat_template.jinja").write_text("[INST] {{ messages[0].content }} [/INST]")
    assert "--raw" in failure()
    prompt = "[INST] a, b [/INST]"
    result = report("--model", llama_folder, "--raw", "--max-tokens", "0", prompt)
    assert result["prompts"] == [list(prompt.encode())]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\\n"])
def test_a_templates_own_system_message_is_kept(llama_folder, failure, newline):
    file = llama_folder / "chat_template.jinja"
    file.write_bytes(f"""{{{{ "<|im_start|>system{newline}You're kind.<|im_end|>" }}}}""".encode())
    [prompt] = report("--model", llama_folder, "--max-tokens", "0", "Hi")["prompts"]
    assert bytes(prompt).startswith(b"<|im_start|>system\nYou're kind.<|im_end|>\n<|im_start|>user")
    file.write_bytes(f"{{{{ '<|im_start|>system{newline}It is ' + day + '<|im_end|>' }}}}".encode())
    assert "computes its system message" in failure()


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ([""], "0 tokens"),
        (["a" * 513], "513 tokens"),
        ([b"caf\xe9"], "not UTF-8"),
        (["--temprature=1", "text"], "no option"),
        (["--batch", "2", "text"], "give prompts, or"),
        (["--logits", "/dev/full", "--json", "text"], "cannot be written"),
    ],
)
def test_bad_arguments_are_refused(failure, arguments, reason):
    assert reason in failure(*arguments)


def test_a_failed_download_leaves_no_file(tmp_path):
    result = run("text", XDG_CACHE_HOME=str(tmp_path), HF_ENDPOINT=(tmp_path / "hub").as_uri())
    assert result.returncode == 1
    assert b"--model" in result.stderr
    assert list((tmp_path / "gemmet/SmolLM2-135M-Instruct").iterdir()) == []


def test_answers_stop_at_any_end_token_or_the_last_position(llama_folder):
    arguments = ["--model", llama_folder, "--dtype", "f32", "--max-tokens", "20"]
    prompts = ["one", "a second", "a" * 509]
    whole = report(*arguments, *prompts)["answers"]
    assert list(map(len, whole)) == [20, 20, 4]
    ends = [whole[0][3], whole[1][11]]
    (llama_folder / "generation_config.json").write_text(json.dumps({"eos_token_id": ends}))
    for answer, cut in zip(whole, report(*arguments, *prompts)["answers"], strict=True):
        last = min([answer.index(end) for end in ends if end in answer], default=len(answer))
        assert cut == answer[: last + 1]


def test_the_stream_has_whole_characters(llama_folder):
    arguments = ["--model", llama_folder, "--temperature", "100", "--top-k", "256", "one", "two"]
    texts = [bytes(answer).decode(errors="replace") for answer in report(*arguments)["answers"]]
    assert any(0x80 <= ord(letter) != 0xFFFD for letter in texts[0])
    assert report(*arguments)["texts"] == texts
    controls = dict.fromkeys(set(range(32)) - {9, 10})
    assert run(*arguments).stdout.decode() == "\n---\n".join(texts).translate(controls) + "\n"


def test_sampling_follows_the_softmax_of_the_top_k_and_its_seed(llama_folder):
    file, draws = llama_folder / "logits", 2000
    arguments = ["--model", llama_folder, "--temperature", "0.3", "--top-k", "5", "--logits", file]
    arguments += ["--max-tokens", "1", *["a"] * draws]
    answers = report(*arguments)["answers"]
    logits = np.fromfile(file, np.float32, 256)
    top = np.argsort(logits)[-5:]
    chances = np.exp(logits[top] / 0.3) / np.exp(logits[top] / 0.3).sum()
    counts = np.bincount(np.ravel(answers), minlength=256)[top]
    assert counts.sum() == draws
    assert np.all(abs(counts - draws * chances) < 4 * np.sqrt(draws * chances))
    assert report(*arguments)["answers"] == answers
    assert report(*arguments, "--seed", "1")["answers"] != answers


@pytest.mark.parametrize("flag", ["--time", "--time-prefill"])
def test_a_timing_ends_with_json(llama_folder, flag):
    result = run("--model", llama_folder, flag, "--batch", "3", "--context", "40")
    assert json.loads(result.stdout.splitlines()[-1])["us"] > 0
