"""A small random Llama in a folder, and runs of the example that GEMMET_TEST_EXAMPLE names."""

import json
import os
import subprocess

import numpy as np

CONFIG = {
    "model_type": "llama",
    "num_hidden_layers": 2,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 256,
    "max_position_embeddings": 512,
    "eos_token_id": None,
}


def byte_tokenizer():
    """Each token is the byte of its number."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printable]
    vocabulary = {chr(byte): byte for byte in printable}
    vocabulary |= {chr(256 + index): byte for index, byte in enumerate(others)}
    stage = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    return {"pre_tokenizer": stage, "model": {"type": "BPE", "vocab": vocabulary, "merges": []}}


def random_weights(config):
    width, hidden = config["hidden_size"], config["intermediate_size"]
    head = config.get("head_dim", width // config["num_attention_heads"])
    queries, keys = head * config["num_attention_heads"], head * config["num_key_value_heads"]
    layer = {
        "input_layernorm": [width],
        "self_attn.q_proj": [queries, width],
        "self_attn.k_proj": [keys, width],
        "self_attn.v_proj": [keys, width],
        "self_attn.o_proj": [width, queries],
        "post_attention_layernorm": [width],
        "mlp.gate_proj": [hidden, width],
        "mlp.up_proj": [hidden, width],
        "mlp.down_proj": [width, hidden],
    }
    shapes = {"model.embed_tokens": [config["vocab_size"], width], "model.norm": [width]}
    if not config.get("tie_word_embeddings"):
        shapes["lm_head"] = [config["vocab_size"], width]
    for index in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{index}.{name}": shape for name, shape in layer.items()}
    random = np.random.RandomState(0)
    return {
        f"{name}.weight": random.uniform(0.5, 1.5, shape)
        if len(shape) == 1
        else random.normal(0, shape[1] ** -0.5, shape)
        for name, shape in shapes.items()
    }


def write_safetensors(file, arrays):
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for name, array in arrays.items():
        offsets = [len(data), len(data) + 4 * array.size]
        header[name] = {"dtype": "F32", "shape": array.shape, "data_offsets": offsets}
        data += array.astype(np.float32).tobytes()
    text = json.dumps(header).encode()
    file.write_bytes(len(text).to_bytes(8, "little") + text + data)


def write_folder(folder, shards=1, **changes):
    config = CONFIG | changes
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer.json").write_text(json.dumps(byte_tokenizer()))
    weights = random_weights(config)
    files = {name: f"model-{index % shards}.safetensors" for index, name in enumerate(weights)}
    if shards == 1:
        files = dict.fromkeys(weights, "model.safetensors")
    else:
        index = {"metadata": {}, "weight_map": files}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    for file in set(files.values()):
        own = {name: array for name, array in weights.items() if files[name] == file}
        write_safetensors(folder / file, own)


def run(*arguments, **environment):
    command = [os.environ["GEMMET_TEST_EXAMPLE"], *arguments]
    return subprocess.run(command, env=os.environ | environment, capture_output=True)


def report(*arguments):
    result = run("--json", *arguments)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def logits_by_sequence(file, prompts, answers):
    """From the file of --logits: a row for each token of a sequence but its last."""
    ends = np.cumsum([len(prompt) for prompt in prompts])
    steps = max(map(len, answers)) - 1
    rows = np.fromfile(file, np.float32).reshape(ends[-1] + steps * len(prompts), -1)
    *prefills, decoded = np.split(rows, ends)
    return [
        np.concatenate([prefill, decoded[index :: len(prompts)][: len(answer) - 1]])
        for index, (prefill, answer) in enumerate(zip(prefills, answers, strict=True))
    ]
