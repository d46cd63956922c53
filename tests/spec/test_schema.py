import re
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from tuneoff import InputError
from tuneoff.spec import load_study
from tuneoff.spec.schema import study_schema
from tuneoff.spec.yaml_text import parse_yaml, read_yaml

ROOT = Path(__file__).parents[2]
LEAST = {"model": "m", "data": {"train": "a"}}
SCHEMA = Draft202012Validator(study_schema())


def test_the_schema_is_a_json_schema():
    Draft202012Validator.check_schema(SCHEMA.schema)


@pytest.mark.parametrize(
    "text",
    [
        "model: {name: m, dtype: bf16, revision: null}",
        "data: {train: {path: a, columns: {text: body}}, test: null, limit: null}",
        "train: {lr: [1e-4, 1e-3], amp: fp16, freeze: lm_head, clip_norm: null}",
        "train:\ngenerate:\ngrid:\nsinks:",
        "generate: {stop: [a, b], options: {do_sample: true}}",
        "forgetting: false",
        "forgetting: true",
        "forgetting: text.txt",
        "forgetting: {text: {path: a}, passages: 5}",
        "candidates: lora",
        "candidates: [ia3, {name: full}, {method: lora, model: other, grid: {r: [1, 2]}}]",
        "candidates: [{method: lora, model: {dtype: int4}, train: {lr: 1e-3}, generate: null}]",
        "seeds: 100",
        "seeds: [0, 7]",
    ],
)
def test_the_schema_takes_what_the_reader_takes(text):
    written = LEAST | parse_yaml(text, "test")
    load_study(written)
    SCHEMA.validate(written)


@pytest.mark.parametrize(
    "text",
    [
        "seed: 3",
        "model: {dtype: int4}",
        "model: {name: m, adapter_dtype: bf16}",
        "seeds: {max: 2}",
        "baselines: [oracle]",
        "data: {train: {path: a, colums: {}}}",
        "train: {steps: 0}",
        "train: {lr: fast}",
        "train: {processes: 4097}",
        "candidates: []",
        "candidates: [{options: {r: 8}}]",
        "seeds: 101",
        "seeds: [1, 1]",
        "keep: some",
    ],
)
def test_the_schema_refuses_what_the_reader_refuses(text):
    written = LEAST | parse_yaml(text, "test")
    with pytest.raises(InputError):
        load_study(written)
    assert not SCHEMA.is_valid(written)


@pytest.mark.parametrize("overrides", [{"train": {"stpes": 1}}, {"model": {"dtype": "int3"}}])
def test_the_schema_checks_a_candidates_overrides(overrides):
    assert not SCHEMA.is_valid(LEAST | {"candidates": [{"method": "lora"} | overrides]})


@pytest.mark.parametrize(
    "path", sorted([*ROOT.glob("examples/*.yaml"), *ROOT.glob("src/**/*.yaml")]), ids=lambda path: path.name
)
def test_the_bundled_studies_fit_the_schema(path):
    SCHEMA.validate(read_yaml(path))


def test_the_manuals_studies_and_overrides_do_what_it_says():
    page = (ROOT / "docs/study.md").read_text(encoding="utf-8")
    first, grid = (parse_yaml(block, "docs") for block in re.findall(r"```yaml\n(.*?)```", page, re.DOTALL))
    SCHEMA.validate(first)
    said = re.findall(r"`(.*?)`", re.search(r"That makes .*", page).group())
    assert [candidate.name for candidate in load_study(grid).candidates] == said
    overrides = re.findall(r"^\| `--set '?(.*?)'?`", page, re.MULTILINE)
    assert overrides
    for override in overrides:
        assert load_study(first, override) != load_study(first)
