"""Take apart chats that a chat template has already written out, so that the model's own can write them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from tuneoff.tasks.chats import Message, with_reasoning

_SPEAKERS = {"inst": "user", "/inst": "assistant", "system_prompt": "system", "chatbot": "assistant"}
_BETWEEN_TURNS = re.compile(r"<[|｜][^<>]{1,40}>|</?s>|<[be]os>|\[gMASK\]<sop>|\s")  # noqa: RUF001
_LLAMA_2_SYSTEM = re.compile(r"<<SYS>>(.*?)<</SYS>>(.*)", re.DOTALL)
_LLAMA_3_DATES = re.compile(r"\ACutting Knowledge Date: .*\nToday Date: .*")


@dataclass(frozen=True)
class Markup:
    opening: str
    """A pattern for what opens a turn, with a group for its speaker."""
    closing: str
    """A pattern for what may close one."""
    has_special_tokens: bool = True

    def messages(self, text: str) -> list[Message] | None:
        """The turns of a text in OpenAI's form, or None if it is not a chat in this markup."""
        before, *rest = re.split(self.opening, text)
        if not rest:
            return None
        if system := _BETWEEN_TURNS.sub("", before) and before:
            # DeepSeek's template writes the system prompt with no token before it but BOS.
            if not before.startswith("<｜begin▁of▁sentence｜>"):  # noqa: RUF001
                return None
            rest = ["system", system.partition(">")[2], *rest]
        messages, reasoning = [], ""
        for header, body in zip(rest[::2], rest[1::2], strict=True):
            content, *after = re.split(self.closing, body, maxsplit=1)
            if _BETWEEN_TURNS.sub("", re.sub(self.closing, "", "".join(after))):
                return None
            speaker, _, channel = header.lower().partition("<|channel|>")
            role, content = _SPEAKERS.get(speaker, speaker), content.strip()
            if channel == "analysis":
                reasoning = content
                continue
            if llama_2 := _LLAMA_2_SYSTEM.match(content):
                messages.append({"role": "system", "content": llama_2[1].strip()})
                content = llama_2[2].strip()
            if role == "system" and not (content := _LLAMA_3_DATES.sub("", content).strip()):
                continue
            messages.append({"role": role, "content": with_reasoning(content, reasoning)})
            reasoning = ""
        return messages if len({message["role"] for message in messages} - {"system"}) > 1 else None


_MARKUPS = (
    Markup(r"<\|im_start\|>(\w+)(?:<\|im_sep\|>|\s)", r"<\|im_end\|>|<\|endoftext\|>"),  # ChatML
    Markup(r"<\|start_header_id\|>(\w+)<\|end_header_id\|>", r"<\|eo[tm]_id\|>|<\|end_of_text\|>"),  # Llama 3
    Markup(r"<\|header_start\|>(\w+)<\|header_end\|>", r"<\|eo[tm]\|>"),  # Llama 4
    Markup(r"<(?:start_of_turn|\|turn)>(\w+)\s", r"<end_of_turn>|<turn\|>|<eos>"),  # Gemma
    Markup(r"\[(/?INST|SYSTEM_PROMPT)\]", r"</s>|\[/SYSTEM_PROMPT\]"),  # Llama 2 and Mistral
    Markup(r"<\|(system|user|assistant)\|>", r"</s>|<\|end\|>|<\|endoftext\|>"),  # Zephyr, Phi, Tulu and GLM
    Markup(r"<\|start_of_role\|>(\w+)<\|end_of_role\|>", r"<\|end_of_text\|>"),  # Granite
    Markup(r"<｜(User|Assistant)｜>", r"<｜end▁of▁sentence｜>"),  # noqa: RUF001 (DeepSeek)
    Markup(r"<\|(SYSTEM|USER|CHATBOT)_TOKEN\|>", r"<\|END_OF_TURN_TOKEN\|>"),  # Command
    Markup(r"<\|start\|>(\w+(?:<\|channel\|>\w+)?)<\|message\|>", r"<\|(?:end|return)\|>"),  # Harmony
    Markup(r"(?:### |\n\n|\A)(Human|Assistant):", r"</s>", has_special_tokens=False),  # Guanaco and HH
)


def find_markup(texts: Sequence[str], *, has_prompts: bool) -> Markup | None:
    """The markup in which most of these texts are whole chats."""
    for markup in _MARKUPS:
        # Plain words before a completion are a prompt like any other.
        if has_prompts and not markup.has_special_tokens:
            continue
        if sum(markup.messages(text) is not None for text in texts) > len(texts) / 2:
            return markup
    return None
