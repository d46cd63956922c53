"""The code in a model card, which loads an export and asks it as training did.

Users' text enters it only through `repr`, so it is always a string on one line.
"""

from typing import TYPE_CHECKING

from tuneoff.exports.source import is_on_hub
from tuneoff.spec import QUANTIZED, ModelSettings

if TYPE_CHECKING:
    from tuneoff.exports.companions import Usage
    from tuneoff.exports.write import Written

_BLANK_LINE = repr("\n\n")


def snippet(written: "Written", base: ModelSettings, repository: str | None) -> str:
    usage = written.usage
    argument, example = _question(usage)
    body = [*_prompt_lines(usage), *_generation_lines(usage)]
    lines = [
        *_loading_lines(written, base, repository),
        "",
        "",
        f"def answer({argument}):",
        *(f"    {line}" for line in body),
        "",
        "",
        f"print(answer({example!r}))",
    ]
    return "\n".join(lines)


def _loading_lines(written: "Written", base: ModelSettings, repository: str | None) -> list[str]:
    from tuneoff.model import stock_classes

    auto, dequantizing = stock_classes(base)
    trust = ["trust_remote_code=True"] if base.trust_remote_code else []
    quantized = written.dtype in QUANTIZED
    options = [f"dtype=torch.{base.float_type if quantized else written.dtype}", "device_map='auto'", *trust]
    options += [f"attn_implementation={base.attention!r}"] if base.attention else []
    peft, transformers = [], [auto, "AutoTokenizer"]
    lines = [
        f"folder = {repository or '.'!r}  # The folder or the Hub repository that holds this card.",
        f"tokenizer = AutoTokenizer.from_pretrained({', '.join(['folder', *trust])})",
    ]
    if written.kind != "adapter":
        lines.append(f"model = {auto}.from_pretrained({', '.join(['folder', *options])})")
    else:
        if is_on_hub(base):
            lines.append(f"base_name = {base.name!r}")
            options.insert(0, f"revision={base.revision!r}")
        else:
            peft.append("PeftConfig")
            lines.append(
                "# The base model was a local folder. On another machine, name your copy of it here."
            )
            lines.append("base_name = PeftConfig.from_pretrained(folder).base_model_name_or_path")
        if quantized:
            transformers.append("BitsAndBytesConfig")
            lines += _quantization_lines(base)
            options.append("quantization_config=quantization")
        if dequantizing:
            transformers.append(dequantizing)
            options.append(f"quantization_config={dequantizing}(dequantize=True)")
        peft.append("PeftModel")
        transformers.append("GenerationConfig")
        as_base = "" if base.adapter_dtype == "float32" else ", autocast_adapter_dtype=False"
        lines += [
            f"base = {auto}.from_pretrained({', '.join(['base_name', *options])})",
            "base.generation_config = GenerationConfig.from_pretrained(folder)",
            f"model = PeftModel.from_pretrained(base, folder{as_base})",
        ]
    imports = [f"from peft import {', '.join(peft)}"] if peft else []
    return ["import torch", *imports, f"from transformers import {', '.join(transformers)}", "", *lines]


def _quantization_lines(base: ModelSettings) -> list[str]:
    if base.dtype == "int8":
        return ["quantization = BitsAndBytesConfig(load_in_8bit=True)"]
    return [
        "quantization = BitsAndBytesConfig(",
        "    load_in_4bit=True,",
        f"    bnb_4bit_quant_type={base.quant_type!r},",
        f"    bnb_4bit_compute_dtype=torch.{base.compute_dtype},",
        "    bnb_4bit_use_double_quant=True,",
        ")",
    ]


def _question(usage: "Usage") -> tuple[str, object]:
    """What `answer` takes, and a sample of it that holds none of the user's data."""
    form = usage.prompt_format
    if form.pieces is None:
        return "messages", [{"role": "user", "content": "Hello"}]
    if form.is_plain_text:
        return "prompt", "The"
    return "row", dict.fromkeys((form.pieces_with_input or form.pieces)[1::2], "...")


def _prompt_lines(usage: "Usage") -> list[str]:
    form, lines = usage.prompt_format, []
    if form.pieces and not form.is_plain_text:
        lines.append(f"prompt = {_filled(form.pieces)}")
    if form.pieces_with_input:
        lines += ["if row.get('input', '').strip():", f"    prompt = {_filled(form.pieces_with_input)}"]
    if form.chat and form.pieces:
        lines.append("messages = [{'role': 'user', 'content': prompt}]")
    if form.pieces is None and not usage.has_system_turn:
        lines += [
            "if messages[0]['role'] == 'system':  # The template has no such turn.",
            f"    content = messages[0]['content'] + {_BLANK_LINE} + messages[1]['content']",
            "    messages = [messages[1] | {'content': content}, *messages[2:]]",
        ]
    # Each goes in front of what is there, so the study's own comes last.
    if form.own_system:
        lines += ["if row.get('system'):", *(f"    {line}" for line in _system_lines("row['system']", usage))]
    if form.system:
        lines += _system_lines(repr(form.system), usage)
    if form.chat:
        lines.append(
            "prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)"
        )
    return lines


def _filled(pieces: tuple[str, ...]) -> str:
    terms = [f"row[{piece!r}]" if at % 2 else repr(piece) for at, piece in enumerate(pieces) if piece]
    return " + ".join(terms) or "''"


def _system_lines(system: str, usage: "Usage") -> list[str]:
    form = usage.prompt_format
    if not form.chat:
        return [f"prompt = {system} + {_BLANK_LINE} + prompt"]
    own_turn = f"messages = [{{'role': 'system', 'content': {system}}}, *messages]"
    content = f"{system} + {_BLANK_LINE} + messages[0]['content']"
    joined = f"messages = [messages[0] | {{'content': {content}}}, *messages[1:]]"
    if not usage.has_system_turn:
        return [joined]
    if form.pieces and not form.own_system:
        return [own_turn]
    return ["if messages[0]['role'] == 'system':", f"    {joined}", "else:", f"    {own_turn}"]


def _generation_lines(usage: "Usage") -> list[str]:
    opening = f"{list(usage.opening_ids)} + " if usage.opening_ids else ""
    stops = f", stop_strings={list(usage.stop_strings)!r}, tokenizer=tokenizer" if usage.stop_strings else ""
    return [
        f"ids = {opening}tokenizer.encode(prompt, add_special_tokens=False)",
        "inputs = torch.tensor([ids], device=model.device)",
        f"output = model.generate(input_ids=inputs, attention_mask=torch.ones_like(inputs){stops})",
        f"stop_ids = {list(usage.stop_token_ids)}",
        "new = [token for token in output[0, len(ids) :].tolist() if token not in stop_ids]",
        "return tokenizer.decode(new)" + "".join(f".split({stop!r})[0]" for stop in usage.stop_strings),
    ]
