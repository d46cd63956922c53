"""How long a study takes: forecast before it runs, cut to a budget, and estimated while it runs."""
