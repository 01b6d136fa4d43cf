"""Training LoRA adapters by SFT and GRPO, for the evolver (`evolver/`) or for the agent (`agent/`)."""
