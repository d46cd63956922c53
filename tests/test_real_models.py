"""The main job, on a real model and real data."""

import pytest

from tuneoff import run_study

pytestmark = pytest.mark.slow
MODEL = "HuggingFaceTB/SmolLM2-135M"


def test_lora_learns_banking_intents_on_the_fast_path(real_data, tmp_path, workers_here):
    files = {name: real_data / "clinc-banking" / f"{name}.csv" for name in ("train", "validation", "test")}
    options = {"r": 8, "lora_alpha": 16, "target_modules": "all-linear"}
    settings = {
        "model": MODEL,
        "data": files | {"prompt": "{text}\nIntent:", "target": " {label}", "limit": {"validation": 20}},
        "train": {"steps": 40, "batch_size": 8, "lr": 2e-3},
        "candidates": [{"method": "lora", "options": options}],
        "baselines": ["untrained"],
        "forgetting": {"passages": 2},
        "seeds": 1,
        "backend": "fast",
    }
    comparison = run_study(settings, tmp_path)
    (lora,) = comparison.candidates
    print(f"untrained {comparison.baseline.score.mean:.3f}, LoRA {lora.score.mean:.3f}")
    assert comparison.baseline.score.mean < 0.05
    assert lora.score.mean >= 0.78
    assert lora.forgetting > 0


def test_a_short_study_runs_on_gsm8k(real_data, tmp_path, workers_here):
    files = {name: real_data / "gsm8k" / f"{name}.jsonl" for name in ("train", "test")}
    settings = {
        "model": MODEL,
        "data": files | {"limit": {"train": 50, "validation": 4, "test": 4}},
        "train": {"steps": 2, "batch_size": 2, "lr": 1e-3},
        "generate": {"max_new_tokens": 24},
        "candidates": ["lora"],
        "baselines": ["untrained", "tfidf"],
        "forgetting": False,
        "seeds": 1,
    }
    comparison = run_study(settings, tmp_path)
    assert (comparison.metric, comparison.candidates[0].status) == ("number", "done")
