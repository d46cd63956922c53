import json
import shutil

import pytest

from tuneoff import InputError, check_study, run_study


def messages(audit, level):
    return [problem.message for problem in audit.problems if problem.level == level]


def test_the_audit_shows_splits_and_the_first_rows_with_their_trained_tokens(study, colours, tmp_path):
    held_out = tmp_path / "held-out.csv"
    held_out.write_text("text,label\nsea,blue\ngrass,green\n")
    audit = check_study(study(data={"validation": str(held_out), "test": str(held_out)}))
    document = json.loads(json.dumps(audit.to_dict(), allow_nan=False))
    assert {name: split["rows"] for name, split in document["splits"].items()} == {
        "train": 60,
        "validation": 2,
        "test": 2,
    }
    rows = [line.split(",") for line in colours.read_text().splitlines()[1:6]]
    assert [(example["prompt"], example["target"]) for example in document["examples"]] == [
        (f"Question: {text}\nAnswer:", f" {label}<eos>") for text, label in rows
    ]
    assert (audit.metric, audit.metric_reason) == ("exact", "the targets are labels")


def test_parameters_are_counted_without_reading_weights(study, llama, tmp_path):
    model = shutil.copytree(llama, tmp_path / "model")
    (model / "model.safetensors").write_bytes(b"not weights")
    lora = {"method": "lora", "options": {"r": 2, "target_modules": ["q_proj"]}}
    audit = check_study(study(model={"name": str(model)}, candidates=[lora, "full"]))
    assert audit.problems == ()
    layer = 2 * 64 * 64 + 2 * 64 * 32 + 3 * 64 * 128 + 2 * 64
    assert [row.trainable_parameters for row in audit.candidates] == [
        2 * (2 * 64 + 64 * 2),
        2 * layer + 2 * 320 * 64 + 64,
    ]


def test_a_larger_test_set_could_show_a_smaller_difference(study, colours):
    def smallest(rows, **settings):
        data = {"test": str(colours), "overlap": "keep", "limit": {"test": rows}}
        return check_study(study(data=data, **settings)).smallest_difference

    assert 1 / 60 < smallest(60) < smallest(15)
    assert smallest(60, metric="loss") is None


def test_a_faulty_candidate_is_an_error_that_hides_no_other_and_stops_a_run(study, tmp_path, workers_here):
    settings = study(candidates=[{"method": "lora", "options": {"lora_alpah": 4}}, "ia3"])
    audit = check_study(settings)
    assert [(row.name, row.valid) for row in audit.candidates] == [("lora", False), ("ia3", True)]
    assert audit.has_errors
    assert "lora_alpha" in messages(audit, "error")[0]
    with pytest.raises(InputError, match="lora_alpah"):
        run_study(settings, tmp_path, quiet=True)
    assert workers_here == []


def test_a_broken_row_is_an_error_with_its_file_and_line(study, tmp_path):
    (tmp_path / "rows.csv").write_text("text,label\nsky,blue\nleaf,\nrose,red\n")
    (message,) = messages(check_study(study(data={"train": str(tmp_path / "rows.csv")})), "error")
    assert "rows.csv, line 3" in message


def test_faults_in_the_data_are_warnings_that_a_run_carries_into_its_result(
    study, colours, tmp_path, workers_here
):
    header, *rows = colours.read_text().splitlines()
    (tmp_path / "test.csv").write_text("\n".join([header, *rows[:4], "coal,black"]))
    settings = study(data={"test": str(tmp_path / "test.csv")}, train={"lr": 1e-3, "max_length": 12})
    audit = check_study(settings)
    assert not audit.has_errors
    warnings = messages(audit, "warning")
    for fault in ("Overlap with test: left out", "Unseen labels, which train lacks: 'black'", "Too long"):
        assert any(warning.startswith(fault) for warning in warnings), fault
    assert set(warnings) <= set(run_study(settings, tmp_path / "out", quiet=True).warnings)
