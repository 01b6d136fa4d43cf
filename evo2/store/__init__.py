"""The run folder: SQLite, git and traces."""
