"""The one owner of the folder format. docs/results.md describes it."""

from tuneoff.store.checkpoints import Checkpoint, Checkpoints, Validation
from tuneoff.store.index import Store
from tuneoff.store.job_folder import JobFolder
from tuneoff.store.manifest import Manifest, PlannedCandidate
from tuneoff.store.predictions import Item, Items, Prediction
from tuneoff.store.records import (
    AWAITED,
    Backend,
    BackendName,
    Progress,
    Result,
    Status,
    Timings,
    TokenCounts,
)
from tuneoff.store.search import Search, Trial
from tuneoff.store.study_folder import PassedChecks, StudyFolder

__all__ = [
    "AWAITED",
    "Backend",
    "BackendName",
    "Checkpoint",
    "Checkpoints",
    "Item",
    "Items",
    "JobFolder",
    "Manifest",
    "PassedChecks",
    "PlannedCandidate",
    "Prediction",
    "Progress",
    "Result",
    "Search",
    "Status",
    "Store",
    "StudyFolder",
    "Timings",
    "TokenCounts",
    "Trial",
    "Validation",
]
