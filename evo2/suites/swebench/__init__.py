"""SWE-bench (Jimenez et al. 2024) and the data sets modelled on it, each graded by its publisher's rules."""
