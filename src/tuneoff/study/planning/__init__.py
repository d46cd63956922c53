"""From a study and its task to a Plan. Bad input ends here, before any weights load."""

from tuneoff.study.planning.planner import make_plan

__all__ = ["make_plan"]
