# `make demo`: no key, GPU or Docker. The model is too small to write edits, so it may only adopt library strategies.
harness: library:raw
executor: {model: HuggingFaceTB/SmolLM2-360M-Instruct, max_tokens: 96}
evolver: {model: HuggingFaceTB/SmolLM2-360M-Instruct, context_tokens: 800}
tasks:
  suite: starter
  split: {search: 16, select: 16, test: 48}
  test_timeout_s: 5
search:
  iterations: 5
  edits: adopt
  offered: 4
  finalists: 2
  adaptive_test: false  # run every test task, although the gain is large
  pool: {rule: score}
sandbox: {workers: 32, timeout_s: 60}
seed: 0
