"""Real transformers models and a real tokenizer, small enough to build in a moment without a download."""

from functools import cache

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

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


def model(architecture="llama", seed=0, **overrides):
    """A random two-layer causal model that fits `tokenizer()`."""
    ids = {"vocab_size": VOCABULARY_SIZE, "eos_token_id": 0, "bos_token_id": 1, "pad_token_id": None}
    sizes = ARCHITECTURES.get(architecture, _DECODER)
    config = AutoConfig.for_model(architecture, **(ids | sizes | overrides))
    torch.manual_seed(seed)
    return AutoModelForCausalLM.from_config(config, dtype=torch.float32)


def save(folder, architecture="llama", dtype=torch.float32, **overrides):
    """Write a model and its tokenizer as `from_pretrained` reads them, and return the folder."""
    model(architecture, **overrides).to(dtype).save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return folder
