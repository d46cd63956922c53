"""A study, as its file spells it. Each key's description is the docstring below it."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, field_validator, model_validator

from tuneoff.spec.data import DataSettings, Source
from tuneoff.spec.section import Count, NonNegative, NotBoolean, Positive, Section

MOST_SEEDS = 100
QUANTIZED = ("int8", "int4")
CHECKPOINT_SECONDS = 300
_GREEDY = {"do_sample": False, "num_beams": 1, "use_cache": True}
DEFAULT_CANDIDATES = ("lora", "ia3", "full")
Seed = Annotated[int, Field(ge=0, lt=2**32), NotBoolean]
FloatType = Literal["float32", "bfloat16", "float16"]
Options = dict[str, JsonValue]
Keep = Literal["all", "best", "none"]

DTYPE_SPELLINGS = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16", "half": "float16"}
_SWITCHES = {"yes": True, "on": True, "true": True, "no": False, "off": False, "false": False}


def _usual_dtype_name(given: Any) -> Any:
    if not isinstance(given, str):
        return given
    name = given.lower().removeprefix("torch.")
    return DTYPE_SPELLINGS.get(name, name)


def _as_switch(given: JsonValue) -> JsonValue:
    return _SWITCHES.get(given.lower(), given) if isinstance(given, str) else given


# These go to another library unchecked, where the text `no` would count as true.
PassedOptions = dict[str, Annotated[JsonValue, AfterValidator(_as_switch)]]
AnySpelling = BeforeValidator(_usual_dtype_name)
Text = Annotated[str, Field(min_length=1)]
Texts = Annotated[
    tuple[Text, ...],
    BeforeValidator(
        lambda given: [given] if isinstance(given, str) else given, json_schema_input_type=Text | list[Text]
    ),
]


class ModelSettings(Section):
    """The model and how it is loaded. A plain string stands for `name`."""

    name: str = Field(min_length=1)
    """A name on the Hugging Face Hub, or a folder relative to the study file."""
    revision: str | None = None
    """A branch, tag or commit on the Hub."""
    dtype: Annotated[Literal["auto", FloatType, "int8", "int4"], AnySpelling] = "auto"
    """The type of the weights. `auto` is the 16-bit type that the device is fast at, or else float32."""
    compute_dtype: Annotated[Literal["auto", FloatType], AnySpelling] = "auto"
    """The type that an int8 or int4 model computes in, and keeps its unquantised weights in."""
    quant_type: Literal["nf4", "fp4"] = "nf4"
    """The code book of int4 weights."""
    adapter_dtype: Annotated[Literal["float32", "base"], AnySpelling] = "float32"
    """Whether adapters train in float32 or in the type of the base weights."""
    attention: str | None = None
    """transformers' attention implementation on the reference backend, such as `sdpa` or `eager`."""
    trust_remote_code: bool = False
    """Let the model's repository run its own Python code."""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, given: Any) -> Any:
        return {"name": str(given)} if isinstance(given, str | Path) else given

    def stored_in(self, folder: Path) -> Self:
        """These settings for the model whose files are in `folder`."""
        return self.model_copy(update={"name": str(folder), "revision": None})

    @property
    def is_quantized(self) -> bool:
        return self.dtype in QUANTIZED

    @property
    def float_type(self) -> str:
        """The type of the weights that are not quantised, once planning has settled it."""
        named = self.compute_dtype if self.is_quantized else self.dtype
        return "float32" if named == "auto" else named


class TrainSettings(Section):
    steps: Count | None = None
    """Optimizer steps. 200 when neither this nor `epochs` is given."""
    epochs: Positive | None = None
    """Passes over the training split, in place of `steps`."""
    batch_size: Count = 8
    """Examples per optimizer step."""
    lr: Positive | Annotated[tuple[Positive, ...], Field(min_length=1)] | Literal["auto"] = "auto"
    """The peak learning rate: a number, a list to choose from on validation, or `auto` to search."""
    loss_on: Literal["target", "all"] = "target"
    """Which tokens of an example are trained."""
    max_length: Count | None = None
    """The most tokens in a training example. By default, what the model's context holds."""
    optimizer: str = "AdamW"
    """Any optimizer of `torch.optim` by name, or `lora+`, `lora-fa` or `riemannian`."""
    optimizer_options: PassedOptions = {}
    """Passed to the optimizer, such as `weight_decay`. A candidate drops an inherited one with `null`."""
    schedule: Literal["cosine", "linear", "constant"] = "cosine"
    """How the rate falls after warm-up."""
    warmup: NonNegative = 0.1
    """Below 1, the share of the steps over which the rate rises; from 1 up, their number."""
    clip_norm: NonNegative | None = 1.0
    """The largest gradient norm. 0 or `null` turns clipping off."""
    amp: Annotated[bool | Literal["auto", "bfloat16", "float16"], AnySpelling] = "auto"
    """Mixed precision. `auto` uses it for every method, wherever the model computes in 16 bits."""
    compile: bool = False
    """Run the model's layers through `torch.compile`."""
    activation_checkpointing: bool = False
    """Recompute activations in the backward pass, to save memory."""
    micro_batch_tokens: Count | None = None
    """The most tokens in one forward pass, by default from the free memory. It changes no gradient."""
    bucket_factor: Count | None = None
    """Sort this many batches at a time by length, so that a step's examples are about equally long."""
    freeze: Texts = ()
    """Dotted paths of modules or parameters to leave untrained, such as `model.layers.0`."""
    prefix_text: str | None = None
    """Start prefix tuning from the keys and values that the model computes for this text."""
    eval_every: Count | None = None
    """Steps between validations. By default a tenth of the run, and at least 50. The last step has one."""
    validate_by: Literal["loss", "metric"] = "loss"
    """`metric` also generates and scores the validation split, and chooses rates and seeds by that."""
    checkpoint_every: Count | None = None
    """Steps between checkpoints, from which an interrupted run resumes. By default, every few minutes."""
    processes: Annotated[int, Field(gt=0, le=4096), NotBoolean] = 1
    """How many processes share each step, with one device each."""
    sharding: Literal["ddp", "fsdp"] = "ddp"
    """With several processes, `ddp` gives each the whole model, and `fsdp` a part of every layer."""

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.steps and self.epochs:
            raise ValueError("give steps or epochs, not both")
        if self.warmup > 1 and not self.warmup.is_integer():
            raise ValueError("warmup is a share below 1 or a whole number of steps")
        if "lr" in self.optimizer_options:
            raise ValueError("the rate belongs in train.lr, not in optimizer_options")
        return self


class GenerateSettings(Section):
    max_new_tokens: Count | None = None
    """The most tokens in an output. By default it comes from the lengths of the references."""
    max_length: Count | None = None
    """The most tokens in a prompt and its output together."""
    stop: Texts = ()
    """An output ends before the first of these strings."""
    batch_size: Count = 50
    """At most this many outputs are generated at once."""
    options: PassedOptions = {}
    """Passed to transformers' `generate`, such as `do_sample`. Without any, decoding is greedy."""

    @property
    def is_greedy(self) -> bool:
        return all(_GREEDY.get(key) == value for key, value in self.options.items())


class ForgettingSettings(Section):
    """Forgetting is how much the loss on general text rises. A plain string stands for `text`."""

    text: Source | None = None
    """General text: a file or a Hub data set. By default a small bundled, model-written one."""
    passages: Count = 100
    """How many passages to read from its start."""
    max_length: Count = 512
    """Each passage is cut to this many tokens."""

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, given: Any) -> Any:
        if given is True:
            return {}
        return {"text": given} if isinstance(given, str | Path) else given


class Candidate(Section):
    """One way of fine-tuning. A plain string stands for `method`."""

    name: str = Field(min_length=1, max_length=200, pattern=r"^[^\x00-\x1f\x7f-\x9f]*$")
    """Its name in tables. By default, its method."""
    method: str = Field(min_length=1)
    """A preset or a PEFT type, in any letter case; `peft:TYPE` is the type without a preset's options.
    By default, its name."""
    options: PassedOptions = {}
    """Passed to PEFT's configuration of the method."""
    model: Options = {}
    """Overrides of the study's `model` for this candidate."""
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
        either = given.get("method", given.get("name"))
        return given if either is None else {"name": either, "method": either} | given


class Study(Section):
    model: ModelSettings
    """The model to fine-tune."""
    data: DataSettings
    """What to train, validate and test on."""
    metric: str | None = None
    """`exact`, `number`, `math`, `f1`, `json`, `loss` or `file.py:function`. By default the data decides."""
    train: TrainSettings = TrainSettings()
    """How every candidate trains."""
    generate: GenerateSettings = GenerateSettings()
    """How outputs are generated."""
    forgetting: ForgettingSettings | Literal[False] = ForgettingSettings()
    """The general text on which forgetting is measured, or `false` to leave it unmeasured."""
    candidates: tuple[Candidate, ...] = Field(
        default=tuple(Candidate(name=name, method=name) for name in DEFAULT_CANDIDATES), min_length=1
    )
    """The ways of fine-tuning to compare."""
    grid: Options = {}
    """Lists of values to try for every candidate, as if each had them in its own `grid`."""
    seeds: tuple[Seed, ...] = Field(default=(0, 1, 2), min_length=1, max_length=MOST_SEEDS)
    """How many times each candidate is trained, or a list of the seeds themselves."""
    margin: NonNegative = 0.03
    """A difference that does not matter, in the metric's own units."""
    keep: Keep = "all"
    """Whose weights stay on disk: every final run's, each candidate's best on validation, or none.

    Weights that were trained under another `keep` are deleted only by `run --prune`."""
    backend: Literal["auto", "fast", "reference"] = "auto"
    """`auto` takes the fast backend where it passes the start-up check; `fast` fails where it does not."""
    hang_seconds: Positive = 120
    """A worker is ended once it has been idle for this long, or busy without progress for 30 times that."""
    sinks: Texts = ()
    """Where else each run's telemetry goes: `console`, `wandb`, `tensorboard` or `mlflow`."""

    @field_validator("forgetting", mode="before")
    @classmethod
    def _forgetting_from_switch(cls, given: Any) -> Any:
        return _as_switch(given)

    @field_validator("seeds", mode="before")
    @classmethod
    def _seeds_from_count(cls, given: Any) -> Any:
        if isinstance(given, list | tuple | range):
            return given
        if isinstance(given, str) and given.isdecimal() and len(given) < 9:
            given = int(given)
        if type(given) is not int or not 1 <= given <= MOST_SEEDS:
            raise ValueError(f"give a count from 1 to {MOST_SEEDS}, or a list of seeds such as [4, 5]")
        return tuple(range(given))

    @field_validator("seeds")
    @classmethod
    def _seeds_differ(cls, seeds: tuple[int, ...]) -> tuple[int, ...]:
        if len(set(seeds)) < len(seeds):
            raise ValueError("a repeated seed repeats its run and would understate the noise; list each once")
        return seeds

    @field_validator("candidates", mode="before")
    @classmethod
    def _candidates_from_one(cls, given: Any) -> Any:
        return [given] if isinstance(given, str) else given

    @field_validator("candidates")
    @classmethod
    def _names_differ(cls, candidates: tuple[Candidate, ...]) -> tuple[Candidate, ...]:
        for name, count in Counter(candidate.name for candidate in candidates).items():
            if count > 1:
                raise ValueError(f"{count} candidates are called {name!r}; give each its own name")
        return candidates
