"""Find the vision and audio towers of a multimodal model."""

from typing import Any

from torch import nn

_MODALITIES = {"text_config", "vision_config", "audio_config"}


def is_multimodal(model: Any) -> bool:
    """Whether this transformers model, bare or wrapped by PEFT, holds more than a language model."""
    parts = getattr(getattr(model, "config", None), "sub_configs", ())
    return not _MODALITIES.isdisjoint(parts) and hasattr(model, "get_decoder")


def find_towers(model: Any) -> dict[str, nn.Module]:
    """The vision and audio encoders and their projectors, by their dotted names in the bare model."""
    if not is_multimodal(model):
        return {}
    bare = model.get_base_model() if hasattr(model, "get_base_model") else model
    decoder, head = bare.get_decoder(), bare.get_output_embeddings()
    text_configs = type(bare.config), type(bare.config.get_text_config())

    def is_encoder(module: Any) -> bool:
        return hasattr(module, "get_decoder") and not isinstance(module.config, text_configs)

    def within(parent: nn.Module, prefix: str) -> dict[str, nn.Module]:
        towers: dict[str, nn.Module] = {}
        for name, child in parent.named_children():
            parts = set(child.modules())
            if decoder in parts:
                towers |= within(child, f"{prefix}{name}.")
            # Most models keep their towers beside the decoder. Phi-4 and GIT keep them inside it.
            elif any(map(is_encoder, parts)) if parent is decoder else head not in parts:
                towers[prefix + name] = child
        return towers

    return within(bare, "")
