"""Audit a study, plan its runs and launch them. torch is imported only when a model is needed."""

from tuneoff.study.api import check_study, prepare_study, run_study
from tuneoff.study.audit import Audit
from tuneoff.study.draft import draft_study
from tuneoff.study.forecast.forecaster import Forecast
from tuneoff.study.rescore import rescore

__all__ = ["Audit", "Forecast", "check_study", "draft_study", "prepare_study", "rescore", "run_study"]
