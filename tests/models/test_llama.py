"""The Llama example against transformers and tokenizers, on SmolLM2 and on small random models."""

import json
import math
import os
import random
from pathlib import Path

import pytest
import small_llama
from small_llama import logits_by_sequence, report

torch = pytest.importorskip("torch")
tokenizers = pytest.importorskip("tokenizers")
transformers = pytest.importorskip("transformers")

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gemmet"
STORY = "Write a long story about a lighthouse keeper in 1873."
PROMPTS = [STORY, "2 + 2?", "Name three rivers of Europe, and say which seas they flow into."]
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs an NVIDIA GPU")
    return request.param


@pytest.fixture(scope="module")
def smollm():
    errors = small_llama.run("--max-tokens", "0", "text").stderr  # This downloads the model.
    if b"could not download" in errors or b"lacks Oniguruma" in errors:
        pytest.skip(errors.decode())
    return CACHE / "SmolLM2-135M-Instruct"


@pytest.fixture(scope="module")
def smollm_network(smollm):
    return network_of(smollm)


def network_of(folder):
    return transformers.LlamaForCausalLM.from_pretrained(folder, dtype=torch.float32)


def decode(file, folder, device, dtype, *prompts, bits=None):
    """The tokens of each sequence, and the logits that follow all but the last."""
    options = ["--model", folder, "--device", device, "--dtype", dtype, "--max-tokens", "33"]
    options += ["--bits", str(bits)] if bits else []
    result = report(*options, "--logits", file, *prompts)
    pairs = zip(result["prompts"], result["answers"], strict=True)
    logits = logits_by_sequence(file, result["prompts"], result["answers"])
    for answer, rows in zip(result["answers"], logits, strict=True):
        assert answer[1:] == rows[len(rows) - len(answer) + 1 :].argmax(1).tolist()
    return [prompt + answer for prompt, answer in pairs], logits


def largest_error(logits, right):
    """Of any logit, relative to the largest of its row."""
    return (abs(logits - right).max(1) / abs(right).max(1)).max()


def error_against(network, tokens, logits):
    with torch.no_grad():
        return largest_error(logits, network(torch.tensor([tokens[:-1]])).logits[0].numpy())


def test_f32_logits_match_over_a_prompt_and_32_tokens(smollm, smollm_network, device, tmp_path):
    [tokens], [logits] = decode(tmp_path / "logits", smollm, device, "f32", STORY)
    chat = transformers.AutoTokenizer.from_pretrained(smollm).apply_chat_template(
        [{"role": "user", "content": STORY}], add_generation_prompt=True, return_dict=True
    )
    assert tokens[:-33] == chat["input_ids"]
    assert error_against(smollm_network, tokens, logits) < 1e-5


def test_a_batch_matches_its_prompts_alone(smollm, device, tmp_path):
    batch = decode(tmp_path / "logits", smollm, device, "f32", *PROMPTS)
    for prompt, tokens, logits in zip(PROMPTS[1:], batch[0][1:], batch[1][1:], strict=True):
        [tokens_alone], [alone] = decode(tmp_path / "logits", smollm, device, "f32", prompt)
        assert tokens == tokens_alone
        assert largest_error(logits, alone) < 1e-5


def test_it_answers(smollm, device):
    result = small_llama.run("--device", device, "--dtype", "bf16", "What is France's capital?")
    assert b"Paris" in result.stdout
    assert b"<|" not in result.stdout
    assert b"Tokens a second" in result.stderr


@pytest.mark.parametrize(
    "changes",
    [
        {"shards": 3, "head_dim": 64, "rope_scaling": LLAMA3_ROPE, "rope_theta": 500000.0},
        {"rope_parameters": {"rope_type": "linear", "factor": 4.0, "rope_theta": 1000.0}},
        {"tie_word_embeddings": True, "num_key_value_heads": 4, "rms_norm_eps": 0.01},
    ],
)
def test_other_llamas_match(llama_folder, device, changes):
    (llama_folder / "model.safetensors").unlink()
    small_llama.write_folder(llama_folder, **changes)
    network = network_of(llama_folder)
    for dtype, most in (("f32", 1e-5), ("f16", 1e-2), ("bf16", 8e-2)):
        batch = decode(llama_folder / "logits", llama_folder, device, dtype, "a", *PROMPTS)
        for tokens, logits in zip(*batch, strict=True):
            assert error_against(network, tokens, logits) < most


def dequantised(weights, bits):
    """As quantise_weights documents it, in the example's groups."""
    group = math.gcd(weights.shape[1], 128)
    groups = weights.float().reshape(len(weights), -1, group if group >= 32 else weights.shape[1])
    least, largest = groups.amin(-1, True).clamp(max=0), groups.amax(-1, True).clamp(min=0)
    top = 2**bits - 1
    step = (largest.double() - least.double()) / top
    scale = step.to(weights.dtype)
    scale = torch.where(scale.double() < step, scale.nextafter(scale + 1), scale).float()
    zero = (-least / scale).round().clamp(max=top)
    codes = ((groups / scale).round() + zero).clamp(0, top)
    return ((codes - zero) * scale).reshape(weights.shape)


def quantised_network_of(folder, dtype, bits):
    network = network_of(folder)
    own = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}[dtype]
    for module in network.modules():
        if isinstance(module, torch.nn.Linear):
            # A new parameter, so that a tied embedding stays as it is.
            module.weight = torch.nn.Parameter(dequantised(module.weight.detach().to(own), bits))
    return network


@pytest.mark.parametrize("bits", [4, 8])
def test_packed_logits_match_on_the_same_dequantised_weights(smollm, device, bits, tmp_path):
    dtype, most = ("f32", 1e-5) if device == "cpu" else ("f16", 3e-2)
    [tokens], [logits] = decode(tmp_path / "logits", smollm, device, dtype, STORY, bits=bits)
    assert error_against(quantised_network_of(smollm, dtype, bits), tokens, logits) < most


@pytest.mark.parametrize(
    ("bits", "changes"),
    [
        (4, {"hidden_size": 256, "intermediate_size": 320, "tie_word_embeddings": True}),
        (8, {}),
    ],
)
def test_other_packed_llamas_match(llama_folder, device, bits, changes):
    small_llama.write_folder(llama_folder, **changes)
    for dtype, most in (("f32", 1e-5), ("f16", 1e-2), ("bf16", 8e-2))[device == "cuda" :]:
        network = quantised_network_of(llama_folder, dtype, bits)
        batch = decode(llama_folder / "logits", llama_folder, device, dtype, *PROMPTS, bits=bits)
        for tokens, logits in zip(*batch, strict=True):
            assert error_against(network, tokens, logits) < most


def awkward_texts(*added):
    pieces = [
        *added,
        *(token[:-1] for token in added),
        "the",
        " The",
        "n't",
        "'LL",
        "'\u017f",
        "_x",
    ]
    pieces += ["1", "2024", "3.14", "½", "Ⅷ", "٣٤", "²", " ", "   ", "\t", "\n", "\r\n", "\x04"]
    pieces += ["\x1c", "\x85", "\xa0", "\u180e", "\u2028", "\u3000", "\u200d", "é", "e\u0301"]
    pieces += ["日本語", "привет", "हिन्दी", "👩‍🚀", "🇫🇷", "...", "[a, b]", "-", "\\", "\U0010ffff"]
    draw = random.Random(0)
    texts = ["".join(draw.choices(pieces, k=draw.randint(0, 12))) for _ in range(2000)]
    return [*texts, Path(__file__).read_text(encoding="utf-8"), "a" * 50000, " " * 5000 + "a"]


def check_tokenizer(folder, texts):
    right = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    own = report("--model", folder, "--raw", "--max-tokens", "0", "--", *texts)["prompts"]
    for text, tokens in zip(texts, own, strict=True):
        assert tokens == right.encode(text).ids, text


def test_smollms_tokenizer_matches(smollm):
    check_tokenizer(smollm, awkward_texts("<|im_start|>", "<|im_end|>", "<filename>"))


@pytest.fixture
def llama3_folder(llama_folder):
    """With a tokenizer that has the stages of Llama 3's."""
    stages = tokenizers.pre_tokenizers
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(ignore_merges=True))
    words = stages.Split(tokenizers.Regex(LLAMA3_WORDS), "isolated")
    tokenizer.pre_tokenizer = stages.Sequence([words, stages.ByteLevel(False, use_regex=False)])
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=900, initial_alphabet=stages.ByteLevel.alphabet()
    )
    tokenizer.train_from_iterator(awkward_texts()[:-2], trainer)
    names = ["begin_of_text", "start_header_id", "end_header_id", "eot_id"]
    tokenizer.add_special_tokens([f"<|{name}|>" for name in names])
    tokenizer.add_tokens(["(a", "(a+", "+<|eot"])
    begin = "<|begin_of_text|>"
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        single=f"{begin} $A", special_tokens=[(begin, tokenizer.token_to_id(begin))]
    )
    (llama_folder / "config.json").write_text(json.dumps(small_llama.CONFIG | {"vocab_size": 1000}))
    tokenizer.save(str(llama_folder / "tokenizer.json"))
    return llama_folder


def test_a_tokenizer_like_llama_3s_matches(llama3_folder):
    check_tokenizer(llama3_folder, awkward_texts("<|eot_id|>", "(a+", "+<|eot_id|>"))


def test_llama_3s_chat_format_is_followed(llama3_folder):
    template = (
        "<|begin_of_text|>{% for turn in messages %}<|start_header_id|>{{ turn.role }}"
        "<|end_header_id|>\n\n{{ turn.content | trim }}<|eot_id|>{% endfor %}"
        "{{ '<|start_header_id|>assistant<|end_header_id|>\n\n' }}"
    )
    (llama3_folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": template}))
    right = transformers.PreTrainedTokenizerFast.from_pretrained(llama3_folder)
    question = " Why?\n\nAnd how?\xa0\n"
    chat = right.apply_chat_template([{"role": "user", "content": question}], return_dict=True)
    own = report("--model", llama3_folder, "--max-tokens", "0", question)
    assert own["prompts"] == [chat["input_ids"]]
