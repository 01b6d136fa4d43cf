# The search whose edits run.py scores again, with and without racing.
harness: library:raw
executor: {model: HuggingFaceTB/SmolLM2-360M-Instruct, max_tokens: 96}
evolver: {model: HuggingFaceTB/SmolLM2-360M-Instruct, context_tokens: 800}
tasks:
  suite: starter
  split: {search: 64, select: 24, test: 56}
  test_timeout_s: 3
search:
  iterations: 99
  variants: 14
  concurrency: 1
  edits: adopt
  offered: 4
  finalists: 3
  pool: {rule: score}
  racing: {enabled: false}
sandbox: {backend: bubblewrap, workers: 32, timeout_s: 120}
seed: 0
