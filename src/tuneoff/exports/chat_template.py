"""The chat template of an export, which turns a user's message into the prompt of training.

It keeps to what both transformers' Jinja and llama.cpp's can run. Users' text enters only as string literals.
"""

from pathlib import Path

from tuneoff.tasks import PromptFormat
from tuneoff.tasks.examples import Turn
from tuneoff.tasks.tokens import ChatTemplate, Encoder, decode
from tuneoff.tasks.tokens.chat_layout import TOOLS_INTRODUCTION

_TEMPLATES = Path(__file__).parent / "templates"
# llama.cpp knows no escape by number, so any other character stands for itself.
_ESCAPES = str.maketrans({"\\": "\\\\", "'": "\\'", "\n": "\\n", "\r": "\\r"})
# llama.cpp sets these unasked, and training left them to the template.
_SERVERS_VARIABLES = {"date_string": "31 Dec 1999", "datetime": "Dec 31 1999", "enable_thinking": True}


def chat_template(form: PromptFormat, encoder: Encoder, own: ChatTemplate | None) -> str | dict[str, str]:
    """The template, or several by name. `own` is the model's, if training used it."""
    return _for_chats(form, own, encoder) if own else _for_completions(form, encoder)


def _for_completions(form: PromptFormat, encoder: Encoder) -> str:
    """The template for a model that was trained on prompts without turns."""
    settings = {
        "own_system": _literal(form.own_system),
        "opening": _literal(decode(encoder.tokenizer, opening_ids(form, encoder))),
        "gap": _gap(encoder),
    }
    return _preamble(form, settings) + _read("completion")


def _for_chats(form: PromptFormat, template: ChatTemplate, encoder: Encoder) -> str | dict[str, str]:
    """The model's own template or templates, each behind what training did to a chat first."""
    keeps = {name: getattr(template, name) for name in ("keeps_system", "keeps_tools", "keeps_calls")}
    settings = {name: _literal(kept) for name, kept in keeps.items()}
    settings["tools_introduction"] = _literal(TOOLS_INTRODUCTION)
    rewrites = form.system or any(form.around_message) or not all(keeps.values())
    head = _unset_variables(template) + (_preamble(form, settings) + _read("chat") if rewrites else "")
    source = template.source
    if isinstance(source, dict):
        return {name: head + each for name, each in source.items()}
    if template.is_plain and encoder.opening:
        source = source.replace("}}", f"}}}}{{{{ {_gap(encoder)} }}}}", 1)
    return head + source


def opening_ids(form: PromptFormat, encoder: Encoder) -> list[int]:
    """What goes before a prompt without turns, such as BOS. Plain text always has a token to start from."""
    if form.is_plain_text and not encoder.opening:
        return [encoder.id_of(encoder.tokenizer.bos_token or encoder.eos)]
    return encoder.opening


def _preamble(form: PromptFormat, settings: dict[str, str]) -> str:
    study = {
        "system": _literal(f"{form.system}\n\n" if form.system else ""),
        "around": f"[{', '.join(map(_literal, form.around_message))}]",
    }
    lines = ",\n".join(f"    {name}={value}" for name, value in (study | settings).items())
    return f"{{%- set tuneoff = namespace(\n{lines}\n) -%}}\n{_read('prompt')}"


def _gap(encoder: Encoder) -> str:
    """An expression for the space that SentencePiece puts before a text, where it follows a spelled BOS.

    llama.cpp adds that space by itself and transformers does not. Only Python's Jinja has `lipsum`.
    """
    tokenizer, opening = encoder.tokenizer, encoder.opening
    spaced = tokenizer.encode(f"{decode(tokenizer, opening)} a", add_special_tokens=False)
    plain = tokenizer.encode(f"{decode(tokenizer, opening)}a", add_special_tokens=False)
    wanted = opening + tokenizer.encode("a", add_special_tokens=False)
    return "(' ' if lipsum else '')" if plain != wanted == spaced else "''"


def _unset_variables(template: ChatTemplate) -> str:
    """Lines that take away the variables by which a server would change the prompt."""
    question = [Turn("user", "Hello")]
    usual = template.attempt(question, prompting=True)
    return "".join(
        f"{{%- set {name} = tuneoff_undefined %}}\n"
        for name, value in _SERVERS_VARIABLES.items()
        if template.attempt(question, (), prompting=True, **{name: value}) != usual
    )


def _literal(value: str | bool) -> str:
    return str(value).lower() if isinstance(value, bool) else f"'{value.translate(_ESCAPES)}'"


def _read(name: str) -> str:
    return (_TEMPLATES / f"{name}.jinja").read_text("utf-8")
