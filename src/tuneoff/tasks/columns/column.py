"""What a column's name and a sample of its values say about it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from statistics import median
from typing import Any

from tuneoff.tasks.fields import Field, reach, write
from tuneoff.tasks.reading import Row, all_columns, fold
from tuneoff.tasks.scoring import are_labels

NEARLY_ALL = 0.9

# What people call each kind of column, the likelier names first.
PROMPT_NAMES = (
    "prompt", "instruction", "question", "query", "problem", "input", "inputs", "text", "sentence",
    "utterance", "review", "message", "source", "src", "article", "document", "content", "body", "stem",
    "tweet", "comment", "goal", "claim", "dialogue", "ctx", "tokens", "user", "human",
)  # fmt: skip
PASSAGE_NAMES = (
    "context", "contexts", "passage", "passages", "paragraph", "paragraphs", "documents", "evidence",
    "story", "support", "background", "knowledge", "schema", "table",
)  # fmt: skip
CONTEXT_NAMES = (
    *PASSAGE_NAMES, "db_id", "history", "system", "system_prompt", "system_message", "premise", "hypothesis",
    "title", "headline", "description", "aspect", "entity", "term", "word", "target_language", "target_lang",
    "tgt_lang",
)  # fmt: skip
CHOICE_NAMES = ("choices", "options", "endings", "candidates", "alternatives")
LABEL_NAMES = ("label", "labels", "intent", "class", "sentiment", "emotion", "stance", "decision", "verdict")
TARGET_NAMES = (
    "chosen", "completion", "response", "solution", "answer", "answers", "output", "outputs", "target",
    "targets", "tgt", "sql", *LABEL_NAMES, "summary", "highlights", "tldr", "translation", "reply", "ideal",
    "correction", "corrected", "slots", "entities", "caption", "captions", "gold", "truth", "correct", "cop",
    "reference", "references", "assistant",
)  # fmt: skip
# These are the target where nothing else is, and otherwise describe the row.
FACT_NAMES = (
    "category", "categories", "topic", "tag", "tags", "genre", "rating", "stars", "score", "type", "level",
    "difficulty", "complexity", "domain", "subject", "task", "language", "lang", "quality",
)  # fmt: skip
ANSWER_NAMES = (*TARGET_NAMES, "category", "topic", "tag")
"""Beside one of these, `text` is not plain text."""
# These are written with the answer in hand, so they would give it away.
_HINDSIGHT = re.compile(
    r"(?:^|_)(?:rejected|non_preferred|wrong|incorrect|distractors?|negatives?|pred|predicted|predictions?|"
    r"explanations?|exp|rationales?|reasoning|reason|justification|thinking|thoughts?|cot|steps|feedback|"
    r"critique|annotations?|generations?|responses|completions|solutions|aliases|tests?|supporting)(?:_|$)"
)
_ID = re.compile(r"(?:.*_)?(?:ids?|idx|ind|index|(?:[gu]?u|[pq]m?|pub|doc)id|split|fold)(?:_\d+)?|unnamed.*|")
_BOOKKEEPING = re.compile(
    r"(?:.*_)?(?:hash|url|uri|link|path|file|filename|date|time|timestamp|year|at|created|updated|subset|"
    r"version|license|licence|source|src|origin|dataset|author|user|username|annotator|worker|model|"
    r"generator|meta|metadata|info|count|len|length|start|end|offsets?|toks|parse|embeddings?|weight|"
    r"confidence|impossible)(?:_name|_\d+)?|(?:num|n|meta|metadata)_.*"
)
_WORD = re.compile(r"[^\W\d_]+|\d+")
_QUALIFIER = re.compile(r"\d+|[a-z]|text|key|num|idx|index|name|str|spans")
_SQL = re.compile(r"\s*(?:select|with|insert|update|delete)\b.*\b(?:from|into|set)\b", re.I | re.DOTALL)
_CODE = re.compile(r"[-+\d.,:/ eE%]+|[\w-]*\d[\w-]*|true|false", re.IGNORECASE | re.ASCII)
_WORDS_IN_PROSE = 4
_BYTES_IN_PROSE = 40  # For scripts without spaces.


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    """As a template names it, with dots if it is nested."""
    root: str
    """The row's own column that holds it."""
    values: list[Any]
    """One for each row of the sample, with None where the row has none."""

    def inner(self, key: str) -> "Column":
        return Column(f"{self.name}.{key}", self.root, [reach(value, (key,)) for value in self.values])

    @cached_property
    def texts(self) -> list[str]:
        # NaN is the one value that differs from itself.
        empty = [value != value or value in ([], {}) for value in self.values]
        return ["" if gap else write(value).strip() for gap, value in zip(empty, self.values, strict=True)]

    @cached_property
    def filled(self) -> list[str]:
        return list(filter(None, self.texts))

    @cached_property
    def first(self) -> Any:
        """The first value that is not empty."""
        return next((value for value, text in zip(self.values, self.texts, strict=True) if text), None)

    @property
    def field(self) -> Field:
        return Field(self.root, tuple(self.name.removeprefix(self.root).split(".")[1:]))

    @property
    def cue(self) -> str:
        """Its name as a prompt's word for it."""
        return self._own_name.strip().replace("_", " ").capitalize()

    @property
    def _own_name(self) -> str:
        return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", (self.root, *self.field.path)[-1])

    @cached_property
    def key(self) -> str:
        """Its own name, as lower-case words with underscores: `answerKey` is `answer_key`."""
        return "_".join(_WORD.findall(fold(self._own_name)))

    @cached_property
    def noun(self) -> str:
        """The word of its name that says what it is: `gold_label`, `label_text` and `label2` are labels."""
        words = self.key.split("_")
        while len(words) > 1 and _QUALIFIER.fullmatch(words[-1]):
            words.pop()
        is_sql = words[-1] == "query" and self.filled and all(map(_SQL.match, self.filled))
        return "sql" if is_sql else words[-1]

    def is_one_of(self, names: Sequence[str]) -> bool:
        return self.noun in names or (self.key in names and self.noun != "sql")

    @cached_property
    def is_prose(self) -> bool:
        if not all(isinstance(each, str) for each in _leaves(self.first)) or isinstance(self.first, dict):
            return False
        return bool(self.filled) and (
            median(len(text.split(maxsplit=_WORDS_IN_PROSE)) for text in self.filled) >= _WORDS_IN_PROSE
            or median(len(text.encode(errors="replace")) * (not text.isascii()) for text in self.filled)
            >= _BYTES_IN_PROSE
        )

    @property
    def is_constant(self) -> bool:
        return len(self.texts) > 1 and len(set(self.texts)) == 1

    @cached_property
    def is_labels(self) -> bool:
        return bool(self.filled) and not self.is_constant and are_labels(self.filled)

    @property
    def is_codes(self) -> bool:
        """Whether it holds numbers, flags or codes, and no words."""
        return all(map(_CODE.fullmatch, self.filled))

    @property
    def is_media(self) -> bool:
        return self.noun in ("image", "images", "audio", "video") or any(
            isinstance(each, bytes) for each in _leaves(self.first)
        )

    @property
    def is_id(self) -> bool:
        return bool(_ID.fullmatch(self.key)) and self.key not in CONTEXT_NAMES

    @cached_property
    def is_bookkeeping(self) -> bool:
        """Whether it is empty, or an id, an address, a date or the like."""
        if not self.filled or self.is_id or re.search("[{}]", self.name):
            return True
        if not _BOOKKEEPING.fullmatch(self.key):
            return False
        if self.is_prose and not self.is_constant:
            return self.noun in ("parse", "toks", "date", "at")
        # A source is where the row came from, unless it is words to work on.
        is_words = all(" " in text or text.isalpha() for text in self.filled)
        return self.key not in ("source", "src") or self.is_labels or self.is_constant or not is_words

    @property
    def is_hindsight(self) -> bool:
        return bool(_HINDSIGHT.search(f"{self.key}_{fold(self.name)}"))

    def renames(self, other: "Column") -> bool:
        """Whether it has the other's labels under other names."""
        pairs = len(set(zip(self.texts, other.texts, strict=True)))
        return other.is_labels and pairs == len(set(self.texts)) == len(set(other.texts))

    def holds(self, other: "Column") -> bool:
        """Whether the other's text is found in this one's, in nearly all rows that have it."""
        found = [
            all(leaf in whole for leaf in (write(each).strip() for each in _leaves(part)))
            for whole, part, text in zip(self._wholes, other.values, other.texts, strict=True)
            if text
        ]
        return bool(found) and sum(found) >= NEARLY_ALL * len(found)

    @cached_property
    def _wholes(self) -> list[str]:
        return ["\n".join(map(write, _leaves(value))) for value in self.values]


def columns_of(sample: Sequence[Row]) -> list[Column]:
    cells = [dict(zip(map(fold, row.names), row.values, strict=True)) for row in sample]
    names = filter(fold, all_columns(sample).names)
    return [Column(name, name, [row.get(fold(name)) for row in cells]) for name in names]


def named(columns: Sequence[Column], *names: str) -> Column | None:
    """The column with the first of these names that has any values."""
    found = (each for name in names for each in columns if fold(each.name) == name and each.filled)
    return next(found, None)


def column_of(field: Field, columns: Sequence[Column]) -> Column:
    """The values of a field that one of these columns holds."""
    root = next(each for each in columns if fold(each.name) == fold(field.column))
    return reduce(Column.inner, field.path, root)


def likeliest(columns: Sequence[Column], names: Sequence[str]) -> list[Column]:
    """The column with the likeliest of these names, or several if they are level."""
    ranks = {
        # Where a `query` spells the SQL, a column named `sql` is its parse.
        each: (each.key != each.noun and each.noun != "sql", names.index(each.noun), each.key == "sql")
        for each in columns
        if each.noun in names
    }
    return [each for each, rank in ranks.items() if rank == min(ranks.values())]


def _leaves(value: Any) -> list[Any]:
    if isinstance(value, list | dict):
        items = value.values() if isinstance(value, dict) else value
        return [leaf for item in items for leaf in _leaves(item)]
    return [value]
