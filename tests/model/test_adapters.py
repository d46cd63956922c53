"""Someone's adapter as a source: it answers as it did in training, or is refused."""

import json
import shutil
from pathlib import Path

import huggingface_hub
import pytest
import torch
from safetensors.torch import load_file, save_file

import tuneoff
from tuneoff.errors import InputError
from tuneoff.jobs.execute import execute
from tuneoff.model import PRESETS, load_skeleton, locate_adapter, validate_adapter
from tuneoff.spec import ModelSettings
from tuneoff.spec.sources import Adapter
from tuneoff.store import JobFolder, Store, StudyFolder

import studies
import tiny

WEIGHTS = "adapter_model.safetensors"


def train(llama, colours, out, candidate="lora", **overrides):
    overrides = {"train": {"lr": 0.02}, "forgetting": {"passages": 2, "max_length": 32}} | overrides
    folder, result = studies.run_here(
        studies.study(llama, colours, candidates=[candidate], **overrides), out, 7
    )
    assert result.status == "done", result.cause
    return folder


@pytest.fixture(scope="module")
def trained(llama, colours, tmp_path_factory):
    return train(llama, colours, tmp_path_factory.mktemp("trained"))


@pytest.fixture
def adapter(trained, tmp_path):
    return shutil.copytree(trained.weights, tmp_path / "adapter")


def source_of(adapter, run):
    origin, training = locate_adapter(str(adapter)), run.read_spec().source
    # An adapter alone does not record its base's dtype, and `auto` is bfloat16 on some processors.
    model = training.model if origin.base.dtype == "auto" else origin.base
    base = {"model": model, "model_digest": training.model_digest, "backend": training.backend}
    return Adapter(**base, adapter=origin.name, adapter_digest=origin.digest)


def prepared(adapter, run):
    """A run that asks the adapter what `run` was asked."""
    spec = run.read_spec().model_copy(update={"name": "theirs", "source": source_of(adapter, run)})
    return Store(StudyFolder.around(run)).prepare(spec)


def assert_repeats(adapter, run):
    folder = prepared(adapter, run)
    source = folder.read_spec().source
    validate_adapter(source, load_skeleton(source.model))
    result = execute(folder)
    assert result.status == "done", result.cause
    assert list(folder.read_predictions()) == list(run.read_predictions())
    assert result.forgetting == pytest.approx(run.read_result().forgetting, abs=1e-5)
    return result


def edit_config(adapter, **changes):
    path = adapter / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_a_runs_weights_repeat_the_run_and_report_their_size(trained):
    result = assert_repeats(trained.weights, trained)
    assert abs(result.forgetting) > 1e-3
    assert result.trainable_parameters == sum(
        each.numel() for each in studies.saved_weights(trained).values()
    )
    assert result.total_parameters == trained.read_result().total_parameters
    assert result.checkpoint_bytes == pytest.approx((trained.weights / WEIGHTS).stat().st_size, rel=0.05)
    assert (result.train_seconds, result.peak_memory_bytes) == (None, None)


@pytest.mark.full
@pytest.mark.parametrize("method", sorted(set(PRESETS) - {"full"}))
def test_every_presets_weights_repeat_their_run(llama, colours, tmp_path, method):
    run = train(llama, colours, tmp_path, method)
    assert_repeats(run.weights, run)


def test_a_method_that_draws_random_numbers_as_it_loads_gets_its_runs_seed(llama, colours, tmp_path):
    options = {"init_lora_weights": "pissa_niter_0", "r": 4}
    run = train(llama, colours, tmp_path, {"method": "lora", "options": options})
    assert_repeats(run.weights, run)


@pytest.mark.usefixtures("workers_here")
def test_an_export_finds_its_base_from_anywhere_and_repeats_its_run(study, llama, tmp_path, monkeypatch):
    settings = study(candidates=["pissa"], baselines=False, train={"lr": 0.02}, model={"dtype": "bfloat16"})
    monkeypatch.chdir(tmp_path)
    tuneoff.run_study(settings, tmp_path / "out")
    exported = tuneoff.export(tmp_path / "out", out=tmp_path / "exports" / "ours", candidate="pissa")
    monkeypatch.chdir(tmp_path / "out" / "data")
    assert locate_adapter(exported.path).base == ModelSettings(name=str(llama.resolve()), dtype="bfloat16")
    assert_repeats(exported.path, JobFolder(Path(exported.run)))


def test_an_adapter_in_the_hubs_cache_is_pinned_to_its_commit(trained, tmp_path, monkeypatch):
    commit, repository = "c" * 40, tmp_path / "models--acme--colours"
    shutil.copytree(trained.weights, repository / "snapshots" / commit)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert locate_adapter("acme/colours").digest == commit
    assert_repeats("acme/colours", trained)
    with pytest.raises(InputError, match="adapter: cannot find 'acme/other'"):
        locate_adapter("acme/other")


@pytest.mark.parametrize(
    ("named", "base"),
    [("acme/base", ModelSettings(name="acme/base", revision="v1")), ("/their/disk/base", None), (None, None)],
)
def test_the_base_is_what_the_config_names_if_that_can_be_found(adapter, named, base):
    edit_config(adapter, base_model_name_or_path=named, revision="v1")
    assert locate_adapter(str(adapter)).base == base


def test_a_runs_weights_know_their_bases_dtype_and_a_copy_does_not(trained, adapter):
    assert locate_adapter(str(trained.weights)).base.dtype == "float32"
    assert locate_adapter(str(adapter)).base.dtype == "auto"


def test_a_folder_that_is_no_adapter_is_refused(adapter, llama):
    with pytest.raises(InputError, match=r"whole model.*as a `model`"):
        locate_adapter(str(llama))
    (adapter / "adapter_config.json").write_text("[")
    with pytest.raises(InputError, match="damaged"):
        locate_adapter(str(adapter))
    (adapter / WEIGHTS).unlink()
    with pytest.raises(InputError, match="does not hold"):
        locate_adapter(str(adapter))


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"peft_type": "LATER"}, "names no peft_type"),
        ({"peft_type": "XLORA"}, "mixes adapters"),
        ({"task_type": "SEQ_CLS"}, "only CAUSAL_LM"),
        ({"megatron_config": {"a": 1}}, "import a module"),
    ],
)
def test_an_adapter_that_cannot_answer_prompts_is_refused(adapter, changes, reason):
    edit_config(adapter, **changes)
    with pytest.raises(InputError, match=reason):
        locate_adapter(str(adapter))


@pytest.mark.parametrize(
    "other",
    [{"hidden_size": 32}, {"num_hidden_layers": 1}, {"architecture": "gpt2"}],
)
def test_planning_refuses_an_adapter_of_another_model(trained, other):
    with torch.device("meta"):
        skeleton = tiny.model(**other)
    with pytest.raises(InputError, match="does not load onto") as refusal:
        validate_adapter(source_of(trained.weights, trained), skeleton)
    assert len(str(refusal.value)) < 700


def test_weights_that_do_not_all_load_fail_the_run(adapter, trained):
    save_file(dict(list(load_file(adapter / WEIGHTS).items())[1:]), adapter / WEIGHTS)
    result = execute(prepared(adapter, trained))
    assert (result.status, result.score) == ("failed", None)
    assert "missing adapter keys" in result.cause


def test_an_adapter_that_changed_since_planning_is_refused(adapter, trained):
    edit_config(adapter, lora_alpha=1)
    folder = prepared(adapter, trained)
    edit_config(adapter, lora_alpha=2)
    assert "changed after the study was planned" in execute(folder).cause


class Touching:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_pickle_gives_its_tensors_and_never_runs_its_code(adapter, trained, tmp_path):
    (adapter / WEIGHTS).unlink()
    torch.save(studies.saved_weights(trained), adapter / "adapter_model.bin")
    assert_repeats(adapter, trained)
    torch.save({"weight": Touching(tmp_path / "ran")}, adapter / "adapter_model.bin")
    assert execute(prepared(adapter, trained)).status == "failed"
    assert not (tmp_path / "ran").exists()
