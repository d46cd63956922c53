"""The code in a model card, which loads an export and asks it as training did.

Users' text enters it only through `repr`, so it is always a string on one line.
"""

import inspect
from typing import TYPE_CHECKING, Any

from tuneoff.exports.source import is_on_hub
from tuneoff.redaction import file_name
from tuneoff.spec import QUANTIZED, ModelSettings
from tuneoff.tasks import PromptFormat, fields

if TYPE_CHECKING:
    from tuneoff.exports.companions import Usage
    from tuneoff.exports.write import Written

_BLANK_LINE = repr("\n\n")
_SAMPLES: dict[str | None, object] = {
    **{style: ["...", "..."] for style in ("joined", "lines", "choices")},
    "letter": 0,
    "letter1": 1,
}


def snippet(written: "Written", base: ModelSettings, repository: str | None, base_path: str | None) -> str:
    usage = written.usage
    argument, example = _question(usage)
    body = [*_prompt_lines(usage), *_generation_lines(usage)]
    lines = [
        *(["import ast", "import json", "from typing import Any", ""] if usage.prompt_format.fields else []),
        *_loading_lines(written, base, repository, base_path),
        *_field_functions(usage.prompt_format),
        "",
        "",
        f"def answer({argument}):",
        *(f"    {line}" for line in body),
        "",
        "",
        f"print(answer({example!r}))",
    ]
    return "\n".join(lines)


def _loading_lines(
    written: "Written", base: ModelSettings, repository: str | None, base_path: str | None
) -> list[str]:
    from tuneoff.model import stock_classes

    auto, dequantizing = stock_classes(base)
    trust = ["trust_remote_code=True"] if base.trust_remote_code else []
    quantized = written.dtype in QUANTIZED
    options = [f"dtype=torch.{base.float_type if quantized else written.dtype}", "device_map='auto'", *trust]
    options += [f"attn_implementation={base.attention!r}"] if base.attention else []
    transformers = [auto, "AutoTokenizer"]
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
            name = (
                f"folder + {'/' + base_path!r}"
                if base_path and not repository
                else repr(file_name(base.name))
            )
            lines.append(
                "# The base model was a local folder. On another machine, name your copy of it here."
            )
            lines.append(f"base_name = {name}")
        if quantized:
            transformers.append("BitsAndBytesConfig")
            lines += _quantization_lines(base)
            options.append("quantization_config=quantization")
        if dequantizing:
            transformers.append(dequantizing)
            options.append(f"quantization_config={dequantizing}(dequantize=True)")
        transformers.append("GenerationConfig")
        as_base = "" if base.adapter_dtype == "float32" else ", autocast_adapter_dtype=False"
        lines += [
            f"base = {auto}.from_pretrained({', '.join(['base_name', *options])})",
            "base.generation_config = GenerationConfig.from_pretrained(folder)",
            f"model = PeftModel.from_pretrained(base, folder{as_base})",
        ]
    imports = ["from peft import PeftModel"] if written.kind == "adapter" else []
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
    row: dict[str, Any] = {}
    for name in (form.pieces_with_input or form.pieces)[1::2]:
        field = form.fields.get(name, fields.Field(name))
        *outer, last = field.column, *field.path
        inner = row
        for key in outer:
            if not isinstance(inner.get(key), dict):
                inner[key] = {}
            inner = inner[key]
        inner[last] = _SAMPLES.get(field.style, "...")
    return "row", row


def _field_functions(form: PromptFormat) -> list[str]:
    """The source of the very functions that wrote lists and nested values into the prompts of training."""
    functions = (fields.unpack, fields.reach, fields.list_choices, fields.write) if form.fields else ()
    return [f"\n\n{inspect.getsource(function).rstrip()}" for function in functions]


def _prompt_lines(usage: "Usage") -> list[str]:
    form, lines = usage.prompt_format, []
    if form.pieces and not form.is_plain_text:
        lines.append(f"prompt = {_filled(form.pieces, form)}")
    if form.pieces_with_input:
        lines += [
            "if str(row.get('input') or '').strip():",
            f"    prompt = {_filled(form.pieces_with_input, form)}",
        ]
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


def _filled(pieces: tuple[str, ...], form: PromptFormat) -> str:
    terms = [_value(piece, form) if at % 2 else repr(piece) for at, piece in enumerate(pieces) if piece]
    return " + ".join(terms) or "''"


def _value(name: str, form: PromptFormat) -> str:
    if not (field := form.fields.get(name)):
        return f"row[{name!r}]"
    value = f"row.get({field.column!r})" if field.optional else f"row[{field.column!r}]"
    value = f"reach({value}, {field.path!r})" if field.path else value
    return f"write({value}, {field.style or 'json'!r})"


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
