"""What goes with the weights: the tokenizer, the chat template and the settings of generation."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from transformers import GenerationConfig

from tuneoff.exports.trained import Trained
from tuneoff.model.loading import load_config, load_tokenizer
from tuneoff.tasks import PromptFormat
from tuneoff.tasks.tokens import THINKING_NOTE, ChatTemplate, Encoder, decode


@dataclass(frozen=True)
class Usage:
    """How to ask the model as training did."""

    prompt_format: PromptFormat
    opening_ids: tuple[int, ...]
    """What goes before a prompt's own tokens, such as BOS. A chat template writes its own."""
    has_system_turn: bool
    stop_token_ids: tuple[int, ...]
    stop_tokens: tuple[str, ...]
    stop_strings: tuple[str, ...]
    notes: tuple[str, ...]
    """What was adapted to the chat template."""


def write_companions(trained: Trained, folder: Path) -> Usage:
    """Save the tokenizer and the generation config, set to prompt, pad and stop as the study did."""
    tokenizer = load_tokenizer(trained.spec.model)
    encoder = Encoder(tokenizer)
    stop_ids, thinking = trained.data.stop_token_ids, THINKING_NOTE in trained.data.notes
    template = ChatTemplate(encoder, thinking=thinking) if trained.prompt_format.chat else None
    if template:
        tokenizer.chat_template = template.source
    if (tokenizer.pad_token_id or 0) >= load_config(trained.spec.model).get_text_config().vocab_size:
        tokenizer.pad_token = tokenizer.convert_ids_to_tokens(stop_ids[0])  # Its own has no embedding.
    tokenizer.save_pretrained(folder)
    _generation_config(trained, tokenizer).to_json_file(folder / "generation_config.json")
    return Usage(
        prompt_format=trained.prompt_format,
        opening_ids=() if template else _opening(trained.prompt_format, encoder),
        has_system_turn=bool(template and template.keeps_system),
        stop_token_ids=stop_ids,
        stop_tokens=tuple(decode(tokenizer, [token]) for token in stop_ids),
        stop_strings=trained.generate.stop,
        notes=trained.data.notes,
    )


def _generation_config(trained: Trained, tokenizer: Any) -> Any:
    """The study's decoding, and none of the base model's own, such as sampling.

    With `stop_strings` here, every call of `generate` that is not also given the tokenizer would raise.
    So a stop string that is one token becomes a stop token, and the model card's code passes them all.
    """
    settings, stop_ids = trained.generate, list(trained.data.stop_token_ids)
    for stop in settings.stop:
        last = tokenizer(stop, add_special_tokens=False)["input_ids"][-1:]
        if decode(tokenizer, last) == stop:
            stop_ids += last
    return GenerationConfig(
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=list(dict.fromkeys(stop_ids)),
        pad_token_id=stop_ids[0] if tokenizer.pad_token_id is None else tokenizer.pad_token_id,
        max_new_tokens=settings.max_new_tokens,
        **({"do_sample": False} | settings.options),
    )


def _opening(prompt_format: PromptFormat, encoder: Encoder) -> tuple[int, ...]:
    tokenizer = encoder.tokenizer
    if prompt_format.is_plain_text:
        return tuple(encoder.opening or [encoder.id_of(tokenizer.bos_token or encoder.eos)])
    assert prompt_format.pieces, "only chats have no template"
    spelled_out = not prompt_format.system and prompt_format.pieces[0].startswith(
        decode(tokenizer, encoder.opening)
    )
    return () if spelled_out else tuple(encoder.opening)
