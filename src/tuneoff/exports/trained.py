"""A finished run, as its folder holds it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from tuneoff.errors import InputError
from tuneoff.exports.source import training_as_run
from tuneoff.jobs.score import stored_items
from tuneoff.spec import GenerateSpec, ModelSettings, TrainSpec
from tuneoff.store import Items, JobFolder, Prediction, StudyFolder
from tuneoff.tasks import PromptFormat, Tokenized


@dataclass(frozen=True)
class Trained:
    label: str
    spec: TrainSpec
    generate: GenerateSpec
    weights: Path
    data: Tokenized
    prompt_format: PromptFormat
    predictions: list[Prediction]
    """The predictions on the test split, in its order."""
    items: Items
    validation_loss: float | None

    @classmethod
    def read(cls, run: JobFolder, base: ModelSettings) -> Self:
        """Read a run. `base` replaces the stored model settings, which may name a folder that has moved."""
        stored, spec = run.read_run_spec(), training_as_run(run).model_copy(update={"model": base})
        tokens = StudyFolder.around(run).data(stored.token_files.folder)
        cure = "Run the study again, which makes it anew and trains nothing."
        try:
            data, prompt_format = Tokenized.load(tokens), PromptFormat.load(tokens)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{tokens}, with the study's tokens, is missing or damaged. {cure}") from error
        predictions = run.read_predictions()
        if [row.id for row in predictions] != list(data.splits["test"].ids):
            raise InputError(f"{tokens} holds other test rows than {run.path.name} was tested on. {cure}")
        return cls(
            stored.label,
            spec,
            stored.predict.generate,
            run.weights,
            data,
            prompt_format,
            predictions,
            stored_items(stored, run),
            run.read_result().validation_loss,
        )

    @property
    def is_adapter(self) -> bool:
        return self.spec.method.peft_type is not None

    @property
    def is_quantized(self) -> bool:
        return self.spec.model.is_quantized

    @property
    def in_float32(self) -> bool:
        """Whether every product behind the stored results was computed in float32."""
        model = self.spec.model
        dtype = model.compute_dtype if model.dtype == "int4" else model.dtype
        return dtype == "float32" and self.spec.train.amp not in ("bfloat16", "float16")

    @property
    def has_outputs(self) -> bool:
        return self.predictions[0].output is not None
