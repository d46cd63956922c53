"""What a worker does: the stages of a run, a search, or a profile. Only `score` works without torch."""
