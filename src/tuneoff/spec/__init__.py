"""What to run: a study as the user wrote it, and the jobs that it expands into."""

from tuneoff.spec.data import DataSettings, Source, SplitName
from tuneoff.spec.jobs import (
    JobSpec,
    Method,
    MetricRef,
    PredictSpec,
    Pretrained,
    ProfileSpec,
    RunSpec,
    SearchSpec,
    Stage,
    TokensRef,
    TrainSpec,
    ValidationByMetric,
)
from tuneoff.spec.load import StudyLike, anchored_metric, load_study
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
    "DataSettings",
    "ForgettingSettings",
    "GenerateSettings",
    "JobSpec",
    "Method",
    "MetricRef",
    "ModelSettings",
    "Options",
    "PredictSpec",
    "Pretrained",
    "ProfileSpec",
    "RunSpec",
    "SearchSpec",
    "Source",
    "SplitName",
    "Stage",
    "Study",
    "StudyLike",
    "TokensRef",
    "TrainSettings",
    "TrainSpec",
    "ValidationByMetric",
    "anchored_metric",
    "load_study",
]
