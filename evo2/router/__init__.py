"""Learning which model and harness to use for each task."""
