"""The Modelfile with which Ollama prompts and stops a whole model as the study did."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tuneoff.exports.llama_cpp import quoted
from tuneoff.exports.record import Usage
from tuneoff.files import write_text
from tuneoff.tasks.tokens import Encoder, decode
from tuneoff.tasks.tokens.chat_template import MARK
from tuneoff.tasks.tokens.encoding import any_of

_OLLAMA_CONTEXT = 4096
_OLLAMA_OPTIONS = {"top_k": 50, "top_p": 1.0, "min_p": 0.0}
"""With transformers' defaults, which hold where a study samples."""
_TEXT = "{{ $text }}"


def write_modelfile(folder: Path, tokenizer: Any, usage: Usage, longest_prompt: int) -> None:
    lines = ["FROM .", f'TEMPLATE """{_go_template(tokenizer, usage)}"""']
    lines += [f"PARAMETER {name} {value}" for name, value in _parameters(usage, longest_prompt)]
    write_text(folder / "Modelfile", "\n".join(lines) + "\n")


def _parameters(usage: Usage, longest_prompt: int) -> Iterator[tuple[str, object]]:
    assert usage.generate
    options = usage.generate.options
    sampling = _OLLAMA_OPTIONS | {"temperature": 1.0} if options.get("do_sample") else {}
    yield from (
        {"temperature": 0} | {key: options.get(key, usual) for key, usual in sampling.items()}
    ).items()
    yield "repeat_penalty", options.get("repetition_penalty", 1.0)
    yield "num_predict", usage.max_new_tokens
    if (needed := longest_prompt + usage.max_new_tokens) > _OLLAMA_CONTEXT:
        yield "num_ctx", needed
    for stop in (*usage.stop_tokens, *usage.stop_strings):
        # A Modelfile has no escapes, and drops what cannot be printed.
        if '"""' not in stop and re.sub("[\n\r\t]", "", stop).isprintable():
            yield "stop", f'"""{stop}"""' if '"' in stop else f'"{stop}"'


def _go_template(tokenizer: Any, usage: Usage) -> str:
    """The export's chat template in Ollama's language, pieced together from what it makes of small chats."""
    form, around = usage.prompt_format, usage.prompt_format.around_message
    system = f"{form.system}\n\n" if form.system else ""
    head, *_, tail = _between(tokenizer, around, "user")
    if len(with_system := _between(tokenizer, around, "system", "user")) == 3:
        own = _do("$text := .System") + _without_start(system, _has_ends(system, ""))
        is_given = f"and $text (ne $text {quoted(form.system or '')})"
        head = own + _if(is_given, _TEXT.join(with_system[:2]), head)
    prompt = _if(_has_ends(around[0], around[-1]), _TEXT, _TEXT.join(map(_printed, around)))
    if form.chat:
        reply = _TEXT.join(_between(tokenizer, around, "user", "assistant", "user")[1:3])
        turn = _do("$text := .Content") + _if('eq .Role "user"', prompt, _if('eq .Role "assistant"', reply))
        return head + _for_each_message(turn) + tail
    last = _do('$text := ""') + _for_each_message(_if('eq .Role "user"', _do("$text = .Content")))
    return head + last + _without_start(system, _has_ends(system + around[0], around[-1])) + prompt + tail


def _between(tokenizer: Any, around: tuple[str, ...], *roles: str) -> list[str]:
    """Actions that print what the chat template writes around the messages of these speakers."""
    prompt = MARK.join(around)
    messages = [{"role": role, "content": prompt if role == "user" else MARK} for role in roles]
    # Ollama adds BOS and SentencePiece's first space by itself. Unsetting `lipsum` leaves that space out.
    text = tokenizer.apply_chat_template(
        messages, add_generation_prompt=True, tokenize=False, lipsum=None
    ).removeprefix(decode(tokenizer, Encoder(tokenizer).opening))
    # A template may trim its messages.
    return list(map(_printed, re.split(any_of([prompt, prompt.strip(), MARK]), text)))


def _has_ends(start: str, end: str) -> str:
    """A condition that `$text` starts and ends so. Go counts bytes."""
    starts, ends = len(start.encode()), len(end.encode())
    return (
        f"and (ge (len $text) {starts + ends}) (eq (slice $text 0 {starts}) {quoted(start)}) "
        f"(eq (slice $text (len (slice $text {ends}))) {quoted(end)})"
    )


def _without_start(start: str, condition: str) -> str:
    return start and _if(condition, _do(f"$text = slice $text {len(start.encode())}"))


def _for_each_message(body: str) -> str:
    return _do("range .Messages") + body + _do("end")


def _if(condition: str, then: str, otherwise: str = "") -> str:
    return _do(f"if {condition}") + then + (otherwise and _do("else") + otherwise) + _do("end")


def _printed(text: str) -> str:
    return text and _do(quoted(text))


def _do(action: str) -> str:
    return "{{ " + action + " }}"
