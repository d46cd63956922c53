"""The `data` section of a study."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, model_validator

from tuneoff.spec.section import Count, Section

SplitName = Literal["train", "validation", "test"]
Share = Annotated[float, Field(gt=0, lt=1)]
HUB_PREFIX = "hf:"


def from_folder(name: str, folder: Path) -> Path:
    """The path of a file named from `folder`. A `~` that begins no user's name is part of the file's."""
    with suppress(RuntimeError, ValueError):
        return folder / Path(name).expanduser()
    return folder / name


class Source(Section):
    """Where rows come from. A plain string stands for `path`."""

    path: str = Field(min_length=1)
    """A file or folder, relative to the study file, or `hf:OWNER/NAME[/CONFIG]:SPLIT`."""
    revision: str | None = None
    """The branch, tag or commit of a Hub data set."""
    columns: dict[str, str] = {}
    """New names for this source's columns, as `{new: old}`, so that one template fits every split."""
    first: Count | None = None
    """Read only this many rows from the start. A Hub data set is then streamed, not downloaded."""
    max_characters: Count | None = None
    """Leave out, and count, the rows whose prompt and target are longer than this together."""
    encoding: str | None = None
    """The encoding of a text file, where it is neither Unicode nor Windows-1252."""
    sheet: str | None = None
    """The sheet of a workbook, where it has several."""

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, given: Any) -> Any:
        return {"path": str(given)} if isinstance(given, str | Path) else given

    def relative_to(self, folder: Path) -> Self:
        if self.path.startswith(HUB_PREFIX):
            return self
        return self.model_copy(update={"path": str(from_folder(self.path, folder))})


class SplitLimits(Section):
    """The size of a fixed random sample of each split."""

    train: Count | None = None
    """The most training rows."""
    validation: Count | None = None
    """The most validation rows."""
    test: Count | None = None
    """The most test rows."""


class Holdout(Section):
    """The size of each split that is held out from `train`: a share below 1, or a number of rows."""

    validation: Count | Share | None = None
    """By default a tenth of the rows, up to 1,000."""
    test: Count | Share | None = None
    """By default a tenth of the rows, up to 2,000."""


class DataSettings(Section):
    train: Source | None = None
    """The rows to learn from. A study that trains nothing needs only `test`."""
    validation: Source | None = None
    """The rows that choose between learning rates. Held out from `train` when missing."""
    test: Source | None = None
    """The rows that decide the verdict. Held out from `train` when missing."""
    prompt: str | None = None
    """What the model is given, with `{column}` for a row's values."""
    target: str | None = None
    """What the model should answer, with `{column}` for a row's values."""
    references: str | None = None
    """A field that lists the acceptable answers. The first is trained unless `target` is given."""
    group: str | None = None
    """A field, such as a document's id. Rows that share it stay in one split, and count as one draw."""
    system: str | None = None
    """A system prompt for every example."""
    chat: bool = False
    """Send prompt and target through the model's chat template, as a user's turn and its reply."""
    holdout: Holdout = Holdout()
    """How much of `train` is held out for a split that is not given, as in `{test: 0.2}`."""
    overlap: Literal["drop", "keep"] = "drop"
    """Whether training rows that repeat a given test or validation row are left out."""
    limit: SplitLimits = SplitLimits()
    """Use a fixed random sample of a split, never the head of the file."""

    @model_validator(mode="after")
    def _has_rows(self) -> Self:
        if not (self.train or self.test):
            raise ValueError("give `train`, or `test` alone for a study that trains nothing")
        return self

    @property
    def sources(self) -> dict[SplitName, Source]:
        """The splits that are given, `train` first."""
        return {name: source for name in get_args(SplitName) if (source := getattr(self, name))}

    def with_sources(self, change: Callable[[Source], Source]) -> Self:
        return self.model_copy(update={name: change(source) for name, source in self.sources.items()})

    def relative_to(self, folder: Path) -> Self:
        """These settings with every file named from `folder`."""
        return self.with_sources(lambda source: source.relative_to(folder))
