"""EvoHarness-RL: Experience that grows between batches, and training in which the executor is what learns."""
