"""Baselines, and candidates that get the rows in their own way or train nothing."""

import csv
import json

import pytest

from tuneoff import check_study, run_study
from tuneoff.store import StudyFolder

import tiny
from studies import final_runs, plan, refusal


@pytest.fixture
def planned(study, tmp_path):
    return lambda **overrides: plan(study(**{"baselines": "auto"} | overrides), tmp_path / "out")


@pytest.fixture
def sentences(tmp_path):
    """Data whose targets are free text, over two lines."""
    path = tmp_path / "sentences.jsonl"
    rows = ({"text": f"count from {n}", "label": f"it is {n} and then\n{n + 1} is next"} for n in range(40))
    path.write_text("\n".join(map(json.dumps, rows)))
    return {"train": str(path)}


def names(plans):
    return [each.name for each in plans]


def test_each_baseline_runs_where_it_makes_sense(planned, sentences):
    assert names(planned().baselines) == ["untrained", "few-shot", "majority", "tfidf"]
    assert names(planned(data=sentences).baselines) == ["untrained", "few-shot", "tfidf"]
    assert names(planned(metric="loss").baselines) == ["untrained"]
    assert not planned(baselines=False).baselines
    asked_in_vain = planned(data=sentences, baselines=["majority"])
    assert "The baseline majority needs targets that are labels." in [
        p.message for p in asked_in_vain.problems
    ]


def test_each_base_model_has_an_untrained_baseline_that_is_asked_as_its_candidate_is(planned, tmp_path):
    other = str(tiny.save(tmp_path / "other", "gpt2"))
    candidates = [
        "lora",
        {
            "name": "b",
            "method": "lora",
            "model": other,
            "data": {"prompt": "{text} is", "limit": {"train": 9}},
        },
        {"name": "c", "method": "ia3", "model": other},
    ]
    own, another = planned(candidates=candidates, baselines=["untrained"]).baselines
    assert (own.name, another.name) == ("untrained", "untrained (other)")
    assert another.run.source.model.name == other
    assert another.task.splits["test"][0].prompt.endswith(" is")


def test_a_study_whose_candidates_name_the_models_still_has_a_few_shot_baseline(study, llama, tmp_path):
    settings = study(baselines=["untrained", "few-shot"], grid={"model": [str(llama)]}) | {"model": None}
    baselines = plan(settings, tmp_path).baselines
    assert names(baselines) == [f"untrained ({llama.name})", f"few-shot ({llama.name})"]
    assert baselines[1].run.seen.examples == 16


def test_a_baseline_that_is_a_candidate_is_not_its_own_rival(planned):
    assert "few-shot" not in " ".join(names(planned(candidates=["few-shot"]).baselines))
    other_shots = planned(candidates=[{"method": "few-shot", "options": {"shots": 2}}])
    assert "few-shot (baseline)" in names(other_shots.baselines)


@pytest.mark.parametrize(
    ("generate", "one_line"), [({}, True), ({"stop": "."}, False), ({"stop": []}, False)]
)
def test_everyones_output_ends_with_its_line_unless_the_study_says_where(planned, generate, one_line):
    whole = planned(generate=generate)
    assert {each.run.predict.generate.one_line for each in (*whole.baselines, *whole.candidates)} == {
        one_line
    }


def test_targets_of_several_lines_are_not_cut_but_a_few_shot_answer_still_ends(planned, sentences):
    untrained, few_shot, _ = (each.run.predict.generate for each in planned(data=sentences).baselines)
    assert (untrained.one_line, untrained.stop) == (False, ())
    assert (few_shot.one_line, few_shot.stop, few_shot.labels) == (False, ("\n\n",), ())


@pytest.mark.parametrize("data", [{}, {"chat": True, "system": "Name the colour."}])
def test_shots_fill_the_context_and_leave_room_for_every_answer(planned, data):
    whole = planned(data=data, candidates=[{"method": "few-shot", "options": {"shots": 500}}])
    run = whole.candidates[0].run
    longest = whole.tokens[run.tokens.folder].splits["test"].prompt_lengths.max()
    assert 1024 / 2 < longest <= 1024 - run.predict.generate.max_new_tokens
    assert f"has {run.seen.examples} of its 500 shots" in " ".join(each.message for each in whole.problems)


def test_a_baseline_without_room_for_a_shot_is_left_out_and_the_study_goes_on(planned):
    whole = planned(generate={"max_length": 12})
    assert names(whole.baselines) == ["untrained", "majority", "tfidf"]
    assert [each.level for each in whole.problems if "few-shot is left out" in each.message] == ["warning"]


def test_a_candidates_own_prompt_and_size_leave_the_splits_alone(planned):
    own = {"prompt": "Tell me, {text}:", "system": "Be brief."}
    candidates = [{"method": "tfidf", "data": own, "grid": {"data.limit.train": [6, 12]}}]
    whole = planned(candidates=candidates, baselines=False)
    small, large = (each.task for each in whole.candidates)

    def ids(task, split):
        return [example.id for example in task.splits[split]]

    assert ids(small, "test") == ids(large, "test") == ids(whole.task, "test")
    assert set(ids(small, "train")) < set(ids(large, "train")) < set(ids(whole.task, "train"))
    assert [each.run.seen.rows for each in whole.candidates] == [6, 12]
    assert small.splits["test"][0].prompt.startswith("Be brief.\n\nTell me, ")


@pytest.mark.parametrize(
    ("candidate", "overrides", "message"),
    [
        ({"method": "lora", "data": {"target": " {text}"}}, {}, "changes the answer of"),
        ({"method": "few-shot", "options": {"shots": 0}}, {}, "It should be from 1 to 1,000"),
        ({"method": "few-shot", "options": {"r": 4}}, {}, "takes only `shots`"),
        ("tfidf", {"metric": "loss"}, "gives outputs and no loss"),
    ],
)
def test_a_candidate_that_could_not_be_compared_is_refused(study, tmp_path, candidate, overrides, message):
    assert message in refusal(study(candidates=[candidate], **overrides), tmp_path)


def test_only_labels_can_be_constrained(study, sentences):
    (problem,) = check_study(study(data=sentences, generate={"constrain": "labels"})).problems
    assert "the targets are not labels" in problem.message


@pytest.mark.parametrize("metric", ["exact", "loss"])
def test_candidates_with_other_prompts_pair_by_their_rows(study, tmp_path, workers_here, metric):
    candidates = ["ia3", {"name": "terse", "method": "ia3", "data": {"prompt": "{text}:"}}]
    comparison = run_study(study(candidates=candidates, metric=metric, baselines=False), tmp_path)
    assert not any("different test data" in warning for warning in comparison.warnings)
    one, other = (run.read_spec() for run in final_runs(comparison))
    assert one.predict.data_digest != other.predict.data_digest


def test_a_study_with_every_baseline_needs_a_worker_only_for_the_models(study, tmp_path, workers_here):
    comparison = run_study(study(baselines="auto"), tmp_path)
    assert workers_here == ["untrained", "few-shot", "lora seed 0"]
    scores = {each.name: each.score.mean for each in comparison.baselines}
    assert (scores["majority"], scores["tfidf"]) == (pytest.approx(1 / 3), 1)
    assert "tfidf" in comparison.verdict.unbeaten_baselines
    (few_shot,) = (run for run in StudyFolder(tmp_path).jobs() if run.read_spec().name == "few-shot")
    assert {row.output.strip() for row in few_shot.read_predictions()} <= {"blue", "green", "red"}
    assert run_study(study(baselines="auto"), tmp_path) == comparison
    assert len(workers_here) == 3


def test_a_runs_weights_score_the_same_as_someones_adapter_on_test_rows_alone(study, tmp_path, workers_here):
    test = tmp_path / "test.csv"
    with test.open("w", newline="") as file:
        csv.writer(file).writerows([["text", "label"], *([f"one {n} rose", "red"] for n in range(70, 76))])
    trained = study(data={"test": str(test)}, train={"steps": 12, "lr": 0.02}, baselines=False)
    (run,) = final_runs(run_study(trained, tmp_path / "trained"))

    data = {key: trained["data"][key] for key in ("test", "prompt", "target")}
    given = {"data": data, "generate": trained["generate"], "forgetting": False, "metric": "exact"}
    comparison = run_study(given | {"candidates": [{"adapter": str(run.weights)}]}, tmp_path / "given")
    (again,) = final_runs(comparison)
    assert [row.output for row in again.read_predictions()] == [row.output for row in run.read_predictions()]
    assert [each.name.partition(" ")[0] for each in comparison.baselines] == ["untrained"]
