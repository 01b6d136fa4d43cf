"""Process 1 of every sandbox, which runs commands and moves files for the host.

It must run on Python 3.9 with the standard library alone. It starts twice in each trial, so it imports little.
"""
