"""Time, throughput, memory and energy for any training loop.

Telemetry is given counts, never a model, and importing it loads neither torch nor numpy.
"""

from tuneoff.telemetry.costs import MemoryStats, PhaseCost, Summary
from tuneoff.telemetry.log import MetricsLog, read_log, read_metrics
from tuneoff.telemetry.nvml import other_gpu_processes
from tuneoff.telemetry.peaks import PeakFlops
from tuneoff.telemetry.provenance import package_versions
from tuneoff.telemetry.recorder import Recorder
from tuneoff.telemetry.sinks import Sink, check_sinks
from tuneoff.telemetry.state import EpochHistory, TrainState

__all__ = [
    "EpochHistory",
    "MemoryStats",
    "MetricsLog",
    "PeakFlops",
    "PhaseCost",
    "Recorder",
    "Sink",
    "Summary",
    "TrainState",
    "check_sinks",
    "other_gpu_processes",
    "package_versions",
    "read_log",
    "read_metrics",
]
