"""Logging a search or an eval to MLflow, TensorBoard or W&B, from a process that reads the run folder."""
