"""The sources that need no language model here: classical baselines, files of outputs and endpoints."""

from tuneoff.sources.api import answer
from tuneoff.sources.endpoint import check_endpoint, time_endpoint
from tuneoff.sources.outputs import read_outputs

__all__ = ["answer", "check_endpoint", "read_outputs", "time_endpoint"]
