"""The models that models.py times, from their configurations, with seeded random weights."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import timm
import torch
import transformers
from torch import nn
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.models.whisper.modeling_whisper import WhisperEncoder

# While it is captured or compiled, transformers cannot look at the positions, so it makes a mask
# where a plain call passes `is_causal`. It makes none for an attention of another name, and so
# every side keeps the faster kernels of the plain call.
UNMASKED = "unmasked"
transformers.AttentionInterface.register(UNMASKED, sdpa_attention_forward)

Inputs = tuple[torch.Tensor, ...]
Built = tuple[nn.Module, Inputs]


class Task(nn.Module):  # type: ignore[misc]
    """A model and the way to call it for one tensor: its output, or in training its loss."""

    def __init__(self, model: nn.Module, call: Callable[..., torch.Tensor]) -> None:
        super().__init__()
        self.model, self.call = model, call

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.call(self.model, *inputs)


def classifier(name: str, training: bool) -> Built:
    model, images = timm.create_model(name), torch.randn(32, 3, 224, 224)
    if not training:
        return model, (images,)
    task = Task(model, lambda model, x, labels: nn.functional.cross_entropy(model(x), labels))
    return task, (images, torch.randint(1000, (32,)))


def language_model(
    kind: Any, shape: tuple[int, int], training: bool, attention: str = UNMASKED, **options: Any
) -> Built:
    config = kind.config_class(attn_implementation=attention, use_cache=False, **options)
    model, tokens = kind(config), torch.randint(3, config.vocab_size, shape)
    if training:
        model.loss_type = "ForCausalLM"  # Left to the default, it logs, which breaks the graph.
        return Task(model, lambda model, x: model(x, labels=x).loss), (tokens,)
    return Task(model, lambda model, x: model(x)[0]), (tokens,)


def whisper_base_encoder(training: bool) -> Built:
    config = transformers.WhisperConfig(
        d_model=512,
        encoder_layers=6,
        encoder_attention_heads=8,
        encoder_ffn_dim=2048,
        attn_implementation=UNMASKED,
    )
    return Task(WhisperEncoder(config), lambda model, x: model(x)[0]), (torch.randn(8, 80, 3000),)


IMAGE_MODELS = [
    "resnet50",
    "resnext50_32x4d",
    "efficientnet_b0",
    "convnext_tiny",
    "vit_base_patch16_224",
    "swin_tiny_patch4_window7_224",
]
HELD_OUT_IMAGE_MODELS = [
    "mobilenetv3_large_100",
    "regnety_032",
    "densenet121",
    "deit_small_patch16_224",
]
BUILDERS: dict[str, Callable[[bool], Built]] = {
    **{name: partial(classifier, name) for name in IMAGE_MODELS + HELD_OUT_IMAGE_MODELS},
    "bert_base": partial(language_model, transformers.BertModel, (32, 128)),
    "bert_base_16_tokens": partial(
        language_model, transformers.BertModel, (1, 16), attention="sdpa"
    ),
    "gpt2": partial(
        language_model,
        transformers.GPT2LMHeadModel,
        (8, 512),
        resid_pdrop=0.0,
        embd_pdrop=0.0,
        attn_pdrop=0.0,
    ),
    "llama_1b_4_layers": partial(
        language_model,
        transformers.LlamaForCausalLM,
        (2, 1024),
        vocab_size=128256,
        hidden_size=2048,
        intermediate_size=8192,
        num_hidden_layers=4,
        num_attention_heads=32,
        num_key_value_heads=8,
        tie_word_embeddings=True,
    ),
    "distilbert": partial(language_model, transformers.DistilBertModel, (16, 384)),
    "whisper_base_encoder": whisper_base_encoder,
    "qwen2_0.5b_6_layers": partial(
        language_model,
        transformers.Qwen2ForCausalLM,
        (4, 512),
        hidden_size=896,
        intermediate_size=4864,
        num_hidden_layers=6,
        num_attention_heads=14,
        num_key_value_heads=2,
        tie_word_embeddings=True,
    ),
}


@dataclass(frozen=True)
class Case:
    model: str
    mode: str  # "inference", "training", or "host" for inference that is never captured

    def __str__(self) -> str:
        return f"{self.model}.{self.mode}"

    @property
    def training(self) -> bool:
        return self.mode == "training"


def cases(**models: list[str]) -> list[Case]:
    return [Case(model, mode) for mode, names in models.items() for model in names]


# Both lists were chosen before any tuning. Nothing is tuned on the second.
CASES = cases(
    inference=[*IMAGE_MODELS, "bert_base", "gpt2", "llama_1b_4_layers"],
    training=["resnext50_32x4d", "convnext_tiny", "vit_base_patch16_224", "gpt2"],
    host=["bert_base_16_tokens"],
)
HELD_OUT = cases(
    inference=[*HELD_OUT_IMAGE_MODELS, "distilbert", "whisper_base_encoder", "qwen2_0.5b_6_layers"],
    training=["mobilenetv3_large_100", "qwen2_0.5b_6_layers"],
)


@torch.no_grad()  # type: ignore[untyped-decorator]
def roughen(model: nn.Module, inputs: Inputs) -> None:
    """Move biases and scales off 0 and 1, and give batch norms the statistics of some inputs."""
    for parameter in model.parameters():
        if parameter.dim() == 1:
            parameter.add_(torch.randn_like(parameter), alpha=0.1)
    norms = [module for module in model.modules() if isinstance(module, nn.BatchNorm2d)]
    if norms:
        for norm in norms:
            norm.momentum = 1.0
        model.train()(*(x[:8] for x in inputs))
        for norm in norms:
            norm.momentum = 0.1


def build(case: Case, layout: torch.memory_format) -> Built:
    """A model in bf16 on the GPU, and its inputs."""
    torch.manual_seed(0)
    with torch.device("cuda"):
        model, inputs = BUILDERS[case.model](case.training)
    roughen(model, inputs)
    inputs = tuple(x.bfloat16() if x.is_floating_point() else x for x in inputs)
    if inputs[0].dim() == 4:
        model.to(memory_format=layout)
        inputs = (inputs[0].contiguous(memory_format=layout), *inputs[1:])
    return model.bfloat16().train(case.training), inputs
