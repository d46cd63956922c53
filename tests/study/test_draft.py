import csv
import shutil
from pathlib import Path

import pytest
from transformers import AutoTokenizer

from tuneoff import InputError, check_study, run_study
from tuneoff.spec import Race, load_study
from tuneoff.study import draft_study
from tuneoff.tasks import load_task
from tuneoff.tasks.reading import Row
from tuneoff.tasks.source import load_source

import tiny

SHORT = ["train.steps=2", "train.lr=1e-3", "seeds=1", "candidates=[lora]", "generate.max_new_tokens=4"]
TEMPLATE = "{% for turn in messages %}{{ turn.content }}{{ eos_token }}{% endfor %}"
FEW_ROWS = ["data.limit.validation=3", "data.limit.test=3"]


def write_table(path, header, rows=30):
    path.parent.mkdir(exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *([f"{path.stem} row {at}", "ab"[at % 2]] for at in range(rows))])
    return path


def test_a_draft_runs_as_it_stands(llama, colours, tmp_path, workers_here):
    draft_study(colours, str(llama), tmp_path / "study.yaml")
    assert check_study(tmp_path / "study.yaml").problems == ()
    comparison = run_study(tmp_path / "study.yaml", tmp_path / "out", overrides=SHORT, quiet=True)
    assert (comparison.metric, comparison.candidates[0].status) == ("exact", "done")


def test_a_draft_finds_its_other_splits_and_moves_with_its_files(tmp_path):
    train = write_table(tmp_path / "project/train.csv", ["message", "queue"])
    write_table(tmp_path / "project/test.csv", ["message", "queue"], rows=8)
    draft_study(train, "acme/model", tmp_path / "project/study.yaml")
    moved = shutil.move(tmp_path / "project", tmp_path / "moved")
    study = load_study(moved / "study.yaml")
    first, *others = load_task(study.data).splits["test"]
    assert (first.prompt, first.target, len(others)) == ("test row 0\nQueue:", " a", 7)
    assert study.model.name == "acme/model"


@pytest.mark.parametrize("name", ['the "kind": #1', "kind\nseeds: 9", "catégorie\u2028\x85 种类"])
def test_odd_names_stay_text_in_the_study(name, tmp_path):
    data = write_table(tmp_path / "it's: #1.csv", ["message", name])
    draft_study(data, "acme/model", tmp_path / "study.yaml")
    study = load_study(tmp_path / "study.yaml")
    assert study.seeds == Race()
    assert {example.target for example in load_task(study.data).splits["train"]} == {" a", " b"}


def test_a_hub_address_stays_one(tmp_path, monkeypatch):
    rows = [Row(f"row {at}", ("text", "label"), [f"row {at}", "ab"[at % 2]]) for at in range(30)]
    monkeypatch.setattr("tuneoff.tasks.reading.sources.read_hub", lambda _: iter(rows))
    draft_study(Path("hf:acme/tickets:train"), "acme/model", tmp_path / "study.yaml")
    assert load_study(tmp_path / "study.yaml").data.train.path == "hf:acme/tickets:train"


def test_a_file_is_replaced_only_on_request_and_the_data_never(tmp_path):
    data, study = write_table(tmp_path / "rows.csv", ["text", "label"]), tmp_path / "study.yaml"
    study.write_text("mine")
    with pytest.raises(InputError, match="--force"):
        draft_study(data, "acme/model", study)
    assert study.read_text() == "mine"
    draft_study(data, "acme/model", study, overwrite=True)
    assert load_study(study).metric == ("exact",)
    with pytest.raises(InputError, match="is the data itself"):
        draft_study(data, "acme/model", data, overwrite=True)


@pytest.mark.parametrize(
    ("template", "header", "chat"),
    [
        (None, ["text", "label"], False),
        (TEMPLATE, ["text", "label"], True),
        (TEMPLATE, ["text", "id"], False),
    ],
)
def test_prompts_go_through_the_chat_template_of_a_model_that_has_one(template, header, chat, tmp_path):
    tokenizer = tiny.tokenizer()
    tokenizer.chat_template = template
    tokenizer.save_pretrained(tmp_path / "model")
    draft_study(write_table(tmp_path / "rows.csv", header), str(tmp_path / "model"), tmp_path / "study.yaml")
    assert load_study(tmp_path / "study.yaml").data.chat == chat


@pytest.mark.parametrize(
    ("file", "inputs", "target", "prompt_has", "reference_starts"),
    [
        ("alpaca/instruction-data.json", ["instruction", "input"], "output", "freind", "The spelling of"),
        ("banking77/train.csv", ["text"], "category", "still waiting", "card_arrival"),
        ("clinc-banking/train.csv", ["text"], "label", "change the pin", "pin_change"),
        ("general-text/the-verdict.txt", [], "text", "", "I HAD always"),
        ("gsm8k/train.jsonl", ["question"], "answer", "sold clips", "Natalia sold 48/2"),
        ("metamath-format/train.jsonl", ["query"], "response", "sold clips", "Natalia sold 48/2"),
        ("openai-chat/chat_train.jsonl", [], "messages", "sold clips", "Natalia sold 48/2"),
        ("openai-chat/stock_toolcall_training.jsonl", ["tools"], "messages", "highest price", "<tool_call>"),
        ("restaurant8k/train.jsonl", ["userInput", "context"], "slots", "]}\nThere will", '{"people": "5'),
        ("scitldr/train.jsonl", ["title", "source"], "target", "aspect. Particularly", "We provide"),
        ("sharegpt/dummy_conversation.json", [], "conversations", "Who are you?", "You too!"),
    ],
)
def test_real_data_gets_the_task_that_its_owner_meant(
    file, inputs, target, prompt_has, reference_starts, real_data, llama, tmp_path
):
    draft_study(real_data / file, str(llama), tmp_path / "study.yaml")
    data = load_study(tmp_path / "study.yaml").data
    loaded = load_source(data.train, "train", data)
    used = {name: role for name, role in loaded.columns.items() if role != "metadata"}
    assert used == dict.fromkeys(inputs, "input") | {target: "target"}
    assert prompt_has in loaded.examples[0].prompt
    assert loaded.examples[0].reference.startswith(reference_starts)
    assert any(example.alternatives for example in load_task(data).splits["test"]) == ("scitldr" in file)


@pytest.fixture(scope="module")
def smol(tmp_path_factory):
    """A tiny random model with SmolLM2-135M-Instruct's tokenizer and chat template."""
    folder = tmp_path_factory.mktemp("smol")
    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    tokenizer.save_pretrained(folder)
    sizes = {"vocab_size": len(tokenizer), "hidden_size": 16, "max_position_embeddings": 8192}
    tiny.model(**sizes).save_pretrained(folder)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize(
    "file",
    [
        "alpaca/instruction-data.json",
        "banking77/train.csv",
        "clinc-banking/train.csv",
        "general-text/the-verdict.txt",
        "gsm8k/train.jsonl",
        "metamath-format/train.jsonl",
        "openai-chat/chat_train.jsonl",
        "openai-chat/stock_toolcall_training.jsonl",
        "restaurant8k/train.jsonl",
        "scitldr/train.jsonl",
        "sharegpt/dummy_conversation.json",
    ],
)
def test_real_data_goes_from_init_through_check_to_a_run(file, real_data, smol, tmp_path, workers_here):
    study = tmp_path / "study.yaml"
    draft_study(real_data / file, str(smol), study)
    audit = check_study(study)
    assert [problem.message for problem in audit.problems if problem.level == "error"] == []
    assert len(audit.examples) == 5
    assert all(example.target.endswith("<|im_end|>") for example in audit.examples)
    assert not any("<|im_start|>" in example.target for example in audit.examples)

    short = [*SHORT, *FEW_ROWS, "data.limit.train=40", "forgetting=false"]
    comparison = run_study(study, tmp_path / "out", overrides=short, quiet=True)
    assert [(row.status, row.cause) for row in (comparison.baseline, *comparison.candidates)] == [
        ("done", None)
    ] * 2
    assert comparison.verdict.pick == "lora"
