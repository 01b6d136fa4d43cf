"""One trial: a harness on a task, from the sandbox's start to the score."""
