"""Frozen records and the few helpers that every layer shares. Imports nothing else of ours."""
