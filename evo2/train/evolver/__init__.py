"""EvoTIDE: training the evolver by SFT and interleaved GRPO."""
