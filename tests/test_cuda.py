"""What only a CUDA GPU can show. Where there is one, every other test's runs use it too."""

import subprocess
import sys

import pytest
import torch

from tuneoff import run_study
from tuneoff.model import PRESETS, precision
from tuneoff.toolkit import free_memory, limit_memory

import studies
import tiny

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
AUTO = {"dtype": "auto"}


def test_a_study_runs_on_the_gpu_and_reports_its_costs(study, tmp_path):
    train = {"steps": 60, "lr": 0.01}
    settings = study(model=AUTO, train=train, candidates=["lora", "full"], forgetting={"passages": 2})
    comparison = run_study(settings, tmp_path)
    for candidate in comparison.candidates:
        assert (candidate.status, candidate.fallbacks) == ("done", {}), candidate.cause
        assert candidate.hardware == (torch.cuda.get_device_name(),)
        # The process itself holds far more than this, so it is the allocator's figure.
        assert 0 < candidate.peak_memory_bytes < 2**28
    lora, full = studies.final_runs(comparison)
    half = "bfloat16" if torch.cuda.get_device_capability() >= (8, 0) else "float16"
    assert [run.read_spec().source.model.dtype for run in (lora, full)] == [half, "float32"]
    assert [run.read_spec().source.train.amp for run in (lora, full)] == [half, half]
    assert comparison.candidates[1].score.mean > comparison.baseline.score.mean
    assert lora.read_result().phases["train"].energy_joules > 0


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("half", ["bfloat16", "float16"])
@pytest.mark.parametrize("method", sorted(PRESETS.keys() - {"trainable-tokens"}))
def test_every_preset_runs_at_the_precision_of_a_new_gpu_and_of_a_t4(
    study, tmp_path, monkeypatch, method, half
):
    if half == "float16":
        monkeypatch.setattr(precision, "fast_dtype", lambda _: torch.float32)
    elif torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("needs a GPU with bfloat16")
    settings = study(model=AUTO, candidates=[method], train={"lr": PRESETS[method].lr})
    folder, result = studies.run_here(settings, tmp_path)
    assert (result.status, folder.read_spec().source.train.amp) == ("done", half), result.cause
    faults = result.fallbacks.values()
    assert not any("its check" in why or "differ" in why for why in faults), result.fallbacks


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES | tiny.FAMILIES | tiny.MULTIMODAL)
def test_every_architecture_runs_at_the_gpus_own_precision(colours, tmp_path, architecture):
    settings = studies.study(tiny.save(tmp_path / "model", architecture), colours, model=AUTO)
    _, result = studies.run_here(settings, tmp_path / "out")
    assert result.status == "done", result.cause
    assert not any("differ" in why for why in result.fallbacks.values()), result.fallbacks


@pytest.fixture
def cap_memory():
    free_memory()
    total = torch.cuda.get_device_properties().total_memory
    yield lambda size: limit_memory((torch.cuda.memory_reserved() + size) / total)
    limit_memory(1)


@pytest.mark.parametrize(
    ("micro_batch_tokens", "said"), [(None, "to fit the free memory"), (8192, "Memory ran out")]
)
def test_a_step_that_would_overfill_the_gpu_is_cut_up_and_learns_the_same(
    colours, tmp_path, cap_memory, micro_batch_tokens, said
):
    wide = tiny.save(tmp_path / "wide", intermediate_size=2**17)
    train = {"batch_size": 48, "optimizer": "SGD", "lr": 0.1, "micro_batch_tokens": micro_batch_tokens}
    settings = studies.study(wide, colours, train=train, generate={"batch_size": 2})
    roomy, expected = studies.run_here(settings, tmp_path / "roomy")
    free_memory()
    room = expected.peak_memory_bytes * 5 // 6
    cap_memory(room - torch.cuda.memory_reserved())
    tight, result = studies.run_here(settings, tmp_path / "tight")
    assert result.status == "done", result.cause
    assert expected.retries == ()
    assert [said in sentence for sentence in result.retries] == [True], result.retries
    assert result.peak_memory_bytes < 0.9 * room, "the attempt that failed came close to the cap"
    torch.testing.assert_close(studies.saved_weights(tight), studies.saved_weights(roomy))


def test_a_model_that_does_not_fit_is_out_of_memory(colours, tmp_path, cap_memory):
    settings = studies.study(tiny.save(tmp_path / "wide", intermediate_size=2**17), colours)
    cap_memory(2**25)
    assert studies.run_here(settings, tmp_path)[1].status == "out_of_memory"


def test_another_process_on_the_gpu_is_noticed(study, tmp_path):
    code = "import torch; torch.ones(1, device='cuda').item(); print(flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as other:
        other.stdout.readline()
        assert studies.run_here(study(), tmp_path)[1].device_shared
        other.communicate(b"\n")
