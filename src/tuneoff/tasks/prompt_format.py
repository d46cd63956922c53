"""How rows became prompts. It is kept beside the tokens, so that a trained model can be asked alike."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from tuneoff.files import read_json, write_json
from tuneoff.tasks.fields import Field

_FILE = "prompt.json"
_VERSION = 1


@dataclass(frozen=True)
class PromptFormat:
    chat: bool
    """Whether prompts go through the chat template."""
    system: str | None = None
    pieces: tuple[str, ...] | None = None
    """Text at even places, and the names of fields at odd ones. None where the rows are chats."""
    pieces_with_input: tuple[str, ...] | None = None
    """What Alpaca uses instead for a row that has an `input`."""
    own_system: bool = False
    """Whether a row's `system` column follows the study's system prompt."""
    fields: dict[str, Field] = field(default_factory=dict)
    """What the names stand for, other than those of a column of text that every row has."""

    @property
    def is_plain_text(self) -> bool:
        return self.pieces == ("",) and not self.system

    @property
    def names(self) -> tuple[str, ...]:
        """The distinct fields that the prompt may name."""
        return tuple(dict.fromkeys((self.pieces_with_input or self.pieces or ())[1::2]))

    @property
    def message_field(self) -> str | None:
        """The field that a user's message stands for. Without one, a message is the whole prompt."""
        return self.names[0] if len(self.names) == 1 and not self.own_system else None

    @property
    def around_message(self) -> tuple[str, ...]:
        """The texts that a user's message joins into a prompt."""
        return self.pieces[::2] if self.pieces and self.message_field else ("", "")

    def field_named(self, name: str) -> Field:
        return self.fields.get(name, Field(name))

    def save(self, folder: Path) -> None:
        write_json(folder / _FILE, {"version": _VERSION} | asdict(self))

    @classmethod
    def load(cls, folder: Path) -> Self:
        stored = read_json(folder / _FILE)
        pieces, with_input = (stored[key] and tuple(stored[key]) for key in ("pieces", "pieces_with_input"))
        fields = {
            name: Field(**each | {"path": tuple(each["path"])})
            for name, each in stored.get("fields", {}).items()
        }
        return cls(stored["chat"], stored["system"], pieces, with_input, stored["own_system"], fields)
