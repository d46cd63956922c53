"""Real transformers models and a real tokenizer, small enough to build in a moment without a download."""

from copy import deepcopy
from functools import cache

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    PreTrainedTokenizerFast,
)

VOCABULARY_SIZE = 320
_CORPUS = ["the colour of the sky is blue, red or green. Question: what is it? Answer: yes no one two three"]
_DECODER = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1024,
}
ARCHITECTURES = {
    "llama": _DECODER,
    "qwen2": _DECODER,
    "qwen3": _DECODER | {"head_dim": 16},
    "mistral": _DECODER | {"sliding_window": 6},
    "gemma2": _DECODER | {"head_dim": 16, "sliding_window": 6, "attn_logit_softcapping": 0.05},
    "gemma3_text": _DECODER | {"head_dim": 16, "sliding_window": 6, "sliding_window_pattern": 2},
    "granite": _DECODER | {"logits_scaling": 0.25, "attention_multiplier": 0.5},
    "cohere": _DECODER | {"logit_scale": 4.0},
    "gpt2": {"n_embd": 64, "n_layer": 2, "n_head": 4, "n_positions": 1024},
    "bloom": {"hidden_size": 64, "n_layer": 2, "n_head": 4},
    "lfm2": _DECODER | {"layer_types": ["conv", "full_attention"]},
    "gpt_oss": _DECODER | {"head_dim": 16, "num_local_experts": 2, "num_experts_per_tok": 1},
    "qwen2_moe": _DECODER
    | {
        "num_experts": 2,
        "num_experts_per_tok": 1,
        "moe_intermediate_size": 32,
        "shared_expert_intermediate_size": 64,
    },
}
_EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 32}
_GROUPED_EXPERTS = _EXPERTS | {
    "n_routed_experts": 4,
    "n_group": 1,
    "topk_group": 1,
    "first_k_dense_replace": 1,
}
_LATENT_ATTENTION = {
    "num_key_value_heads": 4,
    "q_lora_rank": 32,
    "kv_lora_rank": 32,
    "qk_rope_head_dim": 8,
    "qk_nope_head_dim": 16,
    "v_head_dim": 16,
}
_LINEAR_ATTENTION = {
    "layer_types": ["linear_attention", "full_attention"],
    "head_dim": 32,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
_MAMBA = {"mamba_n_heads": 8, "mamba_d_head": 16, "mamba_d_state": 8, "mamba_chunk_size": 16}
_SHARED_EXPERT = _EXPERTS | {"num_experts": 4, "shared_expert_intermediate_size": 32}
# The last two layers use the keys and values of the first two, and each layer has embeddings of its own.
_SHARED_KEYS = {
    "num_hidden_layers": 4,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "num_kv_shared_layers": 2,
    "head_dim": 16,
    "sliding_window": 6,
    "vocab_size_per_layer_input": VOCABULARY_SIZE,
    "hidden_size_per_layer_input": 16,
    "pad_token_id": 0,
}


def _rotary(*sections):
    return {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": list(sections)}}


# What more of today's text models need beside the sizes of `_DECODER`.
FAMILIES = {
    "apertus": {},
    "cohere2": {"sliding_window": 6, "layer_types": ["sliding_attention", "full_attention"]},
    "deepseek_v3": _LATENT_ATTENTION | _GROUPED_EXPERTS,
    "ernie4_5": {"head_dim": 16},
    "exaone4": {},
    "falcon": {"num_key_value_heads": 4},
    "falcon_h1": _MAMBA | {"mamba_d_ssm": 128},
    "falcon_mamba": {},
    "gemma": {"head_dim": 16},
    "gemma3n_text": _SHARED_KEYS | {"laurel_rank": 8},
    "gemma4_text": _SHARED_KEYS | {"global_head_dim": 32},
    "gemma4_unified_text": _SHARED_KEYS | {"global_head_dim": 32},
    "glm4": {"head_dim": 16},
    "glm4_moe": _GROUPED_EXPERTS | {"head_dim": 16},
    "gpt_neox": {"num_key_value_heads": 4},
    "granitemoe": {"num_local_experts": 4},
    "granitemoehybrid": _MAMBA | {"layer_types": ["mamba", "attention"], "shared_intermediate_size": 64},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1, "num_experts": 2, "use_mamba_kernels": False},
    "lfm2_moe": _EXPERTS
    | {"num_experts": 4, "num_dense_layers": 1, "layer_types": ["conv", "full_attention"]},
    "lfm3": {"head_dim": 16, "layer_types": ["conv", "full_attention"]},
    "llama4_text": {"head_dim": 16, "num_local_experts": 4, "intermediate_size_mlp": 128},
    "mamba": {},
    "mamba2": {"num_heads": 8, "head_dim": 16, "n_groups": 2, "state_size": 8, "chunk_size": 16},
    "ministral3": {"head_dim": 16},
    "mixtral": {"num_local_experts": 4},
    "nemotron_h": {
        "hybrid_override_pattern": "M*",
        "head_dim": 16,
        "mamba_num_heads": 8,
        "mamba_head_dim": 16,
        "ssm_state_size": 8,
        "n_groups": 2,
        "chunk_size": 16,
    },
    "olmo": {},
    "olmo2": {},
    "olmo3": {"sliding_window": 6, "layer_types": ["sliding_attention", "full_attention"]},
    "olmoe": {"num_experts": 4, "num_experts_per_tok": 2},
    "opt": {"num_key_value_heads": 4, "ffn_dim": 128, "pad_token_id": 1},
    "phi": {},
    "phi3": {},
    "qwen3_5_moe_text": _LINEAR_ATTENTION | _SHARED_EXPERT | _rotary(2, 1, 1),
    "qwen3_5_text": _LINEAR_ATTENTION | _rotary(2, 1, 1),
    "qwen3_moe": _EXPERTS | {"num_experts": 4},
    "qwen3_next": _LINEAR_ATTENTION | _SHARED_EXPERT,
    "qwen4_text": _LINEAR_ATTENTION
    | {"layer_types": ["linear_attention", "indexed_attention"], "hc_lowrank": 16, "indexer_head_dim": 32},
    "smollm3": {},
    "starcoder2": {},
}
# These exist only inside a multimodal model.
_INNER = {
    "qwen2_5_vl_text": _rotary(4, 2, 2),
    "qwen2_vl_text": _rotary(4, 2, 2),
    "qwen3_vl_moe_text": _EXPERTS | _rotary(4, 2, 2) | {"num_experts": 4, "head_dim": 16},
    "qwen3_vl_text": _rotary(4, 2, 2) | {"head_dim": 16},
}

_TOWER = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
_VISION = {"vision_config": _TOWER | {"image_size": 16, "patch_size": 4}}
_QWEN_VISION = {
    "vision_config": _TOWER | {"depth": 2, "num_heads": 2, "embed_dim": 32, "out_hidden_size": 64}
}
_LLAMA4_PROJECTOR = dict.fromkeys(["vision_output_dim", "projector_input_dim", "projector_output_dim"], 32)
_GEMMA4_TOWERS = {
    "vision_config": _TOWER | {"num_key_value_heads": 2, "head_dim": 16, "position_embedding_size": 8},
    "audio_config": _TOWER | {"subsampling_conv_channels": [8, 4], "output_proj_dims": 32},
}
# The language model of each, and the rest of its configuration.
MULTIMODAL = {
    "gemma3": ("gemma3_text", _VISION | {"mm_tokens_per_image": 4}),
    "gemma4": ("gemma4_text", _GEMMA4_TOWERS),
    "gemma4_unified": (
        "gemma4_unified_text",
        {"vision_config": {"patch_size": 2, "mm_embed_dim": 32, "output_proj_dims": 32}},
    ),
    "lfm2_vl": ("lfm2", _VISION | {"projector_hidden_size": 32}),
    "llama4": ("llama4_text", {"vision_config": _VISION["vision_config"] | _LLAMA4_PROJECTOR}),
    "llava": ("llama", _VISION),
    "mistral3": ("ministral3", _VISION),
    "qwen2_5_vl": ("qwen2_5_vl_text", _QWEN_VISION),
    "qwen2_vl": ("qwen2_vl_text", _QWEN_VISION),
    "qwen3_5": ("qwen3_5_text", _QWEN_VISION),
    "qwen3_5_moe": ("qwen3_5_moe_text", _QWEN_VISION),
    "qwen3_vl": ("qwen3_vl_text", _QWEN_VISION),
    "qwen3_vl_moe": ("qwen3_vl_moe_text", _QWEN_VISION),
}


@cache
def _trained_bpe():
    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    bpe.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY_SIZE,
        special_tokens=["<eos>", "<bos>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    bpe.train_from_iterator(_CORPUS, trainer)
    return bpe.to_str()


def tokenizer():
    """A byte-level BPE tokenizer with `<eos>` (id 0), `<bos>` (id 1) and no pad token."""
    bpe = Tokenizer.from_str(_trained_bpe())
    return PreTrainedTokenizerFast(tokenizer_object=bpe, eos_token="<eos>", bos_token="<bos>")


def config(architecture="llama", **overrides):
    """`overrides` apply to the language model."""
    if architecture in MULTIMODAL:
        text, towers = MULTIMODAL[architecture]
        text_config = config(text, **overrides)
        tied = {"tie_word_embeddings": getattr(text_config, "tie_word_embeddings", False)}
        return AutoConfig.for_model(architecture, text_config=text_config, **tied, **deepcopy(towers))
    ids = {"vocab_size": VOCABULARY_SIZE, "eos_token_id": 0, "bos_token_id": 1, "pad_token_id": None}
    sizes = ARCHITECTURES.get(architecture) or _DECODER | (FAMILIES | _INNER).get(architecture, {})
    return AutoConfig.for_model(architecture, **deepcopy(ids | sizes | overrides))


def model(architecture="llama", seed=0, **overrides):
    """A small random model that fits `tokenizer()`. A multimodal one has its towers."""
    auto = AutoModelForImageTextToText if architecture in MULTIMODAL else AutoModelForCausalLM
    torch.manual_seed(seed)
    return auto.from_config(config(architecture, **overrides), dtype=torch.float32)


def save(folder, architecture="llama", dtype=torch.float32, **overrides):
    """Write a model and its tokenizer as `from_pretrained` reads them, and return the folder."""
    model(architecture, **overrides).to(dtype).save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return folder
