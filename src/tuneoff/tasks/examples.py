"""The two shapes of an example, whatever file it came from and whatever model will read it."""

from dataclasses import dataclass, field
from typing import Any, Literal

from tuneoff.tasks.reading import Row

Role = Literal["system", "user", "assistant", "tool"]

Filled = tuple[str, ...]
"""A filled template: its own text at even places, and a row's values at odd ones.

They stay apart because a template may spell a special token on purpose, while a value never does.
"""


@dataclass(frozen=True, slots=True, kw_only=True)
class _FromRow:
    alternatives: tuple[str, ...] = ()
    """Other answers that count as right, beside the target."""
    group: str | None = None
    """Examples of one group stay in one split."""
    row: Row | None = field(default=None, compare=False, repr=False)

    @property
    def fields(self) -> dict[str, Any]:
        """The values of its row, by column."""
        return dict(zip(self.row.names, self.row.values, strict=True)) if self.row else {}


@dataclass(frozen=True, slots=True)
class Completion(_FromRow):
    """A prompt and the target that follows it. Plain text has an empty prompt."""

    id: str
    """The number of its row in its source, from 1."""
    prompt_pieces: Filled
    target_pieces: Filled

    @property
    def prompt(self) -> str:
        return "".join(self.prompt_pieces)

    @property
    def target(self) -> str:
        return "".join(self.target_pieces)

    @property
    def reference(self) -> str:
        return self.target.strip()

    @property
    def content(self) -> tuple[str, ...]:
        """Everything that tells it from another example."""
        return self.prompt, self.target


@dataclass(frozen=True, slots=True)
class ToolCall:
    id: str
    name: str
    arguments: str
    """A JSON object."""


@dataclass(frozen=True, slots=True)
class Turn:
    role: Role
    content: str
    trained: bool = False
    calls: tuple[ToolCall, ...] = ()
    answers: ToolCall | None = None
    """The call whose result a tool's turn holds."""

    @property
    def text(self) -> str:
        """The content and the calls, as a template without tools gets them."""
        calls = [
            f'<tool_call>\n{{"name": "{call.name}", "arguments": {call.arguments}}}\n</tool_call>'
            for call in self.calls
        ]
        return "\n".join(filter(None, [self.content, *calls]))


@dataclass(frozen=True, slots=True)
class Chat(_FromRow):
    """A conversation that ends in the reply to score."""

    id: str
    """The number of its row in its source, from 1."""
    turns: tuple[Turn, ...]
    tools: tuple[str, ...] = ()
    """The definition of each tool, in JSON."""

    @property
    def prompt(self) -> str:
        return "\n".join(turn.text for turn in self.turns[:-1])

    @property
    def target(self) -> str:
        return self.turns[-1].text

    @property
    def reference(self) -> str:
        return self.target.strip()

    @property
    def content(self) -> tuple[str, ...]:
        """Everything that tells it from another example."""
        return *self.tools, *(f"{turn.role} {turn.trained} {turn.text}" for turn in self.turns)


Example = Completion | Chat
