"""Strategies: described patches that an evolver can adopt."""
