"""Which columns reach the prompt and the target, with no templates but those that `init` proposes."""

import csv
import io

import pytest

from tuneoff.errors import InputError
from tuneoff.spec import DataSettings
from tuneoff.tasks import load_task, propose
from tuneoff.tasks.source import load_source


def filled(shape, at):
    """A row of this shape: `@` is the row's number, and a tuple gives its values in turn."""
    if isinstance(shape, tuple):
        return filled(shape[at % len(shape)], at)
    if isinstance(shape, dict):
        return {key: filled(value, at) for key, value in shape.items()}
    if isinstance(shape, list):
        return [filled(value, at) for value in shape]
    return shape.replace("@", str(at)) if isinstance(shape, str) else shape


@pytest.fixture
def file_of(write):
    return lambda shape, rows=30, name="a.jsonl": write(name, [filled(shape, at) for at in range(rows)])


@pytest.fixture
def drafted(file_of, load_whole):
    def drafted(shape, **flags):
        proposal = propose(path := file_of(shape), **flags)
        keys = ("prompt", "target", "references", "group")
        return load_whole(path, **{key: getattr(proposal, key) for key in keys})

    return drafted


def user(text):
    return {"role": "user", "content": text}


def reply(text):
    return {"role": "assistant", "content": text}


Q, PASSAGE = "Where is ship @ now?", "Ship @ lies off Oslo since May."
ASKED = "Question: Where is ship 1 now?\nAnswer:"
GIVEN = f"Context: Ship 1 lies off Oslo since May.\n{ASKED}"
PORTS = ["Oslo", "Riga", "Cork"]
LISTED = "Where is ship 1 now?\nA. Oslo\nB. Riga\nC. Cork\nAnswer:"
SHAPES = {
    "context": ({"question": Q, "context": PASSAGE, "answer": "Oslo"}, GIVEN, " Oslo"),
    "a passage by any name": (
        {"log": PASSAGE + " It is safe.", "question": Q, "answer": "Oslo"},
        f"Log: Ship 1 lies off Oslo since May. It is safe.\n{ASKED}",
        " Oslo",
    ),
    "alpaca with context": (
        {"instruction": Q, "context": PASSAGE, "output": "Oslo"},
        "### Context:\nShip 1 lies off Oslo since May.\n\n### Instruction:\nWhere is ship 1 now?\n\n"
        "### Response:\n",
        "Oslo",
    ),
    "metadata": (
        {"id": "@", "question": Q, "original_question": "Ship @?", "source": "log", "answer": "Oslo"}
        | {"category": ("sea", "port"), "created_at": "2020-@", "meta": {"by": "me"}, "note": None},
        ASKED,
        " Oslo",
    ),
    "origins": ({"question": Q, "source": "log-@.txt", "user": "ann_@", "answer": "Oslo"}, ASKED, " Oslo"),
    "speakers": (
        {"system": "Be brief.", "user": Q, "assistant": "Oslo"},
        "System: Be brief.\nWhere is ship 1 now?\nAssistant:",
        " Oslo",
    ),
    "the example written out": (
        {"question": "@+0?", "answer": "@", "text": "Q: @+0? A: @"},
        "Question: 1+0?\nAnswer:",
        " 1",
    ),
    "the parts of a prompt": (
        {
            "prompt": "Ship @? A Oslo, B Riga, C Cork:",
            "question": "Ship @?",
            "choices": PORTS,
            "completion": " A",
        },
        "Ship 1? A Oslo, B Riga, C Cork:",
        " A",
    ),
    "explanation": ({"question": Q, "rationale": "It left Riga on day @.", "answer": "Oslo"}, ASKED, " Oslo"),
    "a setting": (
        {"prompt": Q, "tone": ("dry", "warm"), "completion": " Off Oslo, pier @."},
        "Tone: warm\nWhere is ship 1 now?",
        " Off Oslo, pier 1.",
    ),
    "sentence pair": (
        {"sentence1": Q, "sentence1_parse": "( Where ( is @ ) )", "sentence2": PASSAGE, "label": ("y", "n")},
        "Sentence1: Where is ship 1 now?\nSentence2: Ship 1 lies off Oslo since May.\nLabel:",
        " n",
    ),
    "table of facts": (
        {"row_id": "@", "weight": (30, 40), "job": ("cook", "pilot", "mate"), "label": ("y", "y", "n", "n")},
        "Weight: 40\nJob: pilot\nLabel:",
        " y",
    ),
    "choices": ({"question": Q, "choices": PORTS, "answer": (0, 2, 1)}, f"Question: {LISTED}", " C"),
    "choices from one": ({"problem": Q, "options": PORTS, "label": ("1", "2", "3")}, LISTED, " B"),
    "choices answered by text": ({"problem": Q, "options": PORTS, "answer": tuple(PORTS)}, LISTED, " Riga"),
    "choices in columns": (
        {"goal": Q, "option1": "Oslo", "option2": "Riga", "option3": "Cork", "label": (2, 0, 1)},
        LISTED,
        " A",
    ),
    "choices with labels": (
        {"problem": Q, "choices": {"text": PORTS, "label": list("ABC")}, "answerKey": tuple("CBA")},
        LISTED,
        " B",
    ),
    "choices in the question": (
        {"question": {"stem": Q, "choices": [{"label": "ABC"[at], "text": PORTS[at]} for at in range(3)]}}
        | {"answerKey": tuple("CBA")},
        LISTED,
        " B",
    ),
    "lettered choices and an empty answer": (
        {"question": Q, "options": ["(A) Oslo", "(B) Riga"], "label": tuple("AB"), "answer": None},
        "Where is ship 1 now?\n(A) Oslo\n(B) Riga\nAnswer:",
        " B",
    ),
    "spans": (
        {"context": PASSAGE, "question": Q, "answers": {"text": ["Oslo"], "answer_start": [16]}},
        GIVEN,
        " Oslo",
    ),
    "spans as objects": (
        {"context": PASSAGE, "question": Q, "answers": ([{"text": "Oslo", "answer_start": 16}], [])},
        GIVEN,
        " unanswerable",
    ),
    "sql and its parse": (
        {
            "query": "SELECT port FROM s@",
            "query_toks": ["SELECT", "@"],
            "question": Q,
            "sql": {"from": ["@"]},
        },
        "Where is ship 1 now?\nQuery:",
        " SELECT port FROM s1",
    ),
    "a context named after the target": (
        {"sql_prompt": Q, "sql_context": "CREATE TABLE s@", "sql": "SELECT @", "sql_explanation": PASSAGE},
        "Sql context: CREATE TABLE s1\nWhere is ship 1 now?\nSql:",
        " SELECT 1",
    ),
    "translation": ({"id": "@", "translation": {"en": "ship @", "no": "skip @"}}, "ship 1\nNo:", " skip 1"),
    "nested input": (
        {"userInput": {"text": "at @"}, "context": {"wanted": ["time"]}, "slots": ({}, {"time": "@"})},
        'Context: {"wanted": ["time"]}\nat 1\nSlots:',
        ' {"time": "1"}',
    ),
    "sentences": (
        {"source": [PASSAGE, "It leaks."], "target": ["Ship @ leaks."]},
        "Ship 1 lies off Oslo since May. It leaks.\nTarget:",
        " Ship 1 leaks.",
    ),
    "sets of labels": ({"text": "t@", "labels": (["a"], ["b", "a"])}, "t1\nLabels:", ' ["b", "a"]'),
    "preference": ({"prompt": Q, "chosen": "Oslo", "rejected": "Mars"}, "Where is ship 1 now?\n", "Oslo"),
    "preference in turns": (
        {"prompt": Q, "chosen": [user(Q), reply("Oslo")], "rejected": [user(Q), reply("Mars")]},
        "Where is ship 1 now?",
        "Oslo",
    ),
    "preference after turns": (
        {"input": {"messages": [user(Q)]}, "non_preferred_output": [reply("Mars")]}
        | {"preferred_output": [reply("Oslo")]},
        "Where is ship 1 now?",
        "Oslo",
    ),
    "preference written out": (
        {"chosen": f"\n\nHuman: {Q}\n\nAssistant: Oslo", "rejected": f"\n\nHuman: {Q}\n\nAssistant: Mars"},
        "Where is ship 1 now?",
        "Oslo",
    ),
    "a reply beside its chat": ({"messages": [user(Q)], "response": "Oslo"}, "Where is ship 1 now?", "Oslo"),
    "a passage beside a chat": (
        {"messages": [user(Q), reply("Oslo")], "context": PASSAGE},
        "Context: Ship 1 lies off Oslo since May.\nWhere is ship 1 now?",
        "Oslo",
    ),
    "a corpus": ({"text": PASSAGE, "url": "u@", "title": "t@"}, "", "Ship 1 lies off Oslo since May."),
}


@pytest.mark.parametrize(("shape", "prompt", "target"), SHAPES.values(), ids=SHAPES)
def test_a_common_shape_needs_no_question(shape, prompt, target, drafted):
    task = drafted(shape)
    assert (task.splits["train"][1].prompt, task.splits["train"][1].target) == (prompt, target)
    assert list(task.columns) == list(shape)


def test_a_second_label_is_an_input_only_if_it_tells_equal_texts_apart(write, load_whole):
    rows = [
        {"text": f"Review {at}", "side": side, "label": "+-"[(at + len(side)) % 2]}
        for at in range(15)
        for side in ("cost", "speed")
    ]
    assert load_whole(write("a.jsonl", rows)).splits["train"][0].prompt == "Side: cost\nReview 0\nLabel:"
    task = load_whole(write("a.jsonl", [row | {"text": f"Review {at}"} for at, row in enumerate(rows)]))
    assert task.columns == {"text": "input", "side": "unused", "label": "target"}
    assert task.notes == ("The model is not given 'side'. If it should be, set data.prompt.",)


@pytest.mark.parametrize(
    ("shape", "doubt"),
    [
        ({"text": Q, "late": (0, 1), "lost": (0, 0, 1)}, "'late' and 'lost' could each be the target"),
        ({"en": "ship @", "no": "skip @", "de": "Schiff @"}, "'no' and 'de' could each"),
        ({"question": Q, "answer": PASSAGE, "label": (0, 1)}, "'answer' and 'label' could each"),
        ({"prompt": Q, "response_a": "a@", "response_b": "b@"}, "'response_a' and 'response_b' could each"),
        ({"question": Q, "working": "Add them to get @.", "answer": "@"}, "'working' holds the text of"),
        ({"messages": [user(Q), reply("Oslo")], "label": (0, 1)}, "the replies and 'label' could each"),
        ({"context": PASSAGE, "question": Q}, "no column looks like a target"),
        ({"text": Q, "category": None}, "'category' is empty"),
        ({"image": "@.png", "question": Q, "answer": "Oslo"}, "only text can be used"),
    ],
)
def test_a_doubtful_target_is_asked_for_with_a_value_of_each_column(shape, doubt, file_of):
    with pytest.raises(InputError, match=doubt) as raised:
        propose(file_of(shape))
    assert "--prompt and --target" in str(raised.value)
    assert all(f"\n  {name}: " in str(raised.value) for name in shape)


@pytest.mark.parametrize(
    ("shape", "flags", "prompt", "target"),
    [
        ({"text": Q, "a": (0, 1), "b": (0, 0, 1)}, {"target": " {b}"}, "Where is ship 1 now?\nB:", " 0"),
        ({"t": {"en": "ship @", "no": "skip @"}}, {"target": " {t.en}"}, "skip 1\nEn:", " ship 1"),
        ({"text": Q, "kind": ("a", "b")}, {"prompt": "Sort: {text}"}, "Sort: Where is ship 1 now?", " b"),
        (
            {"a": PASSAGE + " Ask there.", "b": "Oslo"},
            {"target": " {b}"},
            "Ship 1 lies off Oslo since May. Ask there.\nB:",
            " Oslo",
        ),
        ({"a": "a@", "b": "b@", "c": "c@"}, {"prompt": "{c} {b}", "target": "{a}"}, "c1 b1", "a1"),
    ],
)
def test_flags_settle_their_half(shape, flags, prompt, target, drafted):
    example = drafted(shape, **flags).splits["train"][1]
    assert (example.prompt, example.target) == (prompt, target)


def test_a_studys_own_target_is_kept_out_of_a_recognised_prompt(file_of, load_whole):
    task = load_whole(file_of({"question": Q, "log": PASSAGE, "answer": "x"}), target=" {log} {answer}")
    assert task.splits["train"][1].prompt == ASKED


def test_a_passage_that_a_prompt_leaves_out_is_reported(file_of, load_whole):
    shape = {"id": "@", "question": Q, "context": PASSAGE, "answer": "Oslo"}
    task = load_whole(file_of(shape), prompt="{question}", target=" {answer}")
    assert task.columns == {"id": "metadata", "question": "input", "context": "unused", "answer": "target"}
    assert "not given 'context'" in task.notes[0]


def test_a_column_that_begins_late_in_a_file_is_not_missed(write, load_whole):
    rows = [{"question": f"q{at}", "answer": "a"} for at in range(2500)]
    rows += [{"question": "q", "context": f"c{at}", "answer": "a"} for at in range(3)]
    assert (
        load_whole(write("a.jsonl", rows)).splits["train"][-1].prompt == "Context: c2\nQuestion: q\nAnswer:"
    )


def test_the_rejected_reply_is_reported(drafted):
    task = drafted(SHAPES["preference in turns"][0])
    assert task.notes == ("The chosen replies are trained, and 'rejected' is not used.",)


@pytest.mark.parametrize(
    "shape",
    [
        {"prompt": Q, "completion": (" Go away.", " Oslo"), "label": (False, True)},
        {"prompt": Q, "completion": (" Go away.", " Oslo"), "label": (0, 1)},
        {"prompt": [user(Q)], "completion": [reply(("Go away.", "Oslo"))], "label": (False, True)},
        {"messages": [user(Q), reply(("Go away.", "Oslo"))], "kto_tag": (False, True)},
    ],
)
def test_replies_marked_as_bad_are_left_out_and_counted(shape, drafted):
    task = drafted(shape)
    assert {example.reference for example in task.splits["train"]} == {"Oslo"}
    assert task.sources["train"]["rows_left_out"] == 15
    assert "left out 15 rows whose reply is marked as bad" in task.notes[0]


def test_a_verdict_can_be_the_target(drafted):
    shape = {"prompt": Q, "completion": "Oslo", "label": (False, True)}
    task = drafted(shape, prompt="{prompt} {completion}", target=" {label}")
    assert [example.target for example in task.splits["train"][:2]] == [" false", " true"]


@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        ({"question": Q, "answers": {"text": ["Oslo", "off Oslo", "Oslo"], "answer_start": [1, 2, 1]}}, {}),
        ({"question": Q, "answer": {"value": "Oslo", "aliases": ["off Oslo", "Oslo"]}}, {}),
        ({"input": [user(Q)], "ideal": ["Oslo", "off Oslo"]}, {}),
        ({"q": Q, "ok": ["Oslo", "off Oslo"]}, {"prompt": "{q}", "references": "ok"}),
        ({"q": Q, "ok": ["Oslo", "off Oslo"]}, {"prompt": "{q}", "target": " {ok}", "references": "ok"}),
        (
            {"question": Q, "answer": "Oslo", "ok": [{"t": "off Oslo"}]},
            {"target": "{answer}", "references": "ok.t", "chat": True},
        ),
        ({"messages": [user(Q), reply("Oslo")], "ok": "off Oslo"}, {"references": "ok"}),
    ],
)
def test_the_first_reference_is_trained_and_the_others_count(shape, settings, file_of, load_whole):
    example = load_whole(file_of(shape), **settings).splits["train"][0]
    assert (example.reference, example.alternatives) == ("Oslo", ("off Oslo",))


def test_groups_come_from_any_field(file_of, load_whole):
    path = file_of({"text": Q, "label": "a", "doc": {"id": (7, None)}})
    task = load_whole(path, prompt="{text}", target=" {label}", group="doc.id")
    assert [example.group for example in task.splits["train"][:2]] == ["7", None]
    assert task.columns["doc"] == "group"
    with pytest.raises(InputError, match=r"data\.group is 'dok'.*Did you mean 'doc'"):
        load_whole(path, group="dok")


def test_rows_that_share_a_documents_id_are_proposed_as_a_group(write):
    rows = [{"doc_id": at // 2, "text": f"t{at}", "label": at % 2} for at in range(60)]
    assert propose(write("a.jsonl", rows)).group == "doc_id"


def test_lists_in_a_table_are_read_as_pandas_writes_them(write, load_whole):
    out = io.StringIO()
    csv.writer(out).writerows([("question", "choices", "answer"), (filled(Q, 1), repr(PORTS), "0")])
    example = load_whole(write("a.csv", out.getvalue())).splits["train"][0]
    assert (example.prompt, example.target) == (f"Question: {LISTED}", " A")


def test_a_small_split_is_read_as_the_training_rows_were(file_of):
    train = file_of({"question": Q, "choices": PORTS, "answer": (1, 2, 3)})
    data = DataSettings(
        train=train, test=file_of({"question": Q, "choices": PORTS, "answer": 1}, 2, "t.jsonl")
    )
    like = load_source(data.train, "train", data)
    assert load_source(data.test, "test", data, like).examples[0].target == " A"
    unlabelled = DataSettings(train=train, test=file_of({"text": Q}, 2, "t.jsonl"))
    with pytest.raises(InputError, match="test rows have no targets"):
        load_source(unlabelled.test, "test", unlabelled, like)


def test_references_may_be_in_the_test_file_alone_and_groups_in_the_training_file(file_of):
    train = file_of({"q": Q, "a": "Oslo", "doc": "d@"})
    test = file_of({"q": "And boat @?", "a": "Oslo", "ok": ["Oslo", "off Oslo"]}, 3, "t.jsonl")
    data = DataSettings(train=train, test=test, prompt="{q}", target=" {a}", references="ok", group="doc")
    assert load_task(data).splits["test"][0].alternatives == ("off Oslo",)
