"""The sections that say how a model is loaded, trained and asked. A key's description stands below it."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, model_validator

from tuneoff.spec.data import Source
from tuneoff.spec.section import Count, NonNegative, NotBoolean, Positive, Section

QUANTIZED = ("int8", "int4")
CHECKPOINT_SECONDS = 300
_GREEDY = {"do_sample": False, "num_beams": 1, "use_cache": True}
FloatType = Literal["float32", "bfloat16", "float16"]
Options = dict[str, JsonValue]

DTYPE_SPELLINGS = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16", "half": "float16"}
_SWITCHES = {"yes": True, "on": True, "true": True, "no": False, "off": False, "false": False}


def _usual_dtype_name(given: Any) -> Any:
    if not isinstance(given, str):
        return given
    name = given.lower().removeprefix("torch.")
    return DTYPE_SPELLINGS.get(name, name)


def as_switch(given: JsonValue) -> JsonValue:
    return _SWITCHES.get(given.lower(), given) if isinstance(given, str) else given


# These go to another library unchecked, where the text `no` would count as true.
PassedOptions = dict[str, Annotated[JsonValue, AfterValidator(as_switch)]]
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
    """Optimizer steps. With neither this nor `epochs`, the length follows the size of the data."""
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
    """Steps between validations, of which the last step has one too.

    By default a tenth of the run, and at least 50 unless the best weights are kept."""
    validate_by: Literal["loss", "metric"] = "loss"
    """`metric` also generates and scores the validation split, and chooses rates and seeds by that."""
    select: Literal["best", "last"] | None = None
    """Which validated weights a run keeps. By default the last if a length is given, and else the best."""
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


USUAL_BATCH_SIZE = 50


class GenerateSettings(Section):
    max_new_tokens: Count | None = None
    """The most tokens in an output. By default it comes from the lengths of the references."""
    max_length: Count | None = None
    """The most tokens in a prompt and its output together."""
    stop: Texts = ()
    """An output ends before the first of these strings.

    If none is named and no training target has a line break, it ends with its line. `[]` turns that off."""
    constrain: Literal["labels"] | None = None
    """`labels` lets a model write only the labels of its training rows."""
    batch_size: Count = USUAL_BATCH_SIZE
    """At most this many outputs are generated at once. Left out, it grows where memory is spare."""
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
