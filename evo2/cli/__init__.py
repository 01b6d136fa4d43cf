"""The `evo2` command."""
