"""The evolver, which proposes edits and reflects on their results."""
