"""Studies' prompt formats and models' chat templates, with the messages that ask each test row."""

import json
from dataclasses import dataclass, field

from tokenizers.processors import TemplateProcessing

from tuneoff.exports.chat_template import chat_template
from tuneoff.exports.prompts import Prompter
from tuneoff.spec import DataSettings
from tuneoff.tasks import load_task, tokenize

import tiny

NO_SYSTEM_TURN = (
    "{{ bos_token }}{% for turn in messages if turn.role != 'system' %}"
    "[{{ turn.role }}]{{ turn.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}[assistant]{% endif %}"
)
WITH_TOOLS = (
    "  {{ bos_token }}{% if date_string is defined %}{{ date_string }}{% endif %}"
    "{% for tool in tools or [] %}[tool]{{ tool.function.name }}{% endfor %}"
    "{% for turn in messages %}[{{ turn.role }}]{{ turn.content | trim }}"
    "{% for call in turn.tool_calls or [] %}{{ call.function.name }}({{ call.function.arguments | tojson }})"
    "{% endfor %}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}[assistant]{{ '<think>' if enable_thinking }}{% endif %}"
)
AWKWARD = 'Say "```", {{ 7 * 7 }} {% endraw %} {# \\n \'é\' """ \\\r\n\tThen\x0b\u2028 stop 🌍.'
SYSTEM = {"system": AWKWARD}
ONE_FIELD = {"prompt": "It's {{ 1 }} \\ ü: {text}\nColour:", "target": " {label}"}
ROWS = [{"text": " the sky ", "label": "blue"}, {"text": "{{ rose }}\n", "label": "red"}]
ALPACA = [
    {"instruction": "Name a colour.", "input": "", "output": "blue", "system": ""},
    {"instruction": "Name its colour.", "input": "rose", "output": "red", "system": "Use one word."},
]
NESTED = [
    {"ask": {"text": "Sky?"}, "notes": ["It is day.", "No clouds."], "from": ["red", "blue"], "n": 1},
    {"ask": {"text": "Rose?"}, "notes": None, "from": "['red', 'tan']", "n": 0},
]
FIELDS = {"prompt": "{notes} {ask.text} {ask} {n}\n{from|choices}\n", "target": "{n|letter}"}
_FUNCTION = {"name": "look", "description": "Look à", "parameters": {"type": "object", "properties": {}}}
_CALL = {"id": "call00001", "type": "function", "function": {"name": "look", "arguments": {"at": "é"}}}


def said(role, content):
    return {"role": role, "content": content}


_REPLY = said("assistant", "blue")
CHATS = [
    {"messages": [said("user", "sky"), _REPLY]},
    {"messages": [said("system", "Use one word."), said("user", "sea"), _REPLY, said("user", "sky"), _REPLY]},
    {
        "messages": [
            said("user", "sky"),
            said("assistant", "") | {"tool_calls": [_CALL]},
            said("tool", "no clouds") | {"tool_call_id": _CALL["id"]},
            _REPLY,
        ],
        "tools": [{"type": "function", "function": _FUNCTION}],
    },
]


@dataclass
class Case:
    rows: list
    data: dict = field(default_factory=dict)
    template: str | None = None

    def prepare(self, folder, tokenizer=None):
        """Tokenise the rows as a study does. Returns its task, its test prompts and its export's template."""
        self.tokenizer = tokenizer = tokenizer or with_bos()
        tokenizer.chat_template = self.template
        self.file = folder / "rows.json"
        self.file.write_text(json.dumps(self.rows))
        files = dict.fromkeys(("train", "validation", "test"), self.file)
        task = load_task(DataSettings(**files, overlap="keep", **self.data))
        tokens = tokenize(task, tokenizer, folder / "tokens")
        self.prompter = prompter = Prompter(tokenizer, task.prompt_format, tokens.notes)
        prompts = [tokens.splits["test"].prompt(at).tolist() for at in range(len(self.rows))]
        return task, prompts, chat_template(task.prompt_format, prompter.encoder, prompter.template)

    def requests(self, task):
        """Each row's place, with each request that should ask it: as a user would, and as a study does."""
        for at, (row, example) in enumerate(zip(self.rows, task.splits["test"], strict=True)):
            if "messages" in row:
                yield at, row | {"messages": row["messages"][:-1]}
            elif task.prompt_format.chat:
                yield at, {"messages": [said(turn.role, turn.content) for turn in example.turns[:-1]]}
            else:
                yield at, {"messages": [said("user", example.prompt)]}
            if "text" in row:
                yield at, {"messages": [said("user", row["text"])]}
                yield at, {"messages": [said("user", [{"type": "text", "text": row["text"]}])]}


def with_bos():
    tokenizer = tiny.tokenizer()
    tokenizer.backend_tokenizer.post_processor = TemplateProcessing("<bos> $A", special_tokens=[("<bos>", 1)])
    return tokenizer


CASES = {
    "one field": Case(ROWS, ONE_FIELD, WITH_TOOLS),
    "one field after a system prompt": Case(ROWS, ONE_FIELD | SYSTEM),
    "a field twice, after a spelled BOS": Case(ROWS, ONE_FIELD | {"prompt": "<bos>{text}? {text}!<eos>"}),
    "one field as a chat": Case(ROWS, ONE_FIELD | SYSTEM | {"chat": True}, WITH_TOOLS),
    "one field as a chat, no template": Case(ROWS, ONE_FIELD | {"chat": True}),
    "nested fields and lists": Case(NESTED, FIELDS),
    "alpaca": Case(ALPACA, SYSTEM),
    "alpaca as a chat, no system turn": Case(ALPACA, SYSTEM | {"chat": True}, NO_SYSTEM_TURN),
    "chats with tools": Case(CHATS, SYSTEM, WITH_TOOLS),
    "chats, no system turn and no tools": Case(CHATS, SYSTEM, NO_SYSTEM_TURN),
    "chats, no template": Case(CHATS),
}
