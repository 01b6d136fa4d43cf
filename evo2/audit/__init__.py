"""Measuring stored trials: metrics, a judge, the matrix of pairs, the router, and traces in others' formats."""
