import pytest

from tuneoff.errors import InputError
from tuneoff.spec import DataSettings
from tuneoff.tasks import audit, get_metric, load_task, propose, tokenize

import tiny


def table(header, row):
    return "\n".join([header, *(row.format(at=at, kind="ab"[at % 2]) for at in range(12))])


@pytest.mark.parametrize(
    ("header", "row", "prompt", "target"),
    [
        ("text,label", "row {at},{kind}", None, None),
        ("text,category", "row {at},{kind}", "{text}\nCategory:", " {category}"),
        ("Team,Ticket ID,Complaint", "{kind},{at},it broke {at} times", "{Complaint}\nTeam:", " {Team}"),
        ("english,french", "cat {at},chat {at}", "{english}\nFrench:", " {french}"),
        (
            "context,problem,solution",
            "c,p{at},s{at}",
            "Context: {context}\n{problem}\nSolution:",
            " {solution}",
        ),
        ("id,url,text", "{at},u{at},a story {at}", None, None),
        ("poem", "line {at}", "", "{poem}"),
    ],
)
def test_templates_are_guessed_only_where_they_are_needed(header, row, prompt, target, write):
    proposal = propose(write("a.csv", table(header, row)))
    assert (proposal.prompt, proposal.target, proposal.rows) == (prompt, target, 12)
    assert proposal.columns == tuple(header.split(","))


def test_a_file_without_a_header_is_refused(write):
    with pytest.raises(InputError, match="no header"):
        propose(write("a.csv", table("first row,a", "row {at},{kind}")))


def test_other_splits_are_found_by_name(write):
    content = table("text,label", "row {at},{kind}")
    train, dev, _ = (write(name, content) for name in ("my_Train.csv", "my_dev.csv", "other_test.csv"))
    assert (propose(train).validation, propose(train).test) == (dev, None)


@pytest.mark.parametrize(
    ("file", "rows", "metric", "siblings"),
    [
        ("alpaca/instruction-data.json", 1100, "f1", []),
        ("banking77/train.csv", 10_003, "exact", ["test.csv"]),
        ("clinc-banking/train.csv", 1500, "exact", ["validation.csv", "test.csv"]),
        ("general-text/the-verdict.txt", 83, "loss", []),
        ("gsm8k/train.jsonl", 7473, "number", ["test.jsonl"]),
        ("metamath-format/train.jsonl", 1000, "number", []),
        ("openai-chat/chat_train.jsonl", 449, "number", ["chat_validation.jsonl"]),
        ("openai-chat/stock_toolcall_training.jsonl", 86, "f1", []),
        ("restaurant8k/train.jsonl", 2049, "json-f1", ["test.jsonl"]),
        ("scitldr/train.jsonl", 1992, "rougeL", ["validation.jsonl", "test.jsonl"]),
        ("sharegpt/dummy_conversation.json", 500, "f1", []),
    ],
)
def test_a_proposal_for_real_data_passes_the_audit(file, rows, metric, siblings, real_data, tmp_path):
    proposal = propose(real_data / file)
    assert (proposal.rows, proposal.metric) == (rows, metric)
    assert [path.name for path in (proposal.validation, proposal.test) if path] == siblings
    settings = {
        key: getattr(proposal, key) for key in ("validation", "test", "prompt", "target", "references")
    }
    task = load_task(DataSettings(train=real_data / file, limit={"train": 200, "test": 200}, **settings))
    tokenizer = tiny.tokenizer()
    report = audit(task, tokenize(task, tokenizer, tmp_path / "t"), tokenizer, [get_metric(metric)])
    assert not [each for each in report.problems if each.level == "error" or "rejects" in each.message]
    assert all(example.target.endswith("<eos>") for example in report.examples)
