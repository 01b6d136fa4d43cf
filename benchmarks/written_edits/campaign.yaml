# A search in which a capable model wrote the edits. replay_evolver.py gives its recorded replies again.
harness: library:raw
executor: {model: HuggingFaceTB/SmolLM2-360M-Instruct, max_tokens: 128}
evolver: {command: python3 replay_evolver.py, timeout_s: 3600}
tasks:
  suite: starter
  split: {search: 24, select: 24, test: 64}
  test_timeout_s: 5
search:
  adaptive_test: false
  iterations: 6
  concurrency: 1
  edits: write
  builtin_strategies: false
  racing: {enabled: false}
  finalists: 2
  pool: {root_chance: 0.45}
sandbox: {backend: bubblewrap, workers: 32, timeout_s: 120}
seed: 0
