"""The README of an export.

It may be published, so it holds no row of the data, no method's options, and of a local file only its name.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import yaml

from tuneoff import __version__
from tuneoff.compare import CandidateSummary, Comparison
from tuneoff.exports.snippet import snippet
from tuneoff.exports.source import Chosen, is_on_hub
from tuneoff.redaction import file_name
from tuneoff.report.markup import bullets, escaped, fenced, tabulated
from tuneoff.report.sharing import shareable
from tuneoff.spec import ModelSettings, RunSpec
from tuneoff.spec.data import HUB_PREFIX

if TYPE_CHECKING:
    from tuneoff.exports.companions import Usage
    from tuneoff.exports.write import Written

_KINDS = {"adapter": "A PEFT adapter for", "merged": "An adapter merged into", "full": "A full fine-tune of"}
_RELATIONS = {"adapter": "adapter", "merged": "finetune", "full": "finetune"}


def model_card(
    comparison: Comparison,
    chosen: Chosen,
    base: ModelSettings,
    written: "Written",
    notes: tuple[str, ...],
    *,
    repository: str | None,
    base_path: str | None,
) -> str:
    """The card's text. `base_path` leads from the export to an adapter's local base model."""
    spec, comparison = chosen.spec, shareable(comparison)
    source = _text(base.name if is_on_hub(base) else file_name(base.name))
    sections = [
        f"---\n{yaml.safe_dump(_metadata(spec, base, written), sort_keys=False)}---",
        f"# {_text(chosen.candidate.name)}",
        f"{_KINDS[written.kind]} {source}, trained and exported with tuneoff {__version__}. "
        "The licences of the base model and of the data apply to it.",
        "## Use",
        fenced(snippet(written, base, repository, base_path), "python"),
        *map(_text, notes),
        "## Prompt format",
        *_prompt_format(written.usage),
        "## Results",
        _text(comparison.verdict.text),
        tabulated(
            ("Candidate", f"Test {comparison.metric}", "95% interval"), _scores(comparison), align="---"
        ),
        f"Scores are means over seeds, and {'higher' if comparison.higher_is_better else 'lower'} is better. "
        f"These weights are those of seed {spec.seed}, chosen on validation. "
        f"Reloaded with the stock libraries, {written.check.describe()}.",
        *(["## Warnings", bullets(comparison.warnings)] if comparison.warnings else []),
        "## Training",
        tabulated(("Setting", "Value"), _settings(spec, base), align="---"),
    ]
    return "\n\n".join(sections) + "\n"


def _metadata(spec: RunSpec, base: ModelSettings, written: "Written") -> dict[str, Any]:
    metadata: dict[str, Any] = {
        "library_name": "peft" if written.kind == "adapter" else "transformers",
        "pipeline_tag": "text-generation",
        "tags": ["tuneoff"],
    }
    if is_on_hub(base):
        metadata |= {"base_model": base.name, "base_model_relation": _RELATIONS[written.kind]}
    path = _sources(spec).get("train", {}).get("path", "")
    if path.startswith(HUB_PREFIX):
        metadata["datasets"] = ["/".join(path.split(":")[1].split("/")[:2])]
    return metadata


def _prompt_format(usage: "Usage") -> Iterator[str]:
    form = usage.prompt_format
    if form.chat:
        yield "Prompts go through the tokenizer's chat template, which is the one that training used."
        yield from map(_text, usage.notes)
    elif form.is_plain_text:
        yield "The model was trained on plain text, and continues what it is given."
    else:
        yield "The model was trained without a chat template."
    if form.system:
        yield from ("Every prompt opens with this system prompt:", fenced(form.system))
    if form.pieces and not form.is_plain_text:
        yield "The user's turn is:" if form.chat else "The prompt is:"
        yield fenced(_template(form.pieces))
    if form.pieces_with_input:
        yield from ("For a row with an input, it is:", fenced(_template(form.pieces_with_input)))
    stops = ", ".join(map(repr, (*usage.stop_tokens, *usage.stop_strings)))
    yield f"An answer ends at the first of: {_text(stops)}."


def _template(pieces: tuple[str, ...]) -> str:
    return "".join(f"{{{piece}}}" if at % 2 else piece for at, piece in enumerate(pieces))


def _scores(comparison: Comparison) -> Iterator[tuple[str, ...]]:
    rows: tuple[CandidateSummary | None, ...] = (*comparison.candidates, comparison.baseline)
    for row in filter(None, rows):
        if row.score is None:
            yield row.name, row.status, ""
        else:
            low, high = row.score.low, row.score.high
            yield row.name, f"{row.score.mean:.3f}", "" if None in (low, high) else f"{low:.3f} to {high:.3f}"


def _settings(spec: RunSpec, base: ModelSettings) -> Iterator[tuple[str, ...]]:
    training = spec.training
    assert training, "only candidates are exported"
    settings = training.train
    yield "Method", training.method.peft_type or "full fine-tuning"
    yield (
        "Base model's commit" if is_on_hub(base) else "Hash of the base model's files",
        training.model_digest,
    )
    yield "Base weights", base.dtype
    yield "Steps", f"{training.steps:,} of {settings.batch_size:,} examples"
    yield "Learning rate", f"{training.lr:.3g}, with {settings.optimizer} and a {settings.schedule} schedule"
    for split, source in _sources(spec).items():
        path = source["path"] if source["path"].startswith(HUB_PREFIX) else file_name(source["path"])
        yield f"{split.capitalize()} data", f"{source['rows']:,} rows of {path}"
    yield "Run id", spec.id


def _sources(spec: RunSpec) -> dict[str, Any]:
    sources = spec.origin.get("data")
    return sources if isinstance(sources, dict) else {}


def _text(text: str) -> str:
    return escaped(text.replace("\n", " "))
