"""LiveCodeBench's code generation tasks (Jain et al. 2024)."""
