"""Frozen records and the few helpers that every layer shares. It imports no other part of Evo2."""
