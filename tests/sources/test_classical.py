from statistics import mean

import pytest

from tuneoff.sources import classical
from tuneoff.spec import Classical, DataSettings
from tuneoff.tasks import load_task

TFIDF = Classical(classical="tfidf", data_digest="d")
TOPICS = {
    "latin": ("my card was declined", "the parcel is late", "they declined it", "late parcels"),
    "chinese": ("我的银行卡被拒绝了", "我的包裹还没有送到", "为什么拒绝银行卡", "包裹什么时候送到"),
    "thai": ("บัตรของฉันถูกปฏิเสธ", "พัสดุยังมาไม่ถึง", "ทำไมปฏิเสธบัตร", "พัสดุอยู่ไหน"),
    "hindi": ("मेरा कार्ड अस्वीकार हुआ", "पार्सल नहीं पहुँचा", "कार्ड क्यों", "पार्सल कहाँ"),
    "emoji": ("💳❌", "📦🐌", "💳?", "📦?"),
}


def rows(*pairs):
    return [{"text": text, "label": label} for text, label in pairs]


def topics(script):
    card, parcel, *asked = TOPICS[script]
    train = [
        (f"{text} {n}", label) for n in range(10) for text, label in [(card, "card"), (parcel, "parcel")]
    ]
    return rows(*zip(asked, ["card", "parcel"], strict=True)), rows(*train)


@pytest.fixture
def outputs(predict):
    return lambda task, source=TFIDF: [row.output for row in predict(source, task)[1]]


@pytest.fixture
def task_of(task_of, table):
    """With nothing held out of the training rows."""
    validation = table("validation.jsonl", [{"text": "something else", "title": "Other", "label": "card"}])
    return lambda *splits, **settings: task_of(*splits, validation=validation, **settings)


def test_majority_gives_the_commonest_training_target_and_breaks_ties_by_the_alphabet(task_of, predict):
    train = rows(*((f"row {n}", label) for n, label in enumerate("ccabb")))
    source = Classical(classical="majority", data_digest="d")
    result, predictions = predict(source, task_of(rows(("x", "a"), ("y", "a")), train))
    assert [row.output for row in predictions] == ["b", "b"]
    assert result.train_seconds > 0 < result.test_seconds


def test_the_reasoning_before_an_answer_is_no_part_of_it(task_of, outputs):
    train = rows(*((f"row {n}", f"<think>{n}</think>{label}") for n, label in enumerate("abb")))
    assert outputs(task_of(rows(("x", "a")), train), Classical(classical="majority", data_digest="d")) == [
        "b"
    ]


@pytest.mark.parametrize("bound", [None, "_MOST_CHARACTERS_FOR_SUBWORDS", "_MOST_SVM_WORK", "_MOST_WEIGHTS"])
@pytest.mark.parametrize("script", TOPICS)
def test_tfidf_classifies_any_script_also_beyond_its_bounds(task_of, outputs, monkeypatch, script, bound):
    if bound:
        monkeypatch.setattr(classical, bound, 1)
    task = task_of(*topics(script))
    assert task.labels
    assert outputs(task) == ["card", "parcel"]


def test_other_tasks_get_the_nearest_rows_target_or_else_the_commonest(task_of, outputs):
    train = rows(("red apples", "fruit"), ("blue whales", "a mammal"), ("oak", "a tree"), ("elm", "a tree"))
    task = task_of(rows(("some whale", "?"), ("apples", "?"), ("zzz", "?")), train)
    assert not task.labels
    assert outputs(task) == ["a mammal", "fruit", "a tree"]


@pytest.mark.parametrize("chat", [False, True])
def test_the_words_of_the_template_and_the_system_prompt_are_not_read(task_of, chat):
    test = [{"text": "it is late", "title": "Parcel", "label": "parcel"}]
    task = task_of(test, prompt="Sort this.\n{title}\nBody: {text}\nTopic:", system="Be brief.", chat=chat)
    assert classical._own_text(task.prompt_format, task.splits["test"][0]) == "Parcel\nit is late"


def test_one_class_or_rows_that_differ_in_nothing_give_the_majority(task_of, outputs):
    test = rows(("what", "b"))
    assert outputs(task_of(test, rows(*((f"row {n}", "a") for n in range(6))))) == ["a"]
    assert outputs(task_of(test, rows(*(("...", label) for label in "aabbbb")))) == ["b"]


def test_it_learns_from_a_sample_of_more_text_than_it_reads(task_of, outputs, monkeypatch):
    monkeypatch.setattr(classical, "_MOST_CHARACTERS", 100)
    assert outputs(task_of(*topics("latin"))) == ["card", "parcel"]


def test_it_is_as_good_as_logistic_regression_on_real_messages_and_always_the_same(real_data, predict):
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    files = {split: str(real_data / "clinc-banking" / f"{split}.csv") for split in ("train", "test")}
    task = load_task(DataSettings(**files, prompt="{text}", target="{label}", limit={"train": 150}))
    train, test = task.splits["train"], task.splits["test"]
    usual = make_pipeline(TfidfVectorizer(sublinear_tf=True), LogisticRegression(C=10))
    usual.fit([each.prompt for each in train], [each.reference for each in train])

    _, predictions = predict(TFIDF, task)
    accuracy = mean(row.output == row.reference for row in predictions)
    assert accuracy >= usual.score([each.prompt for each in test], [each.reference for each in test])
    assert predict(TFIDF, task)[1] == predictions
