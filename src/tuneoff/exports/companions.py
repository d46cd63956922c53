"""What goes with the weights: the tokenizer, the chat template and the settings of generation."""

from copy import copy
from pathlib import Path
from typing import Any

from transformers import GenerationConfig

from tuneoff.exports.chat_template import chat_template, opening_ids
from tuneoff.exports.prompts import Prompter
from tuneoff.exports.record import Usage
from tuneoff.exports.trained import Trained
from tuneoff.model.loading import load_config
from tuneoff.tasks.endings import LINE_BREAK
from tuneoff.tasks.tokens import decode, decode_output


def write_companions(trained: Trained, prompter: Prompter, folder: Path) -> Usage:
    """Save the tokenizer and the generation config, set to prompt, pad and stop as the study did."""
    form, encoder, stop_ids = trained.prompt_format, prompter.encoder, trained.data.stop_token_ids
    template, tokenizer = prompter.template, copy(encoder.tokenizer)
    prompt = trained.data.splits["test"].prompt(0)
    usage = Usage(
        prompt_format=form,
        opening_ids=() if template else tuple(opening_ids(form, encoder)),
        has_system_turn=bool(template and template.keeps_system),
        stop_token_ids=stop_ids,
        stop_tokens=tuple(decode(tokenizer, [token]) for token in stop_ids),
        stop_strings=_stop_strings(trained),
        notes=trained.data.notes,
        generate=trained.generate,
        labels=tuple(decode_output(tokenizer, prompt, label[:-1]) for label in trained.generate.labels),
        base_template=tokenizer.chat_template or "",
    )
    tokenizer.chat_template = chat_template(form, encoder, template)
    if (tokenizer.pad_token_id or 0) >= load_config(trained.spec.model).get_text_config().vocab_size:
        tokenizer.pad_token = tokenizer.convert_ids_to_tokens(stop_ids[0])  # Its own has no embedding.
    tokenizer.save_pretrained(folder)
    _generation_config(trained, usage, tokenizer).to_json_file(folder / "generation_config.json")
    return usage


def _stop_strings(trained: Trained) -> tuple[str, ...]:
    """The study's, and a line break if outputs end with their line and none has a break before its end."""
    has_breaks = any(LINE_BREAK.search(row.output or "") for row in trained.predictions)
    return trained.generate.stop + ("\n",) * (trained.generate.one_line and not has_breaks)


def _generation_config(trained: Trained, usage: Usage, tokenizer: Any) -> Any:
    """The study's decoding, and none of the base model's own, such as sampling.

    With `stop_strings` here, every call of `generate` that is not also given the tokenizer would raise.
    So a stop string that is one token becomes a stop token, and the model card's code passes them all.
    """
    options, stop_ids = trained.generate.options, list(usage.stop_token_ids)
    for stop in usage.stop_strings:
        last = tokenizer(stop, add_special_tokens=False)["input_ids"][-1:]
        if decode(tokenizer, last) == stop:
            stop_ids += last
    config = GenerationConfig(
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=list(dict.fromkeys(stop_ids)),
        pad_token_id=stop_ids[0] if tokenizer.pad_token_id is None else tokenizer.pad_token_id,
        max_new_tokens=usage.max_new_tokens,
        **({"do_sample": False} | options),
    )
    if not config.do_sample:
        config.temperature = 0.0  # llama.cpp and vLLM read this and not `do_sample`, and would sample.
    return config
