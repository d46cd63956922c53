"""The one owner of the folder format. docs/results.md describes it."""

from tuneoff.store.checkpoints import Checkpoint, Checkpoints
from tuneoff.store.records import (
    AWAITED,
    Backend,
    BackendName,
    Manifest,
    Phase,
    PlannedCandidate,
    Prediction,
    Progress,
    Rescored,
    Result,
    Search,
    Status,
    Timings,
    TokenCounts,
    Trial,
)
from tuneoff.store.run_folder import RunFolder
from tuneoff.store.study_folder import StudyFolder

__all__ = [
    "AWAITED",
    "Backend",
    "BackendName",
    "Checkpoint",
    "Checkpoints",
    "Manifest",
    "Phase",
    "PlannedCandidate",
    "Prediction",
    "Progress",
    "Rescored",
    "Result",
    "RunFolder",
    "Search",
    "Status",
    "StudyFolder",
    "Timings",
    "TokenCounts",
    "Trial",
]
