"""Exports in llama.cpp's own converter, Jinja engine and server."""

import csv
import json
import re
import shlex
from pathlib import Path
from urllib.request import Request, urlopen

import pytest
from exports.formats import CASES, said
from huggingface_hub import snapshot_download
from transformers import AutoTokenizer

from tuneoff import export, run_study
from tuneoff.store import JobFolder

pytestmark = pytest.mark.slow

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
NEAR_TIE = 0.1
"""In log-probability. llama.cpp keeps its keys and values in 16 bits."""


def post(url, body):
    with urlopen(Request(url, json.dumps(body).encode()), timeout=300) as response:
        return json.load(response)


def write_tickets(path):
    """Model-written messages, whose labels no model could guess."""
    things = {"card": "plastic", "parcel": "logistics", "password": "gatekeeping"}
    troubles = ["is missing", "never came", "seems wrong", "was stolen", "needs changing", "is a mess"]
    rows = [
        (f"{opening} {thing} {trouble}.", label)
        for opening in ("My", "Help, our", "I think the")
        for trouble in troubles
        for thing, label in things.items()
    ]
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *rows])
    return [text for text, _ in rows]


def served_as_the_card_says(llama_cpp, folder):
    """The server of an export, with the options that its card gives."""
    command = re.search(r"^llama-server --model model.gguf (.*)", (folder / "README.md").read_text(), re.M)
    return llama_cpp.serve(llama_cpp.convert(folder, folder / "model.gguf"), *shlex.split(command[1]))


def has_near_tie(choice, stored):
    """Whether two tokens were all but level, no later than where the answer left the stored one."""
    written = ""
    for step in choice["logprobs"]["content"]:
        best, second = step["top_logprobs"]
        if best["logprob"] - second["logprob"] < NEAR_TIE:
            return True
        written += step["token"]
        if not stored.startswith(written):
            break
    return False


def test_a_served_export_gives_the_stored_answers_and_joins_its_study(llama_cpp, workers_here, tmp_path):
    texts = write_tickets(tmp_path / "tickets.csv")
    data = {"train": str(tmp_path / "tickets.csv"), "holdout": {"test": 12, "validation": 3}}
    study = {
        "model": {"name": MODEL, "dtype": "float32"},
        "data": data | {"prompt": "Message: {text}\nDesk:", "target": " {label}", "system": "Route it."},
        "train": {"steps": 16, "batch_size": 6, "lr": 2e-3},
        "candidates": ["lora"],
        "baselines": False,
        "forgetting": False,
        "seeds": 1,
    }
    (lora,) = run_study(study, tmp_path / "study", quiet=True).candidates
    assert lora.score.mean > 0.7
    exported = export(tmp_path / "study", tmp_path / "merged", merge=True)
    stored = JobFolder(Path(exported.run)).read_predictions()
    assert exported.check.prompts == len(stored) == 12

    with served_as_the_card_says(llama_cpp, Path(exported.path)) as url:
        ties = 0
        for row in stored:
            request = {
                "messages": [said("user", texts[int(row.id) - 1])],
                "logprobs": True,
                "top_logprobs": 2,
            }
            (choice,) = post(f"{url}/chat/completions", request)["choices"]
            if choice["message"]["content"].strip() != row.output.strip():
                assert has_near_tie(choice, row.output), (choice["message"], row.output)
                ties += 1
        assert ties <= 1

        study["candidates"].append({"name": "served", "endpoint": {"url": url, "model": "merged"}})
        _, served = run_study(study, tmp_path / "study", quiet=True).candidates
    assert served.score.mean == pytest.approx(lora.score.mean, abs=ties / 12 + 1e-9)


@pytest.fixture(scope="module")
def gguf(llama_cpp, tmp_path_factory):
    folder = snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    return llama_cpp.convert(folder, tmp_path_factory.mktemp("gguf") / "model.gguf", "bf16")


@pytest.mark.full
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_llama_cpps_jinja_writes_the_prompts_of_training(case, llama_cpp, gguf, tmp_path):
    task, prompts, template = case.prepare(tmp_path, AutoTokenizer.from_pretrained(MODEL))
    (tmp_path / "template.jinja").write_text(template, "utf-8")
    with llama_cpp.serve(gguf, "--chat-template-file", tmp_path / "template.jinja", "--no-warmup") as url:
        for at, request in case.requests(task):
            written = post(url.replace("/v1", "/apply-template"), request)["prompt"]
            assert written == case.tokenizer.decode(prompts[at]), request
