import pytest
from compare.stored import LOSS, right, store_study
from report.showcase import raced

from tuneoff import compare_runs
from tuneoff.report import write_report
from tuneoff.report.document import Document
from tuneoff.spec import Outputs


def first_screen(path, **options):
    document = Document(compare_runs(path, **options))
    return document.headline, [finding.answer for finding in document.findings], document.findings


def test_a_pick_that_beats_every_baseline_is_worth_exporting(tmp_path):
    headline, answers, _ = first_screen(raced(tmp_path))
    assert headline == "Take lora-train3200. Its gain over the best baseline, tfidf, is +0.254."
    assert answers == ["Yes", "lora-train3200", "A tie: good enough", "Export it"]


@pytest.mark.parametrize(
    ("tfidf", "gain", "worth", "step"),
    [(0.8, "+0.004", "Not shown", "Keep tfidf for now"), (0.95, "-0.146", "No", "Use tfidf")],
)
def test_the_headline_names_an_unbeaten_baseline_in_every_format(tmp_path, tfidf, gain, worth, step):
    headline, answers, _ = first_screen(raced(tmp_path, tfidf))
    assert headline.endswith(f"is not shown to beat tfidf. Its gain over the best baseline is {gain}.")
    assert (answers[0], answers[3]) == (worth, step)
    assert headline in write_report(tmp_path, out=tmp_path / "r.html").read_text()
    markdown = write_report(tmp_path, out=tmp_path / "r.md").read_text()
    assert markdown.split("\n\n")[1] == headline
    assert "| tfidf (baseline, unbeaten) |" in markdown


def test_under_the_loss_a_lower_score_is_a_gain(tmp_path):
    study = store_study(tmp_path, {"a": [[1.0, 1.1] * 20] * 3}, baseline=[3.0, 3.2] * 20, metric=LOSS)
    headline, answers, _ = first_screen(study)
    assert (headline, answers[0]) == ("Take a. Its gain over the best baseline, untrained, is +2.050.", "Yes")


def test_an_undecided_study_gets_its_command_without_this_machines_paths(tmp_path):
    command = ("run", str(tmp_path / "study.yaml"), "--out", str(tmp_path))
    store_study(tmp_path, {"a": [right(300)], "b": [right(298)]}, baseline=right(9), command=command)
    assert first_screen(tmp_path)[1] == ["Yes, on one seed", "a", "Undecided", "Add seeds"]
    text = write_report(tmp_path, out=tmp_path / "r.md").read_text()
    assert "Run `tuneoff run ... --set seeds=3`." in text
    assert str(tmp_path) not in text + write_report(tmp_path, out=tmp_path / "r.html").read_text()


@pytest.mark.parametrize(("theirs", "worth"), [(300, "No"), (100, "Yes")])
def test_fine_tuning_is_not_worth_it_where_outputs_from_elsewhere_are_as_good(tmp_path, theirs, worth):
    vendor = {"spec": {"source": Outputs(file="a.csv", outputs_digest="a")}}
    candidates = {"lora": [right(300)] * 3, "vendor": [right(theirs)]}
    store_study(tmp_path, candidates, baseline=right(9), results={"vendor": vendor})
    first, *_ = first_screen(tmp_path)[2]
    assert (first.question, first.answer) == ("Is fine-tuning worth it?", worth)


def test_runs_that_have_yet_to_end_come_before_any_other_advice(tmp_path):
    _, answers, _ = first_screen(store_study(tmp_path, {"a": [right(300)] * 3, "b": ["pending"]}))
    assert answers == ["Unknown", "a", "Undecided", "Finish the study"]


def test_without_a_pick_the_verdict_is_the_headline(tmp_path):
    headline, answers, _ = first_screen(store_study(tmp_path, {"a": ["failed"]}))
    assert (headline, answers) == (compare_runs(tmp_path).verdict.text, [])
