"""ALFWorld's text games (Shridhar et al. 2021, MIT)."""
