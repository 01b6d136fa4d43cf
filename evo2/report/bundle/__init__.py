"""Bundles: a result with all that another person needs to check it."""
