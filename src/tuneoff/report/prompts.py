"""The prompts of test items, as the model saw them. A study stores only their tokens."""

from collections.abc import Set
from pathlib import Path

from tuneoff.spec import ModelSettings
from tuneoff.store import JobFolder, StudyFolder

_TOKENIZER = "tokenizer.json"


def read_prompts(folder: JobFolder, ids: Set[str]) -> dict[str, str]:
    """Decode these items' prompts, if the tokens and the tokenizer are here. Nothing is fetched."""
    try:
        spec = folder.read_spec()
        data = StudyFolder.around(folder).data(spec.token_files.folder)
        if not (ids and data.is_dir() and (file := _tokenizer_file(spec.pretrained.model))):
            return {}
        # Not transformers, which would load torch and may run a model's own code.
        from tokenizers import Tokenizer

        from tuneoff.tasks import Tokenized

        tokenizer, split = Tokenizer.from_file(file), Tokenized.load(data).splits["test"]
        return {
            name: tokenizer.decode(split.prompt(item).tolist(), skip_special_tokens=False)
            for item, name in enumerate(split.ids)
            if name in ids
        }
    except Exception:  # tokenizers raises nothing narrower, and a report is still of use without prompts.
        return {}


def _tokenizer_file(model: ModelSettings) -> str | None:
    if Path(model.name).is_dir():
        return str(Path(model.name) / _TOKENIZER)
    from huggingface_hub import try_to_load_from_cache

    cached = try_to_load_from_cache(model.name, _TOKENIZER, revision=model.revision)
    return cached if isinstance(cached, str) else None
