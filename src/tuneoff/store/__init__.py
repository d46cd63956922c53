"""The one owner of the folder format. docs/results.md describes it."""

from tuneoff.store.checkpoints import Checkpoint, Checkpoints
from tuneoff.store.records import (
    AWAITED,
    Backend,
    Manifest,
    Pace,
    PathName,
    Phase,
    PlannedCandidate,
    Prediction,
    Progress,
    Rescored,
    Result,
    Search,
    Status,
    TokenCounts,
    Trial,
)
from tuneoff.store.run_folder import RunFolder
from tuneoff.store.study_folder import StudyFolder
from tuneoff.store.versioned import DamagedError

__all__ = [
    "AWAITED",
    "Backend",
    "Checkpoint",
    "Checkpoints",
    "DamagedError",
    "Manifest",
    "Pace",
    "PathName",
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
    "TokenCounts",
    "Trial",
]
