"""Auditing stored trials: computed and model-judged metrics, for each pair of a model and a harness."""
