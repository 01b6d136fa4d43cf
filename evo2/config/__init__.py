"""The campaign file: its schema, and how it is read."""
