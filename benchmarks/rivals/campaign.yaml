# What Evo2, GEPA and OpenEvolve share. run.py gives the evolver and the budgets.
harness: library:raw
executor: {model: HuggingFaceTB/SmolLM2-360M-Instruct, max_tokens: 96}
tasks:
  suite: starter
  split: {search: 32, select: 24, test: 64}
  test_timeout_s: 3
search:
  iterations: 30
  edits: write
  builtin_strategies: false
  recoveries: 0
  pool: {rule: score}
sandbox: {backend: bubblewrap, workers: 32, timeout_s: 120}
