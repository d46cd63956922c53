import os
from pathlib import Path

import pytest
from hypothesis import settings

# Set before any of these libraries loads, and inherited by every process that a test starts.
os.environ |= {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
}

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data sets that TUNEOFF_TEST_DATA names."""
    folder = os.environ.get("TUNEOFF_TEST_DATA")
    if not folder:
        pytest.skip("TUNEOFF_TEST_DATA is not set")
    return Path(folder).resolve()
