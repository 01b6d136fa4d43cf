"""EvoHarness-RL: growing the agent's Experience between batches of episodes, and training its executor."""
