"""A candidate, as a study's file spells it. A key's description stands below it."""

from typing import Annotated, Any, Literal, Self, get_args
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, field_validator, model_validator

from tuneoff.spec.data import Source
from tuneoff.spec.section import Count, NotBoolean, Positive, Section
from tuneoff.spec.settings import Options, PassedOptions, Text

BaselineName = Literal["untrained", "few-shot", "majority", "tfidf"]
BASELINES: tuple[BaselineName, ...] = get_args(BaselineName)
Kind = Literal["trained", "adapter", "outputs", "endpoint"] | BaselineName

_GIVEN_SOURCES: tuple[Kind, ...] = ("adapter", "outputs", "endpoint")
_MOST_FILES = 100
_SECTIONS_OF: dict[Kind, tuple[str, ...]] = {
    "trained": ("options", "model", "data", "train", "generate"),
    "untrained": ("model", "data", "generate"),
    "few-shot": ("options", "model", "data", "generate"),
    "adapter": ("model", "data", "generate"),
    "endpoint": ("options", "data", "generate"),
    "outputs": ("generate",),
    "majority": ("data",),
    "tfidf": ("data",),
}
Files = Annotated[
    tuple[Source, ...],
    Field(max_length=_MOST_FILES),
    BeforeValidator(
        lambda given: given if isinstance(given, list | tuple) else [given],
        json_schema_input_type=Source | list[Source],
    ),
]


class EndpointSettings(Section):
    """A server that speaks OpenAI's protocol."""

    url: Text
    """Its base address, such as `http://localhost:8080/v1`."""
    model: Text
    """The model's name there."""
    key_env: str | None = None
    """The environment variable that holds its key. Without one, no key is sent."""
    api: Literal["chat", "completions"] = "chat"
    """`chat` sends a prompt as the user's message. `completions` sends it as it is, for a base model."""
    concurrency: Annotated[int, Field(gt=0, le=256), NotBoolean] = 4
    """The most requests that are under way at once."""
    timeout_seconds: Positive = 120
    """How long to wait for one answer."""
    retries: Annotated[int, Field(ge=0, le=100), NotBoolean] = 5
    """How often a request is repeated after a time-out, a rate limit or a server's error."""

    @field_validator("url")
    @classmethod
    def _holds_no_secret(cls, url: str) -> str:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError("give an address such as http://localhost:8080/v1")
        if "@" in parts.netloc or parts.query:
            raise ValueError("the address is stored, so it takes no password or query. Use key_env for a key")
        return url.rstrip("/")

    @field_validator("key_env")
    @classmethod
    def _is_no_key(cls, name: str | None) -> str | None:
        if name is not None and not (name.isidentifier() and name.isupper()):
            raise ValueError("give the name of an environment variable, such as MY_KEY, and not the key")
        return name


class TrainLimit(Section):
    train: Count | None = None
    """The most training rows: a sample of the study's, of which a larger one holds every smaller one."""


class CandidateData(Section):
    """How a candidate is shown the study's rows. The splits stay the study's."""

    prompt: str | None = None
    """Its own `data.prompt`."""
    target: str | None = None
    """Its own `data.target`, which may differ only in the space around the answer."""
    system: str | None = None
    """Its own system prompt, or `null` for none."""
    chat: bool = False
    """Its own `data.chat`."""
    limit: TrainLimit = TrainLimit()
    """How many of the training rows it gets."""


class Candidate(Section):
    """A way of fine-tuning, or anything else that can answer. A plain string stands for `method`."""

    name: str = Field(min_length=1, max_length=200, pattern=r"^[^\x00-\x1f\x7f-\x9f]*$")
    """Its name in tables. By default, its method."""
    method: Text | None = None
    """A preset or a PEFT type, in any letter case; `peft:TYPE` is the type without a preset's options.
    A baseline's name, such as `few-shot`, enters that as a candidate. By default, its name."""
    adapter: Text | None = None
    """In place of a method: a trained PEFT adapter, as a folder or a name on the Hub."""
    outputs: Files = ()
    """In place of a method: a file with a column `output`. Several files count as seeds."""
    endpoint: EndpointSettings | None = None
    """In place of a method: a server to ask."""
    options: PassedOptions = {}
    """Passed to PEFT's configuration of the method. `few-shot` and an endpoint take `shots`."""
    model: Options = {}
    """Overrides of the study's `model` for this candidate."""
    data: CandidateData = CandidateData()
    """Overrides of the study's `data` for this candidate."""
    train: Options = {}
    """Overrides of the study's `train` for this candidate."""
    generate: Options = {}
    """Overrides of the study's `generate` for this candidate."""
    grid: Options = {}
    """Lists of values to try. The candidate becomes one for each combination."""

    @model_validator(mode="before")
    @classmethod
    def _fill_in_shorthands(cls, given: Any) -> Any:
        if isinstance(given, str):
            given = {"method": given}
        if not isinstance(given, dict):
            return given
        if isinstance(given.get("model"), str):
            given = given | {"model": {"name": given["model"]}}
        if source := next((key for key in _GIVEN_SOURCES if given.get(key)), None):
            return {"name": source} | given
        either = given.get("method", given.get("name"))
        return given if either is None else {"name": either, "method": either} | given

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if len([key for key in ("method", *_GIVEN_SOURCES) if getattr(self, key)]) != 1:
            raise ValueError("give one of method, adapter, outputs and endpoint")
        for section in _SECTIONS_OF["trained"]:
            if not self.takes(section) and getattr(self, section) != Candidate.model_fields[section].default:
                raise ValueError(f"`{section}` does not apply to {self.kind}. Remove it")
        return self

    @property
    def kind(self) -> Kind:
        given = (key for key in _GIVEN_SOURCES if getattr(self, key))
        named = (name for name in BASELINES if name == (self.method or "").casefold().replace("_", "-"))
        return next(given, None) or next(named, None) or "trained"

    def takes(self, section: str) -> bool:
        """Whether the settings in this section mean anything to it."""
        return section in _SECTIONS_OF[self.kind]
