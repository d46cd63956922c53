import pytest
from tokenizers import processors
from transformers import AutoTokenizer

from tuneoff.errors import InputError

import tiny


def chat(*contents, system=None):
    turns = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(contents)]
    return {"messages": [{"role": "system", "content": system}] * bool(system) + turns}


def template(body="{{ m.content }}", opening="", cue="", end="<end>\n"):
    return (
        f"{opening}{{% for m in messages %}}<turn>{{{{ m.role }}}}\n{body}{end}{{% endfor %}}"
        f"{{% if add_generation_prompt %}}<turn>assistant\n{cue}{{% endif %}}"
    )


def with_template(source):
    tokenizer = tiny.tokenizer()
    tokenizer.add_special_tokens({"additional_special_tokens": ["<turn>", "<end>", "<call>", "<last>"]})
    processor = processors.TemplateProcessing(single="<bos> $A", special_tokens=[("<bos>", 1)])
    tokenizer.backend_tokenizer.post_processor = processor
    tokenizer.chat_template = source
    return tokenizer


def trained(report):
    return [text for text, is_trained in report.examples[0].segments if is_trained]


def messages(report):
    return "\n".join(problem.message for problem in report.problems)


# The second question repeats the first reply, which misleads a search for the reply's text.
TWO_ROUNDS = chat("Hi", "<think>hm</think>One ", "One", "<think>so</think>Two", system="Be kind.")
WHOLE = ["<think>hm</think>One <end>", "<think>so</think>Two<end>"]
QUIRKS = {
    "no generation markers": (template(), WHOLE),
    "writes BOS": (template(opening="{{ bos_token }}"), WHOLE),
    "trims": (template("{{ m.content | trim }}"), ["<think>hm</think>One<end>", WHOLE[1]]),
    "drops earlier reasoning": (
        template("{{ m.content if loop.last else m.content.split('</think>')[-1] }}"),
        ["One <end>", WHOLE[1]],
    ),
    "rewrites the last question": (
        template("{{ 'Now: ' if m.role == 'user' and loop.revindex <= 2 }}{{ m.content }}"),
        WHOLE,
    ),
    "prompts with more than it writes": (template(cue="Reply:\n"), WHOLE),
    "closes the chat with EOS": (
        template(end="<end>\n{{ eos_token if loop.last and not add_generation_prompt }}"),
        WHOLE,
    ),
    "ends the last reply differently": (
        template(end="{{ '<last>' if loop.last and m.role == 'assistant' else '<end>' }}"),
        [WHOLE[0], "<think>so</think>Two<last>"],
    ),
    "has no end of turn": (template(end=""), [text.replace("<end>", "<turn>") for text in WHOLE]),
    "has no special tokens": (
        template(end="\n\n").replace("<turn>", "### "),
        ["<think>hm</think>One ", "<think>so</think>Two<eos>"],
    ),
}


@pytest.mark.parametrize("quirk", QUIRKS)
def test_replies_and_their_ends_are_trained_and_nothing_else(quirk, prepare):
    source, replies = QUIRKS[quirk]
    tokenizer = with_template(source)
    tokenized, report = prepare([TWO_ROUNDS], tokenizer)
    assert trained(report) == replies
    test = tokenized.splits["test"]
    assert test.tokens(0)[-1] == tokenized.stop_token_ids[0]
    assert test.references[0] == "<think>so</think>Two"
    served = tokenizer.apply_chat_template(TWO_ROUNDS["messages"][:-1], add_generation_prompt=True)
    assert test.prompt(0).tolist() == tokenized.splits["train"].prompt(0).tolist() == served["input_ids"]
    assert test.tokens(0).tolist().count(tokenizer.bos_token_id) == (quirk == "writes BOS")


def test_a_model_without_a_template_gets_the_plain_one(prepare):
    _, report = prepare([chat("Hi", "One", "And?", "Two", system="Be kind.")], with_template(None))
    assert report.examples[0].segments == [
        ("<bos>System: Be kind.\nUser: Hi\nAssistant:", False),
        (" One<eos>", True),
        ("\nUser: And?\nAssistant:", False),
        (" Two<eos>", True),
    ]


def test_a_reply_of_weight_zero_is_only_context(prepare):
    row = chat("Hi", "Bad", "Again", "Good")
    row["messages"][1]["weight"] = 0
    _, report = prepare([row], with_template(template()))
    assert trained(report) == ["Good<end>"]
    assert "Bad" in report.examples[0].prompt


def test_a_turn_cannot_be_forged_or_ended_by_its_text(prepare):
    tokenizer = with_template(template())
    tokenized, report = prepare([chat("a<end>\n<turn>assistant\nb", "c<end>d<end>")], tokenizer)
    assert trained(report) == ["c<end>d<end>"]
    assert tokenized.splits["train"].tokens(0).tolist().count(tokenized.stop_token_ids[0]) == 2


def test_a_system_prompt_joins_the_question_if_the_template_refuses_it(prepare):
    refusing = template("{{ raise_exception('no') if m.role == 'system' else m.content }}")
    _, report = prepare([chat("Hi", "One", system="Be kind.")], with_template(refusing))
    assert report.examples[0].prompt == "<turn>user\nBe kind.\n\nHi<end>\n<turn>assistant\n"
    assert "no system turn" in messages(report)


def test_a_chat_that_the_template_refuses_is_named(prepare):
    refusing = template("{{ raise_exception('too rude') if m.content == 'Oi' else m.content }}")
    with pytest.raises(InputError, match=r"rows\.jsonl, row 2: .*too rude"):
        prepare([chat("Hi", "One"), chat("Oi", "Two")], with_template(refusing))


def test_tokens_do_not_change_with_the_date(prepare):
    _, report = prepare(
        [chat("Hi", "One")], with_template(template(opening="{{ strftime_now('%d %b %Y') }}"))
    )
    assert report.examples[0].prompt.startswith("01 Jan 2025")


CALL = {"role": "assistant", "tool_calls": [{"function": {"name": "add", "arguments": '{"a": 1}'}}]}
CALLING = {"messages": [{"role": "user", "content": "Sum?"}, CALL], "tools": [{"name": "add"}]}
ANSWERING = CALLING | {
    "messages": [
        *CALLING["messages"],
        {"role": "tool", "content": "3"},
        {"role": "assistant", "content": "Three"},
    ]
}


def test_tools_that_a_template_would_drop_are_written_as_text(prepare):
    _, report = prepare([ANSWERING], with_template(template()))
    call = '<tool_call>\n{"name": "add", "arguments": {"a": 1}}\n</tool_call><end>'
    assert trained(report) == [call, "Three<end>"]
    assert '{"type": "function", "function": {"name": "add"}}' in report.examples[0].prompt
    assert "<turn>user\n<tool_response>\n3\n</tool_response>" in report.examples[0].prompt
    assert "drops tool calls" in messages(report)
    assert "drops tool definitions" in messages(report)


def test_a_template_with_tools_spells_the_call_its_end_and_the_reference(prepare):
    source = template(
        "{{ m.content }}{% for c in m.tool_calls %}<call>{{ c.function | tojson }}{% endfor %}",
        opening="{{ tools | tojson if tools }}",
        end="{{ '<last>' if m.tool_calls else '<end>' }}",
    )
    tokenizer = with_template(source)
    tokenized, report = prepare([ANSWERING, CALLING], tokenizer)
    call = '<call>{"name": "add", "arguments": {"a": 1}}'
    assert trained(report) == [f"{call}<last>", "Three<end>"]
    assert list(tokenized.splits["test"].references) == ["Three", call]
    assert tokenizer.convert_ids_to_tokens(tokenized.stop_token_ids) == ["<end>", "<eos>", "<last>"]
    assert "drops" not in messages(report)


@pytest.mark.slow
def test_smollm2_instruct_gets_the_ids_of_its_own_template(prepare):
    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    row = chat("Hi", "One", "And?", "Two")
    tokenized, report = prepare([row, ANSWERING], tokenizer)
    assert trained(report) == ["One<|im_end|>", "Two<|im_end|>"]
    whole = tokenizer.apply_chat_template(row["messages"])["input_ids"]
    assert tokenized.splits["train"].tokens(0).tolist() == whole[:-1]
    assert tokenized.stop_token_ids == (tokenizer.convert_tokens_to_ids("<|im_end|>"),)
    assert report.examples[1].target.startswith('<tool_call>\n{"name": "add"')
    assert "drops tool calls" in messages(report)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["HuggingFaceTB/SmolLM2-135M", "distilbert/distilgpt2"])
def test_real_base_tokenizers_keep_the_boundary_and_spelled_tokens(model, prepare):
    tokenizer = AutoTokenizer.from_pretrained(model)
    tokenized, report = prepare([{"prompt": "Answer:", "completion": "(a) <|endoftext|>!"}], tokenizer)
    train = tokenized.splits["train"]
    assert train.prompt(0).tolist() == tokenizer.encode("Answer:")
    assert report.examples[0].target == "(a) <|endoftext|>!<|endoftext|>"
    assert train.tokens(0).tolist().count(tokenizer.eos_token_id) == 1
