"""Turn a run's weights into a folder that the stock libraries load, and prove that they do."""

from tuneoff.engine.export.check import Check
from tuneoff.engine.export.companions import Usage
from tuneoff.engine.export.write import Written, write_export

__all__ = ["Check", "Usage", "Written", "write_export"]
