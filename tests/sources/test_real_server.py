"""An endpoint that is llama.cpp's server, with a real model."""

import pytest

from tuneoff.spec import Endpoint

pytestmark = pytest.mark.slow

KEY = "a-key-for-this-test"
CAPITALS = {"France": "Paris", "Japan": "Tokyo", "Italy": "Rome"}
ROWS = [{"text": country, "label": city} for country, city in CAPITALS.items()]


@pytest.fixture(scope="module")
def url(llama_cpp, tmp_path_factory):
    from huggingface_hub import snapshot_download

    model = snapshot_download(
        "HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "*.txt", "model.*"]
    )
    gguf = llama_cpp.convert(model, tmp_path_factory.mktemp("gguf") / "model.gguf")
    with llama_cpp.serve(gguf, "--api-key", KEY) as address:
        yield address


@pytest.fixture
def source(url, monkeypatch):
    monkeypatch.setenv("SERVER_KEY", KEY)
    return lambda **settings: Endpoint(
        endpoint={"url": url, "model": "m", "key_env": "SERVER_KEY"} | settings
    )


@pytest.mark.parametrize(
    ("api", "prompt"),
    [
        ("chat", "What is the capital of {text}?"),
        ("completions", "The capital of Peru is Lima. That of {text} is"),
    ],
)
def test_it_answers_each_row_up_to_the_stop_string(source, task_of, predict, api, prompt):
    result, rows = predict(source(api=api), task_of(ROWS, prompt=prompt), stop=".")
    assert result.status == "done", result.cause
    assert [row.output.split()[-1] for row in rows] == list(CAPITALS.values())
    assert not any(row.cut_off for row in rows)


def test_an_output_that_reaches_the_limit_is_cut_off(source, task_of, predict):
    _, rows = predict(source(), task_of(ROWS, prompt="Tell a long story about {text}."), max_new_tokens=3)
    assert all(row.cut_off and 0 < len(row.output.split()) <= 3 for row in rows)


def test_a_missing_key_can_be_mended_and_a_prompt_beyond_the_context_cannot(source, task_of, predict):
    refused, _ = predict(source(key_env=None), task_of(ROWS))
    assert refused.status == "canceled"
    assert "status 401" in refused.cause
    rows = [*ROWS, {"text": "word " * 3000, "label": "a"}]
    too_long, _ = predict(source(), task_of(rows), max_new_tokens=3)
    assert too_long.status == "failed"
    assert "context" in too_long.cause
