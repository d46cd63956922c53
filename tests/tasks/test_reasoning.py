"""Reasoning on the chat templates of real models, as TRL installs them."""

import re
from importlib.util import find_spec
from pathlib import Path

import pytest

from tuneoff.tasks import Score, decode_output, get_metric
from tuneoff.tasks.examples import Chat, ToolCall, Turn
from tuneoff.tasks.tokens import Encoder
from tuneoff.tasks.tokens.chat_layout import ChatLayouts

import tiny

TEMPLATES = Path(find_spec("trl").origin).parent / "chat_templates"
FOR_TEXT = sorted(
    path.stem
    for path in TEMPLATES.glob("*.jinja")
    if not path.stem.startswith(("idefics", "llava", "smolvlm"))
)
SPECIAL = re.compile(
    r"<[|\uff5c][\w\u2581]+[|\uff5c]?>|<\w+\|>|<\w+_of_\w+>|\[/?[A-Z_]{4,}\]|</assistant>|</?think>"
)
THINKING = "<think>\nLemons sting.\n</think>\n\nsour"
FINAL = "<|channel|>final<|message|>"
ANALYSIS = "<|channel|>analysis<|message|>{}<|end|><|start|>assistant"


def tokenizer_of(name):
    tokenizer = tiny.tokenizer()
    tokenizer.chat_template = (TEMPLATES / f"{name}.jinja").read_text(encoding="utf-8")
    tokenizer.add_special_tokens(
        {"additional_special_tokens": sorted({*SPECIAL.findall(tokenizer.chat_template)})}
    )
    return tokenizer


def row(reply, **keys):
    return {
        "messages": [{"role": "user", "content": "Taste?"}, {"role": "assistant", "content": reply} | keys]
    }


def as_served(tokenizer, source):
    messages = row("")["messages"][:1]
    return tokenizer.apply_chat_template(
        messages, chat_template=source, add_generation_prompt=True, tokenize=False
    )


@pytest.mark.parametrize("name", FOR_TEXT)
def test_every_template_trains_the_thought_once_and_an_answer_that_scores(name):
    tokenizer = tokenizer_of(name)
    encoder, exact = Encoder(tokenizer), get_metric("exact")
    for reply in ("sour", THINKING):
        layouts = ChatLayouts(encoder, thinking=reply == THINKING)
        layout = layouts.lay_out(Chat("1", (Turn("user", "Taste?"), Turn("assistant", reply, trained=True))))
        prompt, target = encoder.encode([layout.pieces])[0]
        output = decode_output(tokenizer, prompt, target[:-1])
        assert layout.pieces[0] == as_served(tokenizer, layouts.template.source)
        assert not {*target[:-1]} & {*map(encoder.id_of, layouts.template.stops)}
        assert output.count("Lemons sting.") == (reply == THINKING)
        assert layout.reference == reply
        assert exact.judge(output, "sour") == Score(1)
        turn = "".join(layout.pieces).partition("Taste?")[2]
        assert turn.count("<think>") <= turn.count("</think>") <= 1
        if reply == THINKING:
            unfinished = tokenizer.encode(output.partition("sting.")[0] + "sour")
            assert not exact.judge(decode_output(tokenizer, prompt, unfinished), "sour").parsed


@pytest.mark.parametrize(
    ("name", "reply", "cue", "target"),
    [
        ("qwen3", THINKING, "assistant\n", THINKING + "<|im_end|>"),
        ("qwen3", "sour", "assistant\n", "<think>\n\n</think>\n\nsour<|im_end|>"),
        ("qwen2_5", THINKING, "assistant\n", THINKING + "<|im_end|>"),
        ("qwen3_5_nothink", THINKING, "assistant\n<think>\n", "Lemons sting.\n</think>\n\nsour<|im_end|>"),
        ("qwen3_5_nothink", "sour", "<think>\n\n</think>\n\n", "sour<|im_end|>"),
        ("qwen3_8", THINKING, "assistant\n<think>\n", "Lemons sting.\n</think>\n\nsour<|im_end|>"),
        ("deepseek_r1_distill", THINKING, "<think>\n", "Lemons sting.\n</think>\n\nsour<\uff5cend"),
        ("deepseek_r1_distill", "sour", "<think>\n", "\n</think>\n\nsour<\uff5cend"),
        ("olmo3_think", "sour", "<think>", "\n</think>\n\nsour<eos>"),
        ("glm4_7", "sour", "<think>", "</think>sour<|user|>"),
        ("gptoss", THINKING, "assistant", ANALYSIS.format("Lemons sting.") + FINAL + "sour<|return|>"),
        ("gemma4_v7", THINKING, "model\n", "<|channel>thought\nLemons sting.\n<channel|>sour<turn|>"),
        ("mistral_medium_3_5", THINKING, "[/INST]", "[THINK]Lemons sting.[/THINK]sour<eos>"),
    ],
)
def test_reasoning_is_trained_in_the_form_of_the_template(name, reply, cue, target, prepare):
    _, report = prepare([row(reply)], tokenizer_of(name))
    assert report.examples[0].prompt.endswith(cue)
    assert report.examples[0].target.startswith(target)
    assert not [problem for problem in report.problems if "leaves out" in problem.message]


def test_reasoning_beside_the_content_is_trained_and_its_tags_are_tokens(prepare):
    tokenizer = tokenizer_of("qwen3")
    given = row("sour", reasoning_content="Lemons sting.")
    tokenized, _ = prepare([given], tokenizer)
    whole = tokenizer.apply_chat_template(given["messages"])["input_ids"]
    assert tokenized.splits["train"].tokens(0).tolist() == whole[:-1]


def test_a_thought_is_left_out_and_named_where_every_prompt_closes_it(prepare):
    tokenizer = tokenizer_of("qwen3_5_nothink")
    tokenizer.chat_template = "{% set enable_thinking = false %}" + tokenizer.chat_template
    _, report = prepare([row(THINKING)], tokenizer)
    assert report.examples[0].target == "sour<|im_end|>"
    assert [problem for problem in report.problems if "leaves out" in problem.message]


def test_a_call_is_trained_with_the_thought_before_it():
    call = ToolCall("call00001", "lick", "{}")
    turns = (
        Turn("user", "Taste?"),
        Turn("assistant", "<think>Try it.</think>", trained=True, calls=(call,)),
        Turn("tool", "ow", answers=call),
        Turn("assistant", THINKING, trained=True),
    )
    layout = ChatLayouts(Encoder(tokenizer_of("gptoss")), thinking=True).lay_out(Chat("1", turns))
    assert layout.pieces[1::2] == [
        ANALYSIS.format("Try it.") + " to=functions.lick<|channel|>commentary json<|message|>{}<|call|>",
        ANALYSIS.format("Lemons sting.") + FINAL + "sour<|return|>",
    ]


@pytest.mark.parametrize("name", ["exact", "f1", "number", "json"])
@pytest.mark.parametrize(
    "output",
    ["<think>\n4", "[THINK]4", "<|channel>thought\n4", "<|channel|>analysis<|message|>4", ANALYSIS.format(4)],
)
def test_a_thought_with_no_answer_after_it_is_unparsed(name, output):
    assert get_metric(name).judge(output, "4") == Score(0, parsed=False)


def test_only_the_final_channel_is_scored(write):
    output = ANALYSIS.format("Not a fork.") + FINAL + "spoon"
    judge = get_metric("f1").judge
    assert [judge(output, each).score for each in ("spoon", "fork", FINAL + "fork")] == [1, 0, 0]
    own = get_metric(f"{write('own.py', 'same = str.__eq__')}:same").judge
    assert own(FINAL + "spoon", "spoon") == own(output, "<think>\nNot a fork.\n</think>\n\nspoon") == Score(1)


@pytest.mark.parametrize(("answer", "metric"), [("sour", "exact"), ('{"ph": 2}', "json")])
def test_the_default_metric_follows_the_answers_and_not_the_thoughts(answer, metric, write, load_whole):
    rows = [row(f"<think>\nSample {at} makes me wince a little.\n</think>\n\n{answer}") for at in range(9)]
    assert load_whole(write("rows.jsonl", rows)).default_metric == metric
