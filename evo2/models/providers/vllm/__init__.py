"""A model on a vLLM server that Evo2 starts, restarts and ends."""
