"""SWE-bench (Jimenez et al. 2024), on its official images and with its official grader."""
