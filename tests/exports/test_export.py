import json
import shutil
from pathlib import Path

import pytest
import torch
import typer
import yaml
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig
from typer.testing import CliRunner

from tuneoff import InputError, TuneoffError, compare_runs
from tuneoff.cli.export import export as export_command
from tuneoff.exports import export
from tuneoff.store import JobFolder


def runs_of(study, name):
    (row,) = (row for row in compare_runs(study).candidates if row.name == name)
    return [JobFolder(Path(path)) for path in row.runs]


def test_the_pick_is_exported_with_its_tokenizer_stop_tokens_and_card(finished, tied, colours, tmp_path):
    exported = export(finished, tmp_path / "out")
    assert exported.candidate == compare_runs(finished).verdict.pick
    assert (exported.check.prompts, exported.check.outputs, exported.check.near_ties) == (6, 6, 0)
    assert AutoTokenizer.from_pretrained(exported.path).eos_token == "<eos>"
    generation = GenerationConfig.from_pretrained(exported.path)
    assert (generation.eos_token_id[0], generation.max_new_tokens) == (0, 4)
    assert (generation.do_sample, generation.temperature) == (False, 0)

    card = (tmp_path / "out/README.md").read_text()
    assert yaml.safe_load(card.split("---\n")[1])["pipeline_tag"] == "text-generation"
    assert "Question: {text}\nAnswer:" in card
    assert "colours.csv" in card
    assert str(tied.parent) not in card
    assert not any(line.partition(",")[0] in card for line in colours.read_text().splitlines()[1:])


def test_the_seed_is_chosen_on_validation_whatever_the_test_says(run, tmp_path):
    study = run(tmp_path / "study", seeds=3, metric="loss", train={"steps": 2, "lr": 1e-2})
    runs = runs_of(study, "lora")
    ranked = sorted(runs, key=lambda run: run.read_result().validation_loss)
    for other in ranked[1:]:
        other.write_predictions([row.model_copy(update={"score": 0.0}) for row in other.read_predictions()])
        other.write_result(other.read_result().model_copy(update={"score": 0.0}))
    exported = export(study, tmp_path / "out")
    assert (exported.run, exported.seed) == (str(ranked[0].path), ranked[0].read_spec().seed)
    assert (exported.check.losses, exported.check.outputs) == (6, None)

    for folder in runs:
        shutil.rmtree(folder.weights)
    with pytest.raises(InputError, match="weights of lora are not on disk"):
        export(study, tmp_path / "other")


def test_qlora_merges_into_plain_weights_and_reports_their_score(finished, tmp_path):
    exported = export(finished, tmp_path / "out", candidate="qlora", merge=True)
    assert "quantization_config" not in json.loads((tmp_path / "out/config.json").read_text())
    assert {weight.dtype for weight in load_file(tmp_path / "out/model.safetensors").values()} == {
        torch.float32
    }
    score = runs_of(finished, "qlora")[0].read_result().score
    assert score > 0
    assert exported.merged_score == exported.unmerged_score == pytest.approx(score)
    assert f"exact is now {score:.3f}" in exported.describe()


def test_a_full_fine_tune_keeps_its_embeddings_tied(finished, tmp_path):
    model = AutoModelForCausalLM.from_pretrained(export(finished, tmp_path / "out", candidate="full").path)
    assert model.lm_head.weight is model.model.embed_tokens.weight


def test_an_adapter_on_a_tied_head_merges_into_the_head_alone(run, tied, tmp_path):
    candidate = {"method": "lora", "options": {"target_modules": ["lm_head"]}}
    exported = export(run(tmp_path / "study", candidates=[candidate]), tmp_path / "out", merge=True)
    merged, base = (AutoModelForCausalLM.from_pretrained(path) for path in (exported.path, tied))
    assert torch.equal(merged.model.embed_tokens.weight, base.model.embed_tokens.weight)
    assert not torch.allclose(merged.lm_head.weight, base.lm_head.weight)


def test_pissa_becomes_ordinary_lora_for_the_unchanged_base(run, tmp_path):
    study = run(tmp_path / "study", candidates=[{"method": "pissa", "options": {"r": 4}}])
    export(study, tmp_path / "out")
    config = json.loads((tmp_path / "out/adapter_config.json").read_text())
    assert (config["init_lora_weights"], config["r"]) == (True, 8)


def test_a_method_that_cannot_merge_says_so_and_writes_nothing(finished, tmp_path):
    with pytest.raises(InputError, match=r"prompt-tuning .* cannot be merged .* without --merge"):
        export(finished, tmp_path / "out", candidate="prompt-tuning", merge=True)
    assert list(tmp_path.iterdir()) == []


def test_weights_that_do_not_repeat_the_run_are_refused(own_copy, tmp_path):
    path = runs_of(own_copy, "lora")[0].weights / "adapter_model.safetensors"
    save_file({name: torch.zeros_like(weight) for name, weight in load_file(path).items()}, path)
    with pytest.raises(TuneoffError, match="does not repeat the run"):
        export(own_copy, tmp_path / "out", candidate="lora")
    path.write_bytes(b"half a file")
    with pytest.raises(InputError, match="do not load"):
        export(own_copy, tmp_path / "out", candidate="lora")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("closeness", "is_near_tie"), [(0.9999, True), (0.9, False)])
def test_an_output_may_differ_only_by_a_near_tie(closeness, is_near_tie, run, llama, tmp_path):
    study = run(tmp_path / "study", model={"name": str(llama)}, candidates=["full"])
    (folder,) = runs_of(study, "full")
    tokenizer, rows = AutoTokenizer.from_pretrained(llama), folder.read_predictions()
    # An unused token is given almost the logit of the one that was chosen, and stored in its place.
    chosen, rival = tokenizer.encode(rows[0].output)[0], tokenizer.encode("~")[0]
    folder.write_predictions([rows[0].model_copy(update={"output": "~"}), *rows[1:]])
    folder.write_result(folder.read_result().model_copy(update={"validation_loss": None}))
    weights = {
        name: weight.clone() for name, weight in load_file(folder.weights / "model.safetensors").items()
    }
    weights["lm_head.weight"][rival] = closeness * weights["lm_head.weight"][chosen]
    save_file(weights, folder.weights / "model.safetensors", metadata={"format": "pt"})
    if is_near_tie:
        assert export(study, tmp_path / "out").check.near_ties == 1
    else:
        with pytest.raises(TuneoffError, match="1 of 6 test outputs differ, and not by near-ties"):
            export(study, tmp_path / "out")


def test_only_an_earlier_export_is_replaced_and_only_by_force(finished, tmp_path):
    out = tmp_path / "out"
    export(finished, out, candidate="lora")
    with pytest.raises(InputError, match="--force"):
        export(finished, out, candidate="full")
    export(finished, out, candidate="full", force=True)
    assert [path.name for path in out.glob("*.safetensors")] == ["model.safetensors"]

    (out / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match=r"notes\.txt"):
        export(finished, out, force=True)
    assert (out / "notes.txt").read_text() == "mine"


def test_a_base_model_may_move_but_not_change(run, tied, llama, tmp_path):
    base = shutil.copytree(tied, tmp_path / "base")
    study = run(tmp_path / "study", model={"name": str(base)}, train={"steps": 1, "lr": 1e-2})
    moved = base.rename(tmp_path / "moved")
    with pytest.raises(InputError, match="Say where it is now with --base"):
        export(study, tmp_path / "out")
    with pytest.raises(InputError, match="not those that this run was trained on"):
        export(study, tmp_path / "out", base=llama)
    export(study, tmp_path / "out", base=moved)
    config = json.loads((tmp_path / "out/adapter_config.json").read_text())
    assert config["base_model_name_or_path"] == "../moved"


def test_a_stored_study_cannot_allow_a_models_own_code(run, tmp_path):
    study = run(tmp_path / "study", model={"trust_remote_code": True}, train={"steps": 1, "lr": 1e-2})
    with pytest.raises(InputError, match="--trust-remote-code"):
        export(study, tmp_path / "out")
    assert export(study, tmp_path / "out", trust_remote_code=True).kind == "adapter"


def test_the_command_prints_one_json_document_or_a_short_error(finished, tmp_path):
    app = typer.Typer()
    app.command()(export_command)
    arguments = [str(finished), "-o", str(tmp_path / "out"), "--candidate"]
    mistyped = CliRunner().invoke(app, [*arguments, "ia4"])
    assert mistyped.exit_code == 2
    assert "Did you mean 'ia3'?" in mistyped.stderr

    done = CliRunner().invoke(app, [*arguments, "ia3", "--merge", "--json"])
    document = json.loads(done.stdout)
    assert (done.exit_code, document["kind"], document["candidate"]) == (0, "merged", "ia3")
    assert len({path.stat().st_mode for path in (tmp_path / "out").iterdir()}) == 1
    assert document["size_bytes"] == sum(path.stat().st_size for path in (tmp_path / "out").iterdir())
