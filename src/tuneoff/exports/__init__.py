"""Write a candidate's weights in a form that the stock libraries load, and check that they do."""

from tuneoff.exports.api import Exported, export

__all__ = ["Exported", "export"]
