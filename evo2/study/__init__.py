"""Work across many runs: studies, and splits made from many harnesses."""
