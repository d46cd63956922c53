"""All 71 of PEFT's experiment folders on a small random Llama: train, save, reload, generate."""

import json
import re

import pytest
from model.methods.reloading import assert_reloads_as_it_ran

from tuneoff import check_study
from tuneoff.interop import read_experiments

import studies

pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("ignore")]

FOLDERS = 71
_FILLED_IN = {"num_layers": None, "token_dim": None, "num_attention_heads": None}
# The options that were sized for Llama-3.2-3B, and values that fit 2 layers of widths 32, 64 and 128.
RESIZED = {
    "adaptionprompt/": {"adapter_layers": 2},
    "c3a/": {"block_size": 32},
    "fourierft/.*5000": {"n_frequency": 2048},
    "lora/.*kasa": {"r": 16},
    "miss/.*bat": {"r": 32},
    "miss/.*mini": {"mini_r": 32},
    "osf/": {"rank_pattern": None},
    "prefixtuning/": _FILLED_IN,
    "prompt_tuning/": _FILLED_IN,
    "psoft/": {"r": 16},
    "ptuning/": _FILLED_IN,
    "road/": {"group_size": 32},
    "shira/": {"r": 16},
    "trainable_tokens/": {"token_indices": [0, 1, 50]},
    "vblora/": {"vector_length": 32},
    "waveft/": {"n_frequency": 2048},
}


@pytest.fixture(scope="module")
def folders(real_data):
    found = sorted((real_data / "peft-harness/experiments").glob("*/*"))
    assert len(found) == FOLDERS
    return found


@pytest.fixture(scope="module")
def small(tmp_path_factory, llama):
    """Overrides that swap in the small model, a few sums and a few steps."""
    data = tmp_path_factory.mktemp("sums")
    splits = {"train": range(12), "validation": range(98, 101), "test": range(999, 1002)}
    for split, numbers in splits.items():
        rows = [{"query": f"Q: what is {n} + 1?", "response": f"The answer is: {n + 1}"} for n in numbers]
        (data / f"{split}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (data / "text.txt").write_text("The colour of the sky is blue.")
    files = [f"data.{split}={data / split}.jsonl" for split in splits]
    sizes = ["train.steps=4", "generate.max_new_tokens=4"]
    return [f"model={llama}", f"forgetting={data / 'text.txt'}", *files, *sizes]


def errors(folder, overrides):
    problems = check_study(folder, overrides=overrides).problems
    return " ".join(problem.message for problem in problems if problem.level == "error")


def run(folder, overrides, out):
    study, _ = read_experiments(folder, overrides)
    return studies.run_here(study, out)


@pytest.mark.parametrize("number", range(FOLDERS))
def test_a_folder_runs_as_it_stands_or_names_the_options_to_resize(folders, small, tmp_path, number):
    folder = folders[number]
    name = f"{folder.parent.name}/{folder.name}"
    print(name)
    resized = next((options for pattern, options in RESIZED.items() if re.match(pattern, name)), {})
    message = errors(folder, small)
    assert bool(message) == bool(resized), message
    for option in resized:
        assert re.search(rf"\b{option} (is|names|freezes) .* Set it to", message), message
    overrides = small + [f"candidates.{name}.options.{key}={json.dumps(v)}" for key, v in resized.items()]

    _, result = run(folder, overrides, tmp_path)  # In the folder's own bfloat16.
    assert (result.status, result.test_items) == ("done", 3), result.cause
    # float32 and a high rate make a faulty reload stand out from rounding.
    assert_reloads_as_it_ran(*run(folder, [*overrides, "model.dtype=float32", "train.lr=0.02"], tmp_path))
