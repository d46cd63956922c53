"""Take this machine through every path that it has, offline and with a tiny random model."""

from tuneoff.study.doctor.api import Check, run_checks

__all__ = ["Check", "run_checks"]
