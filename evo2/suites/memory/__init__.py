"""Suites in which a harness takes a long conversation in, and answers questions about it."""
