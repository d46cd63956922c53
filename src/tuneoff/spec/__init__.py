"""What to run: a study as the user wrote it, and the runs that it expands into."""

from tuneoff.spec.data import DataSettings, Source, SplitName
from tuneoff.spec.load import StudyLike, anchored_metric, load_study
from tuneoff.spec.run import DataRef, Method, MetricRef, RunSpec
from tuneoff.spec.study import (
    CHECKPOINT_SECONDS,
    QUANTIZED,
    Candidate,
    ForgettingSettings,
    GenerateSettings,
    ModelSettings,
    Options,
    Study,
    TrainSettings,
)

__all__ = [
    "CHECKPOINT_SECONDS",
    "QUANTIZED",
    "Candidate",
    "DataRef",
    "DataSettings",
    "ForgettingSettings",
    "GenerateSettings",
    "Method",
    "MetricRef",
    "ModelSettings",
    "Options",
    "RunSpec",
    "Source",
    "SplitName",
    "Study",
    "StudyLike",
    "TrainSettings",
    "anchored_metric",
    "load_study",
]
