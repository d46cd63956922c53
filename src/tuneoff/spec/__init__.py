"""What to run: a study as the user wrote it, and the jobs that it expands into."""

from tuneoff.spec.candidate import BASELINES, Candidate, EndpointSettings
from tuneoff.spec.data import DataSettings, Source, SplitName
from tuneoff.spec.jobs import JobSpec, PredictSpec, ProfileSpec, RunSpec, SearchSpec, Seen, Stage, TokensRef
from tuneoff.spec.load import StudyLike, anchored_metric, load_study
from tuneoff.spec.settings import (
    CHECKPOINT_SECONDS,
    QUANTIZED,
    USUAL_BATCH_SIZE,
    ForgettingSettings,
    GenerateSettings,
    ModelSettings,
    Options,
    TrainSettings,
)
from tuneoff.spec.sources import (
    Adapter,
    AnySource,
    Classical,
    Endpoint,
    GenerateSpec,
    Method,
    MetricRef,
    Outputs,
    Pretrained,
    TrainSpec,
    ValidationByMetric,
)
from tuneoff.spec.study import FIRST_SEEDS, Race, Study

__all__ = [
    "BASELINES",
    "CHECKPOINT_SECONDS",
    "FIRST_SEEDS",
    "QUANTIZED",
    "USUAL_BATCH_SIZE",
    "Adapter",
    "AnySource",
    "Candidate",
    "Classical",
    "DataSettings",
    "Endpoint",
    "EndpointSettings",
    "ForgettingSettings",
    "GenerateSettings",
    "GenerateSpec",
    "JobSpec",
    "Method",
    "MetricRef",
    "ModelSettings",
    "Options",
    "Outputs",
    "PredictSpec",
    "Pretrained",
    "ProfileSpec",
    "Race",
    "RunSpec",
    "SearchSpec",
    "Seen",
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
