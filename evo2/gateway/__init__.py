"""The endpoint through which a harness calls its model."""
