"""The code in a model card, which loads an export and asks it through its chat template.

Users' text enters it only through `repr`, so it is always a string on one line.
"""

from typing import TYPE_CHECKING

from tuneoff.exports.record import Usage
from tuneoff.exports.source import is_on_hub
from tuneoff.redaction import file_name
from tuneoff.spec import QUANTIZED, ModelSettings
from tuneoff.tasks import PromptFormat

if TYPE_CHECKING:
    from tuneoff.exports.write import Written


def snippet(written: "Written", base: ModelSettings, repository: str | None, base_path: str | None) -> str:
    parameters, example = _question(written.usage.prompt_format)
    body = [*_message_lines(written.usage.prompt_format), *_generation_lines(written.usage)]
    function = "\n    ".join([f"def answer({parameters}):", *body])
    loading = "\n".join(_loading_lines(written, base, repository, base_path))
    return "\n\n\n".join([loading, function, f"print(answer({example!r}))"])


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


def _question(form: PromptFormat) -> tuple[str, object]:
    """What `answer` takes, and a sample of it that holds none of the user's data."""
    if form.pieces is None:
        return "messages, tools=None", [{"role": "user", "content": "Hello"}]
    return ("prompt", "The") if form.is_plain_text else ("row", dict.fromkeys(form.names, "..."))


def _message_lines(form: PromptFormat) -> list[str]:
    if form.pieces is None:
        return []
    pieces = ("", form.message_field) if form.message_field else form.pieces
    lines = [] if form.is_plain_text else [f"prompt = {_filled(pieces, form)}"]
    if form.pieces_with_input:
        lines += [
            "if str(row.get('input') or '').strip():",
            f"    prompt = {_filled(form.pieces_with_input, form)}",
        ]
    system = "{'role': 'system', 'content': row.get('system') or ''}, " * form.own_system
    return [*lines, f"messages = [{system}{{'role': 'user', 'content': prompt}}]"]


def _filled(pieces: tuple[str, ...], form: PromptFormat) -> str:
    def value(name: str) -> str:
        return f"str(row[{name!r}])" if name in form.fields else f"row[{name!r}]"

    return (
        " + ".join(value(piece) if at % 2 else repr(piece) for at, piece in enumerate(pieces) if piece)
        or "''"
    )


def _generation_lines(usage: Usage) -> list[str]:
    chat = "messages, tools=tools" if usage.prompt_format.pieces is None else "messages"
    lines = [
        f"inputs = tokenizer.apply_chat_template({chat}, add_generation_prompt=True, return_tensors='pt')",
        "start = inputs['input_ids'].shape[1]",
    ]
    options = (
        f", stop_strings={list(usage.stop_strings)!r}, tokenizer=tokenizer" if usage.stop_strings else ""
    )
    if usage.generate and usage.generate.labels:
        lines += [
            f"labels = {list(map(list, usage.generate.labels))}",
            "def allowed(_, ids):",
            "    new = ids[start:].tolist()",
            "    return [label[len(new)] for label in labels if label[: len(new)] == new]",
        ]
        options += ", prefix_allowed_tokens_fn=allowed"
    return [
        *lines,
        f"new = model.generate(**inputs.to(model.device){options})[0, start:].tolist()",
        f"text = tokenizer.decode([token for token in new if token not in {list(usage.stop_token_ids)}])",
        "return text" + "".join(f".split({stop!r})[0]" for stop in usage.stop_strings),
    ]
