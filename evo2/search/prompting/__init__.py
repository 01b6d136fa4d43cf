"""What the evolver's model is shown, and the calls that show it."""
