"""Small models of timm and transformers, with random weights, and inputs for them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import timm
import torch
import transformers

BATCH, TOKENS, VOCABULARY = 3, 21, 203


@dataclass
class Architecture:
    build: Callable  # Gives the model.
    draw: Callable  # Gives its keyword arguments.
    has_images: bool = False
    routes: bool = False  # It chooses experts, so even its outputs are not continuous.


def of_timm(name, side=64, **options):
    """A model by its name, or by its class where the name would fix its size."""
    create = getattr(timm.models, name) if name[0].isupper() else partial(timm.create_model, name)
    return Architecture(
        lambda: create(num_classes=11, **options),
        lambda: {"x": torch.randn(BATCH, 3, side, side)},
        has_images=True,
    )


def without_dropout(config):
    for key, value in vars(config).items():
        if isinstance(value, transformers.PreTrainedConfig):
            without_dropout(value)
        elif "drop" in key and isinstance(value, float):
            setattr(config, key, 0.0)
    return config


def of_transformers(name, draw, options, **traits):
    def build():
        kind = getattr(transformers, name)
        return kind(without_dropout(kind.config_class(**options, use_cache=False)))

    return Architecture(build, draw, **traits)


def tokens(length=TOKENS):
    return torch.randint(3, VOCABULARY, (BATCH, length))


def text():
    ids = tokens()
    return {"input_ids": ids, "labels": ids}


def padded_text():
    ids, mask = tokens(), torch.arange(TOKENS) < torch.tensor([[TOKENS], [13], [6]])
    return {"input_ids": ids, "attention_mask": mask.long(), "labels": ids.where(mask, -100)}


def translation():
    return {**padded_text(), "labels": tokens(9)}


def images():
    return {"pixel_values": torch.randn(BATCH, 3, 64, 64)}


TEXT = dict(vocab_size=VOCABULARY, pad_token_id=0, bos_token_id=1, eos_token_id=2)
LAYERS = dict(hidden_size=128, num_hidden_layers=2, num_attention_heads=2)
ENCODER = dict(LAYERS, intermediate_size=176)
BERT = TEXT | ENCODER
LLAMA = dict(BERT, num_attention_heads=4, num_key_value_heads=2)
BART = dict(
    TEXT,
    d_model=64,
    decoder_start_token_id=1,
    **{
        f"{half}_{key}": value
        for half in ("encoder", "decoder")
        for key, value in dict(layers=2, attention_heads=2, ffn_dim=96).items()
    },
)
RESNET = dict(layers=(2, 1, 1, 1), channels=(16, 32, 48, 64))
STAGES = dict(depths=(1, 1, 2, 1))
VIT = dict(img_size=64, depth=2)

ARCHITECTURES = {
    # Convolutional networks
    "resnet": of_timm("resnet18", **RESNET),
    "resnext": of_timm("resnext50_32x4d", layers=(2, 1, 1, 1), channels=(32, 64, 64, 128)),
    "se_resnet_d": of_timm("seresnet152d", side=72, **RESNET),
    "resnest": of_timm("resnest14d", **RESNET),
    "res2net": of_timm("res2net50_26w_4s", **RESNET),
    "densenet": of_timm("densenet121", block_config=(2, 2, 2, 2)),
    "regnet": of_timm("regnety_002"),
    "mobilenet_v2": of_timm("mobilenetv2_035"),
    "mobilenet_v3": of_timm("mobilenetv3_small_050"),
    "efficientnet": of_timm("tinynet_e", pad_type="same"),
    "efficientnet_group_norm": of_timm("test_efficientnet_gn"),
    "ghostnet": of_timm("ghostnet_050", drop_rate=0.0),
    "convnext": of_timm("convnext_atto", **STAGES),
    "convnext_v2": of_timm("convnextv2_atto", **STAGES),
    "inception_next": of_timm("inception_next_atto", **STAGES),
    "nfnet": of_timm("test_nfnet"),
    "hrnet": of_timm("hrnet_w18_small", head=""),
    # Vision transformers and their kin
    "vit": of_timm("vit_tiny_patch16_224", **VIT),
    "eva": of_timm("eva02_tiny_patch14_224", side=56, img_size=56, depth=2),
    "xcit": of_timm("xcit_nano_12_p16_224", **VIT),
    "swin": of_timm(
        "swin_tiny_patch4_window7_224",
        img_size=64,
        window_size=4,
        drop_path_rate=0.0,
        embed_dim=48,
        depths=(2, 2),
        num_heads=(3, 3),
    ),
    "pvt": of_timm("pvt_v2_b0", **STAGES),
    "mobilevit": of_timm("mobilevit_xxs"),
    "poolformer": of_timm("MetaFormer", dims=(16, 32, 48, 64), **STAGES),
    "mlp_mixer": of_timm("MlpMixer", img_size=64, num_blocks=2, embed_dim=96),
    "segformer": of_transformers(
        "SegformerForSemanticSegmentation",
        lambda: {**images(), "labels": torch.randint(5, (BATCH, 64, 64))},
        dict(num_labels=5, depths=[1, 1, 1, 1], decoder_hidden_size=32),
        has_images=True,
    ),
    "dpt": of_transformers(
        "DPTForDepthEstimation",
        images,
        dict(
            ENCODER,
            num_hidden_layers=4,
            image_size=64,
            backbone_out_indices=[0, 1, 2, 3],
            neck_hidden_sizes=[8, 16, 24, 32],
            fusion_hidden_size=16,
        ),
        has_images=True,
    ),
    "videomae": of_transformers(
        "VideoMAEModel",
        lambda: {"pixel_values": torch.randn(BATCH, 4, 3, 32, 32)},
        dict(ENCODER, image_size=32, patch_size=8, num_frames=4),
    ),
    "clip": of_transformers(
        "CLIPModel",
        lambda: {**images(), "input_ids": tokens(), "return_loss": True},
        dict(text_config=BERT, vision_config=dict(ENCODER, image_size=64, patch_size=16)),
        has_images=True,
    ),
    # Encoders
    "bert": of_transformers("BertForMaskedLM", padded_text, BERT),
    "albert": of_transformers("AlbertForMaskedLM", text, BERT),
    "deberta": of_transformers(
        "DebertaV2ForMaskedLM",
        padded_text,
        dict(BERT, relative_attention=True, pos_att_type=["p2c", "c2p"], position_buckets=8),
    ),
    "modernbert": of_transformers(
        "ModernBertForMaskedLM",
        padded_text,
        dict(BERT, local_attention=8, cls_token_id=1, sep_token_id=2),
    ),
    # Decoders
    "gpt2": of_transformers("GPT2LMHeadModel", text, TEXT | LAYERS),
    "gpt_neox": of_transformers("GPTNeoXForCausalLM", padded_text, BERT),
    "bloom": of_transformers("BloomForCausalLM", padded_text, TEXT | LAYERS),
    "llama": of_transformers("LlamaForCausalLM", text, LLAMA),
    "qwen3": of_transformers("Qwen3ForCausalLM", padded_text, LLAMA),
    "gemma2": of_transformers("Gemma2ForCausalLM", text, dict(LLAMA, sliding_window=8)),
    "phi3": of_transformers("Phi3ForCausalLM", text, LLAMA),
    "mixtral": of_transformers(
        "MixtralForCausalLM",
        text,
        dict(LLAMA, num_local_experts=4, experts_implementation="eager"),
        routes=True,
    ),
    "mamba": of_transformers(
        "MambaForCausalLM", text, dict(TEXT, hidden_size=32, num_hidden_layers=2)
    ),
    # Encoder-decoders
    "t5": of_transformers(
        "T5ForConditionalGeneration",
        translation,
        dict(
            TEXT,
            d_model=64,
            d_ff=96,
            d_kv=8,  # Its scores are not scaled, so a wide head would magnify every rounding.
            num_layers=2,
            num_heads=2,
            feed_forward_proj="gated-gelu",
            decoder_start_token_id=0,
        ),
    ),
    "bart": of_transformers("BartForConditionalGeneration", translation, BART),
    # Audio
    "whisper": of_transformers(
        "WhisperForConditionalGeneration",
        lambda: {"input_features": torch.randn(BATCH, 80, 100), "labels": tokens(9)},
        dict(BART, max_source_positions=50),
    ),
    "wav2vec2": of_transformers(
        "Wav2Vec2Model",
        lambda: {"input_values": torch.randn(BATCH, 4000)},
        dict(ENCODER, conv_dim=[32] * 7, num_conv_pos_embeddings=16, mask_time_prob=0.0),
    ),
    "hifigan": of_transformers(
        "SpeechT5HifiGan",
        lambda: {"spectrogram": torch.randn(BATCH, 6, 80)},
        dict(upsample_initial_channel=32, upsample_rates=[4, 2], upsample_kernel_sizes=[8, 4]),
    ),
}
