"""EvoTIDE: training the evolver on what its edits achieved."""
