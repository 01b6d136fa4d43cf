"""Scoring harnesses. context.py opens a run, evaluator.py runs many trials, and trial/ runs one."""
