"""`tuneoff.json`, which tells programs how to load an export and how to ask it."""

from pathlib import Path
from typing import Literal, Self

from pydantic import JsonValue

from tuneoff.spec import GenerateSpec, Pretrained
from tuneoff.store.versioned import Record, read_record
from tuneoff.tasks import PromptFormat

RECORD = "tuneoff.json"
Kind = Literal["adapter", "merged", "full"]


class Usage(Record):
    """How to ask the model as training did."""

    prompt_format: PromptFormat
    opening_ids: tuple[int, ...]
    """What goes before a prompt's own tokens, such as BOS. A model's chat template writes its own."""
    has_system_turn: bool
    stop_token_ids: tuple[int, ...]
    stop_tokens: tuple[str, ...]
    stop_strings: tuple[str, ...]
    """For other programs, to which the end of a line is one more stop string."""
    notes: tuple[str, ...]
    """What was adapted to the chat template."""
    generate: GenerateSpec | None = None
    """The study's decoding. Without it, `generation_config.json` has all of it but the stop strings."""
    labels: tuple[str, ...] = ()
    """The only outputs that the study allowed, if it held the model to its labels."""
    base_template: str | dict[str, str] | None = None
    """The base model's own chat template, or "" if it has none. None where the export kept it as it was."""

    @property
    def max_new_tokens(self) -> int:
        assert self.generate
        return max(map(len, self.generate.labels), default=self.generate.max_new_tokens or 0)


class ExportRecord(Record):
    format_version: int = 1
    run_id: str
    seed: int
    kind: Kind
    dtype: str
    """The type of the reloaded model's weights: for an adapter, its base model's."""
    usage: Usage
    check: dict[str, JsonValue]
    notes: tuple[str, ...]
    merged_score: float | None = None
    unmerged_score: float | None = None
    base: Pretrained | None = None
    """The base model as the run loaded it. A local one goes by its folder's name."""
    amp: Literal[False, "bfloat16", "float16"] = False
    base_path: str | None = None
    """The way from the export to an adapter's local base model."""
    files: tuple[str, ...]

    @classmethod
    def read(cls, folder: Path) -> Self:
        return read_record(folder / RECORD, cls)
