"""The kinds of run: a baseline, a final run, a search for the rate, and a forecast."""
