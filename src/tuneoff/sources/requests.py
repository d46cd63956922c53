"""Test examples as requests in OpenAI's protocol."""

import json
from typing import Any

from tuneoff.spec import EndpointSettings, GenerateSpec
from tuneoff.tasks import Example, Task
from tuneoff.tasks.examples import Chat, Turn

Body = dict[str, Any]

_SAMPLING = ("temperature", "top_p")
_OTHER_OPTIONS = (
    *("seed", "frequency_penalty", "presence_penalty", "logit_bias", "response_format"),
    *("reasoning_effort", "verbosity", "service_tier", "tool_choice", "parallel_tool_calls"),
)
_MOST_STOP_STRINGS = 4
_SPARE_TOKENS_OF_TEXT, _SPARE_TOKENS_OF_A_LINE, _SPARE_TOKENS_OF_A_REPLY = 32, 256, 1024


def request_for(example: Example, endpoint: EndpointSettings, generate: GenerateSpec) -> Body:
    """All that the study says of an example's request. Its answer is stored under this."""
    body: Body = {"model": endpoint.model}
    if endpoint.api == "completions":
        body["prompt"] = example.prompt
    elif isinstance(example, Chat):
        body["messages"] = [_message(turn) for turn in example.turns[:-1]]
        body |= {"tools": [json.loads(tool) for tool in example.tools]} if example.tools else {}
    else:
        body["messages"] = [{"role": "user", "content": example.prompt}]

    options = generate.options
    passed = _OTHER_OPTIONS if options.get("do_sample") is False else (*_SAMPLING, *_OTHER_OPTIONS)
    settings = {
        "max_tokens": generate.max_new_tokens,
        "stop": list(generate.stop[:_MOST_STOP_STRINGS]) or None,
        "temperature": 1.0 if options.get("do_sample") else None,
    } | {key: options[key] for key in passed if key in options}
    extra = options.get("extra_body")
    body |= {key: value for key, value in settings.items() if value is not None}
    return body | extra if isinstance(extra, dict) else body


def default_limit(task: Task, endpoint: EndpointSettings, generate: GenerateSpec) -> int:
    """Tokens for the longest reference, at two bytes each, and to spare. A base model uses all it gets."""
    longest = max(len(example.reference.encode()) for example in task.splits["test"])
    in_chat = _SPARE_TOKENS_OF_A_LINE if generate.one_line else _SPARE_TOKENS_OF_A_REPLY
    return longest // 2 + (in_chat if endpoint.api == "chat" else _SPARE_TOKENS_OF_TEXT)


def _message(turn: Turn) -> Body:
    message: Body = {"role": turn.role, "content": turn.content}
    if turn.calls:
        message["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in turn.calls
        ]
    if turn.answers:
        message["tool_call_id"] = turn.answers.id
    return message
