"""Hand over a candidate's weights, in a form that needs no tuneoff."""

from tuneoff.study.export.api import Exported, export

__all__ = ["Exported", "export"]
