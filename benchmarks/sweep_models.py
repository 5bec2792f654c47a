"""The public architectures of the sweep, built from their configurations with no weights."""

from collections.abc import Callable
from functools import partial

import timm
import torch
import transformers

TOKENS = 128

# Runs one forward pass at a batch size.
Forward = Callable[[int], object]


def vision(name: str) -> Forward:
    model = timm.create_model(name).eval()
    return lambda batch: model(torch.empty(batch, *model.default_cfg["input_size"]))


def transformer(kind: str, head: str = "AutoModel", **sizes: int) -> torch.nn.Module:
    config = transformers.AutoConfig.for_model(kind, **sizes)
    # Eager attention shows its products and its softmax.
    return getattr(transformers, head).from_config(config, attn_implementation="eager").eval()


def token_ids(batch: int) -> torch.Tensor:
    return torch.zeros(batch, TOKENS, dtype=torch.long)


def text(kind: str, head: str, **sizes: int) -> Forward:
    model = transformer(kind, head, num_hidden_layers=1, **sizes)
    # A ready mask spares the checks that read a tensor's values.
    return lambda batch: model(
        token_ids(batch), attention_mask=torch.zeros(batch, 1, TOKENS, TOKENS)
    )


def t5() -> Forward:
    model = transformer("t5", "AutoModelForSeq2SeqLM", num_layers=1)

    def forward(batch: int) -> object:
        ids, mask = token_ids(batch), torch.zeros(batch, 1, TOKENS, TOKENS)
        return model(ids, attention_mask=mask, decoder_input_ids=ids, decoder_attention_mask=mask)

    return forward


def whisper() -> Forward:
    encoder = transformer("whisper", encoder_layers=1).encoder
    return lambda batch: encoder(torch.empty(batch, 80, 3000))


def wav2vec2() -> Forward:
    model = transformer("wav2vec2", num_hidden_layers=1, mask_time_prob=0)
    return lambda batch: model(torch.empty(batch, 48000))


def visions(*names: str) -> dict[str, Callable[[], Forward]]:
    return {name: partial(vision, name) for name in names}


def languages(*kinds: str, head: str = "AutoModelForCausalLM") -> dict[str, Callable[[], Forward]]:
    return {kind: partial(text, kind, head) for kind in kinds}


# gemmet's rules were set on these.
FITTED: dict[str, Callable[[], Forward]] = {
    **visions(
        "convnext_tiny", "cspdarknet53", "densenet121", "dpn68", "efficientnet_b0", "ghostnet_100",
        "inception_next_tiny", "inception_v3", "inception_v4", "mixnet_m", "mobilenetv2_100",
        "mobilenetv3_large_100", "mobilevit_s", "regnetx_040", "regnety_032", "repvgg_a2",
        "res2net50_26w_4s", "resnest50d", "resnet50", "resnext50_32x4d", "rexnet_100",
        "swin_tiny_patch4_window7_224", "tf_efficientnetv2_s", "vgg16", "vit_base_patch16_224",
        "xception41",
    ),
    **languages("bert", head="AutoModelForMaskedLM"),
    **languages("gpt2", "llama", "phi", "qwen2"),
    "t5": t5,
    "wav2vec2": wav2vec2,
    "whisper": whisper,
}  # fmt: skip

HELD_OUT: dict[str, Callable[[], Forward]] = {
    **visions(
        "coatnet_0_rw_224", "convmixer_768_32", "deit_small_patch16_224", "dla60", "edgenext_small",
        "efficientformer_l1", "efficientnet_b3", "ese_vovnet39b", "fastvit_t8", "fbnetc_100",
        "focalnet_tiny_srf", "hrnet_w18", "inception_resnet_v2", "lcnet_100", "levit_128",
        "mixer_b16_224", "mnasnet_100", "mobilenetv4_conv_medium", "mobileone_s1", "nfnet_l0",
        "poolformer_s12", "pvt_v2_b1", "regnetz_c16", "selecsls42b", "skresnext50_32x4d",
        "wide_resnet50_2",
    ),
    **languages("albert", "electra", "roberta", head="AutoModelForMaskedLM"),
    **languages("gemma", "gpt_neox", "gptj", "mistral", "stablelm"),
}  # fmt: skip
