"""The README of an export.

It may be published, so it holds no row of the data, no method's options, and of a local file only its name.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import yaml

from tuneoff import __version__
from tuneoff.compare import Comparison
from tuneoff.exports.llama_cpp import llama_server_command
from tuneoff.exports.record import Usage
from tuneoff.exports.results import results, warnings
from tuneoff.exports.snippet import snippet
from tuneoff.exports.source import Chosen, is_on_hub
from tuneoff.redaction import file_name
from tuneoff.report.markup import escaped, fenced, tabulated
from tuneoff.spec import ModelSettings, RunSpec
from tuneoff.spec.data import HUB_PREFIX
from tuneoff.tasks import PromptFormat

if TYPE_CHECKING:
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
    spec = chosen.spec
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
        *(_serving(written.usage) if written.kind != "adapter" else ()),
        "## Results",
        *results(comparison, chosen.candidate),
        f"These weights are those of seed {spec.seed}, chosen on validation. "
        f"Reloaded with the stock libraries, {written.check.describe()}.",
        *warnings(comparison),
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


def _prompt_format(usage: Usage) -> Iterator[str]:
    form = usage.prompt_format
    yield f"The chat template makes the tokens that training saw. {_message(form)}"
    yield from map(_text, usage.notes if form.chat else ())
    if form.system:
        yield from ("The template opens every prompt with this system prompt:", fenced(form.system))
    if form.pieces and not form.is_plain_text:
        yield "The user's turn is:" if form.chat else "The prompt is:"
        yield fenced(_template(form.pieces))
    if form.pieces_with_input:
        yield from ("For a row with an input, it is:", fenced(_template(form.pieces_with_input)))
    if styled := [f"{name} ({field.style})" for name, field in form.fields.items() if field.style]:
        yield (
            f"Training wrote these fields as text, each in a style: {_text(', '.join(styled))}. "
            "Give them as such text, or let `tuneoff predict` write them from your rows."
        )
    stops = ", ".join(map(repr, (*usage.stop_tokens, *usage.stop_strings)))
    yield f"An answer ends at the first of: {_text(stops)}."
    if usage.generate and usage.generate.one_line and "\n" not in usage.stop_strings:
        yield "The study also ended it at the line break after the answer, which no stop string can do."
    if usage.labels:
        yield f"The study allowed only its {len(usage.labels):,} labels, which `tuneoff.json` lists."


def _message(form: PromptFormat) -> str:
    """What a user's message should hold."""
    if form.pieces is None:
        return "Send the messages of a chat, and any tools, as they are."
    if form.is_plain_text:
        what = "The model was trained on plain text, and continues the user's message."
    elif form.message_field:
        what = (
            f"The user's message is the field {_text(repr(form.message_field))}, and the template puts it "
            "into the prompt. A message that is a whole prompt already stays as it is."
        )
    else:
        what = "The user's message is the whole prompt, so fill in its fields yourself."
    ignored = "earlier turns are" if form.own_system else "earlier turns and system messages are"
    return what if form.chat else f"{what} Training had no turns, so {ignored} left out."


def _serving(usage: Usage) -> Iterator[str]:
    yield from ("## Serve", "In this folder, with llama.cpp and its converter:")
    yield fenced(f"python convert_hf_to_gguf.py . --outfile model.gguf\n{llama_server_command(usage)}", "sh")
    yield "For Ollama, run `ollama create NAME` here. For vLLM, run `vllm serve .` and send any stop strings."


def _template(pieces: tuple[str, ...]) -> str:
    return "".join(f"{{{piece}}}" if at % 2 else piece for at, piece in enumerate(pieces))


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
