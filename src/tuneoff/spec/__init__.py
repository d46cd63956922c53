"""What to run: a study as the user wrote it, and the runs that it expands into."""

from tuneoff.spec.data import DataSettings, Source, SplitName

__all__ = ["DataSettings", "Source", "SplitName"]
