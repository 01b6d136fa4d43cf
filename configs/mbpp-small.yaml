# A search on MBPP in Docker that two cores can afford. `--set harness=library:extract` starts from a stronger seed.
harness: library:raw
executor: {model: HuggingFaceTB/SmolLM2-360M-Instruct, max_tokens: 160}
evolver: {model: HuggingFaceTB/SmolLM2-360M-Instruct, context_tokens: 1000}
tasks:
  suite: mbpp
  split: {search: 24, select: 24, test: 80}
search:
  iterations: 4
  edits: adopt
  offered: 4
  finalists: 2
  pool: {rule: score}
sandbox: {backend: docker, workers: 24, timeout_s: 120}
seed: 0
