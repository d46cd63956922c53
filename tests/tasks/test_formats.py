import csv
import io
import json

import pytest

from tuneoff.errors import InputError


@pytest.fixture
def example(write, load_whole):
    def example(row, **settings):
        return load_whole(write("a.jsonl", [row]), **settings).splits["train"][0]

    return example


@pytest.mark.parametrize(
    ("row", "name", "prompt", "target"),
    [
        ({"prompt": "2+2=", "completion": "4"}, "prompt/completion", "2+2=", "4"),
        ({"Question": "Why?", "Answer": "So."}, "question/answer", "Question: Why?\nAnswer:", " So."),
        ({"query": "Why?", "response": "So."}, "query/response", "Question: Why?\nAnswer:", " So."),
        ({"text": "Hi", "label": 0}, "text/label", "Hi\nLabel:", " 0"),
        ({"instruction": "Go", "output": "Ok"}, "alpaca", "### Instruction:\nGo\n\n### Response:\n", "Ok"),
        (
            {"instruction": "Go", "input": "far", "output": "Ok", "text": "all of it"},
            "alpaca",
            "### Instruction:\nGo\n\n### Input:\nfar\n\n### Response:\n",
            "Ok",
        ),
        ({"text": "Once.", "url": "x"}, "text", "", "Once."),
    ],
)
def test_common_columns_need_no_template(row, name, prompt, target, write, load_whole):
    task = load_whole(write("a.jsonl", [row]))
    assert (task.format, task.splits["train"][0].prompt, task.splits["train"][0].target) == (
        name,
        prompt,
        target,
    )


@pytest.mark.parametrize(
    ("row", "settings"),
    [
        ({"a": "1", "b": "2"}, {}),
        ({"text": "x", "category": "y"}, {}),
        ({"text": "x", "b": "y"}, {"target": "{b}"}),
    ],
)
def test_unrecognised_columns_are_listed(row, settings, example):
    with pytest.raises(InputError, match=f"{', '.join(row)}. Set data.prompt"):
        example(row, **settings)


@pytest.mark.parametrize(
    ("template", "filled"),
    [
        (r"{text} Put it in \boxed{}.", r"{label} Put it in \boxed{}."),
        ('{"input": "{ Text }", "n": {"a": 1}}', '{"input": "{label}", "n": {"a": 1}}'),
        (r"{text} \url{a.org} {text[0]} {0.5} {", r"{label} \url{a.org} {text[0]} {0.5} {"),
        (r"\boxed{{label}}", r"\boxed{b}"),
        ("{user_note}: {text}", ": {label}"),
    ],
)
def test_only_braces_around_a_column_are_filled(template, filled, example):
    assert example({"text": "{label}", "label": "b", "User Note": None}, prompt=template).prompt == filled


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"prompt": "{text} {lable}"}, "the column is 'label'"),
        ({"prompt": "{txet}"}, "the column is 'text'"),
        ({"prompt": "{question}"}, "no such column. Choose from: text, label"),
        ({"target": "label"}, "data.target names no column"),
    ],
)
def test_a_mistaken_template_is_refused(settings, message, example):
    with pytest.raises(InputError, match=message):
        example({"text": "a", "label": "b"}, **settings)


def test_a_word_in_braces_that_names_no_column_is_reported(write, load_whole):
    task = load_whole(write("a.csv", "text,label\na,b\n"), prompt=r"{context} \frac{a}{b} {text}")
    assert task.notes == ("data.prompt has {context}, which names no column and stays as text.",)


def test_a_value_with_parts_becomes_json(example):
    assert example({"text": "a", "label": {"é": [1.5, None]}}).reference == '{"é": [1.5, null]}'


def test_a_system_prompt_comes_first_in_every_format(example):
    assert example({"text": "a", "label": "b"}, system="Be {brief}.").prompt == "Be {brief}.\n\na\nLabel:"
    turns = [{"role": role, "content": role} for role in ("system", "user", "assistant")]
    assert example({"messages": turns}, system="Be brief.").turns[0].content == "Be brief.\n\nsystem"
    as_chat = example({"question": "q", "answer": "a"}, system="Be brief.", chat=True)
    assert [(turn.role, turn.content) for turn in as_chat.turns] == [
        ("system", "Be brief."),
        ("user", "q"),
        ("assistant", "a"),
    ]


TOOL = {"name": "add", "parameters": {"type": "object"}}
OPENAI = {
    "messages": [
        {"role": "developer", "content": "Help."},
        {"role": "user", "content": [{"type": "text", "text": "1+2?"}]},
        {
            "role": "assistant",
            "tool_calls": [{"id": "x", "function": {"name": "add", "arguments": '{"a":1}'}}],
        },
        {"role": "tool", "tool_call_id": "x", "content": "3"},
        {"role": "assistant", "content": "Three."},
    ],
    "tools": [{"type": "function", "function": TOOL}],
}
SHAREGPT = {
    "system": "Help.",
    "conversations": [
        {"from": "human", "value": "1+2?"},
        {"from": "function_call", "value": '{"name": "add", "arguments": {"a": 1}}'},
        {"from": "observation", "value": "3"},
        {"from": "gpt", "value": "Three."},
    ],
    "tools": json.dumps([TOOL]),
}


def test_openai_and_sharegpt_spell_the_same_chat(example):
    chat = example(OPENAI)
    assert chat == example(SHAREGPT)
    assert [turn.trained for turn in chat.turns] == [False, False, True, False, True]
    assert chat.turns[2].text == '<tool_call>\n{"name": "add", "arguments": {"a": 1}}\n</tool_call>'
    assert chat.turns[3].answers.name == "add"
    assert chat.reference == "Three."


def test_a_table_can_hold_chats_as_json(example, write, load_whole):
    out = io.StringIO()
    csv.writer(out).writerows([OPENAI, map(json.dumps, OPENAI.values())])
    assert load_whole(write("a.csv", out.getvalue())).splits["train"] == [example(OPENAI)]


def test_only_the_completion_of_a_conversational_pair_is_trained(example):
    ask, reply = {"role": "user", "content": "q"}, {"role": "assistant", "content": "a"}
    chat = example({"prompt": [ask, reply, ask], "completion": [reply]})
    assert [turn.trained for turn in chat.turns] == [False, False, False, True]


def test_turns_after_the_last_trained_reply_are_cut_and_counted(write, load_whole):
    ask = {"role": "user", "content": "q"}
    turns = [
        ask,
        {"role": "assistant", "content": "a"},
        ask,
        {"role": "assistant", "content": "b", "weight": 0},
    ]
    task = load_whole(write("a.jsonl", [{"messages": turns}]))
    assert task.splits["train"][0].reference == "a"
    assert "1 chats go on after" in task.notes[0]


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ({"role": "user", "content": "b"}, "no reply to train on"),
        ({"role": "asistant", "content": "b"}, "Did you mean 'assistant'"),
        ({"role": "assistant", "content": " "}, "a reply is empty"),
        ({"role": "assistant", "content": "b", "weight": 0.5}, "weight 0.5"),
        ({"role": "assistant", "content": [{"type": "image_url"}]}, "type 'image_url'"),
        ({"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": "{"}}]}, "be JSON"),
        ({"role": "user", "content": ""}, "user turn has no content"),
        ("hello", "a list of objects"),
    ],
)
def test_a_broken_chat_is_named_by_its_line(last, message, example):
    with pytest.raises(InputError, match=f"line 1: .*{message}"):
        example({"messages": [{"role": "user", "content": "a"}, last]})


@pytest.mark.parametrize(
    "reply",
    [
        {"content": "Odd.", "reasoning_content": "3 is 2+1.\n"},
        {"content": "Odd.", "thinking": "3 is 2+1."},
        {"content": "Odd.", "reasoning": "<think>3 is 2+1.</think>", "thinking": None},
        {"content": "<think>\n3 is 2+1.\n</think>\n\nOdd.", "reasoning": "3 is 2+1."},
        {"content": [{"type": "thinking", "thinking": "3 is 2+1."}, {"type": "text", "text": "Odd."}]},
        {"content": [{"type": "reasoning", "value": "3 is 2+1."}, {"type": "text", "value": "Odd."}]},
        {"content": [{"reasoningContent": {"reasoningText": {"text": "3 is 2+1."}}}, {"text": "Odd."}]},
        {"parts": [{"text": "3 is 2+1.", "thought": True}, {"text": "Odd.", "thought": None}]},
    ],
)
def test_reasoning_opens_the_reply_however_it_is_stored(reply, example):
    chat = example({"messages": [{"role": "user", "content": "3?"}, {"role": "assistant", **reply}]})
    assert chat.turns[-1].content == "<think>\n3 is 2+1.\n</think>\n\nOdd."


NESTED = {
    "a": {"b": [{"c": "x"}, {"c": "y"}], "n": 1.5},
    "a.n": "flat",
    "lines": ["It rains.", "We stay in. "],
    "tags": ["p", "q"],
    "packed": '{"k": ["v"]}',
    "right": 1,
}


@pytest.mark.parametrize(
    ("template", "filled"),
    [
        ("{a.b.1.c}", "y"),
        ("{a.b.c}", "x\ny"),
        ("{a.b.0}", '{"c": "x"}'),
        ("{a.n}", "flat"),
        ("{packed.k.0}", "v"),
        ("{lines}", "It rains. We stay in."),
        ("{lines|json}", '["It rains.", "We stay in. "]'),
        ("{tags}", '["p", "q"]'),
        ("{tags|joined}", "p q"),
        ("{tags|choices}", "A. p\nB. q"),
        ("{right|letter} {right|letter1} {yes|no}", "B A {yes|no}"),
    ],
)
def test_a_template_reaches_into_values_and_writes_them_in_a_style(template, filled, example):
    assert example(NESTED, prompt=template, target="{right}").prompt == filled


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{a.bb}", "no row has 'bb' there. Did you mean 'b'"),
        ("{a.b.d}", "no row has 'd' there. Choose from: c"),
        ("{a.b.2}", "no row has '2' there"),
        ("{right.real}", "Dots reach only into objects and lists"),
        ("{tags.__class__}", "no row has '__class__' there"),
        ("{tags} {userInput.text}", "no such column"),
        ("{tags|choises}", "no such style. Did you mean 'choices'"),
        ("{tags|letter}", "'tags' is not the number of a choice"),
    ],
)
def test_a_name_that_matches_nothing_is_refused(template, message, example):
    with pytest.raises(InputError, match=message):
        example(NESTED, prompt=template, target="{right}")


def test_a_cell_that_spells_too_deep_a_value_stays_text(example):
    deep = '{"k": ' + "[" * 900 + "]" * 900 + "}"
    assert example({"question": "q", "choices": deep, "answer": "a"}).target == " a"
    with pytest.raises(InputError, match="no row has 'k'"):
        example({"text": deep, "label": "a"}, prompt="{text.k}")


CALL, SCHEMA = {"name": "add", "input": {"a": 1}}, TOOL["parameters"]
IN_PARTS = {
    "anthropic": {
        "system": [{"type": "text", "text": "Help."}],
        "messages": [
            {"role": "user", "content": [{"type": "text", "value": "1+2?"}]},
            {"role": "assistant", "content": [{"type": "tool_use", "id": "x", **CALL}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "x", "content": "3"}]},
            {"role": "assistant", "content": [{"type": "output_text", "text": "Three."}]},
        ],
        "tools": [{"name": "add", "input_schema": SCHEMA}],
    },
    "bedrock": {
        "system": [{"text": "Help."}],
        "messages": [
            {"role": "user", "content": [{"text": "1+2?"}]},
            {"role": "assistant", "content": [{"toolUse": {"toolUseId": "x", **CALL}}]},
            {"role": "user", "content": [{"toolResult": {"toolUseId": "x", "content": [{"json": 3}]}}]},
            {"role": "assistant", "content": [{"text": "Three."}]},
        ],
        "toolConfig": {"tools": [{"toolSpec": {"name": "add", "inputSchema": {"json": SCHEMA}}}]},
    },
    "vertex": {
        "systemInstruction": {"role": "system", "parts": [{"text": "Help."}]},
        "contents": [
            {"role": "user", "parts": [{"text": "1+2?"}]},
            {"role": "model", "parts": [{"functionCall": {"name": "add", "args": {"a": 1}}}]},
            {"role": "user", "parts": [{"functionResponse": {"name": "add", "response": 3}}]},
            {"role": "model", "parts": [{"text": "Three."}]},
        ],
        "tools": [{"functionDeclarations": [TOOL]}],
    },
}


@pytest.mark.parametrize("row", IN_PARTS.values(), ids=IN_PARTS)
def test_a_chat_in_content_parts_is_the_same_chat(row, example):
    assert example(row) == example(OPENAI)


def test_a_reply_that_is_a_list_of_objects_stays_json(example):
    found = [{"text": "Oslo", "type": "city"}]
    chat = example(
        {"messages": [{"role": "user", "content": "Find."}, {"role": "assistant", "content": found}]}
    )
    assert json.loads(chat.target) == found


RENDERED = {
    "chatml": "<|im_start|>system\nS<|im_end|>\n<|im_start|>user\nQ<|im_end|>\n<|im_start|>assistant\n"
    "^A<|im_end|>\n",
    "llama 3": "<|begin_of_text|><|start_header_id|>system<|end_header_id|>\n\n"
    "Cutting Knowledge Date: December 2023\nToday Date: 26 Jul 2024\n\nS<|eot_id|>"
    "<|start_header_id|>user<|end_header_id|>\n\nQ<|eot_id|>"
    "<|start_header_id|>assistant<|end_header_id|>\n\n^A<|eot_id|><|end_of_text|>",
    "gemma": "<bos><start_of_turn>system\nS<end_of_turn>\n<start_of_turn>user\nQ<end_of_turn>\n"
    "<start_of_turn>model\n^A<end_of_turn>\n<eos>",
    "llama 2": "<s>[INST] <<SYS>>\nS\n<</SYS>>\n\nQ [/INST]^ A </s>",
    "mistral": "<s>[SYSTEM_PROMPT]S[/SYSTEM_PROMPT][INST]Q[/INST]^A",
    "zephyr": "<|system|>\nS</s>\n<|user|>\nQ</s>\n<|assistant|>\n^A</s>\n",
    "deepseek": "<｜begin▁of▁sentence｜>S<｜User｜>Q<｜Assistant｜>^A<｜end▁of▁sentence｜>",  # noqa: RUF001
    "harmony": "<|start|>developer<|message|>S<|end|><|start|>user<|message|>Q<|end|><|start|>assistant"
    "^<|channel|>final<|message|>A<|return|>",
}


@pytest.mark.parametrize("text", RENDERED.values(), ids=RENDERED)
def test_rendered_chats_are_read_as_chats(text, example):
    turns = zip(("system", "user", "assistant"), "SQA", strict=True)
    chat = example({"messages": [{"role": role, "content": content} for role, content in turns]})
    prompt, completion = text.split("^")
    assert example({"text": prompt + completion}) == chat
    assert example({"prompt": prompt, "completion": completion}) == chat
    assert example({"question": prompt, "answer": completion}) == chat


def test_every_reply_of_a_rendered_text_is_trained_but_only_the_last_after_a_prompt(example):
    earlier = "[INST] a [/INST] b </s><s>[INST] c [/INST]"
    assert [turn.trained for turn in example({"text": f"{earlier} d"}).turns] == [False, True, False, True]
    chat = example({"prompt": earlier, "completion": " d"})
    assert [turn.trained for turn in chat.turns] == [False, False, False, True]


@pytest.mark.parametrize(
    "rows",
    [
        [{"text": "Put <|im_start|>user before it and <|im_start|>assistant after."}],
        [{"prompt": "What does <|im_start|>user\n mean?", "completion": " A turn."}],
        [{"prompt": "Human: Hi\n\nAssistant:", "completion": " Hello"}],
        [{"text": "[INST] Hi [/INST] Go away", "label": "rude"}],
        [{"text": "[INST] Hi [/INST] Hello"}, {"text": "A story."}, {"text": "Another."}],
    ],
)
def test_markup_in_an_ordinary_row_stays_text(rows, write, load_whole):
    task = load_whole(write("a.jsonl", rows))
    first = task.splits["train"][0]
    assert not task.prompt_format.chat
    assert next(iter(rows[0].values())) in first.prompt + first.target


def test_a_broken_row_among_rendered_chats_is_named(write, load_whole):
    rows = [{"text": "[INST] a [/INST] b"}] * 2 + [{"text": "[INST] a"}]
    with pytest.raises(InputError, match=r"line 3: .*not a whole chat"):
        load_whole(write("a.jsonl", rows))
