"""Harbor task folders, the form of Terminal-Bench 2."""
