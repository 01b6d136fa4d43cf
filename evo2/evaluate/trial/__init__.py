"""One trial: a harness on a task, from the sandbox's start to the score.

1. `Evaluator` calls `run_trial` (run.py), which passes a `TrialEpisode` (episode.py) to the suite's `play`.
2. The suite opens the episode's `workspace`, which is a `Sandbox` (evo2/sandboxes/sandbox.py), and calls `attempt`.
3. The harness runs there. Its model calls come back to the episode, which hands them to the `Gateway` (evo2/gateway).
4. The suite grades the `changes`. `run_trial` makes a `Trial` and a `Trace` of that, and `Evaluator` stores them.
"""
