# The measured training run. run.py makes the harnesses and the teacher's runs, and sets the paths.
harness: library:extract
executor: {model: HuggingFaceTB/SmolLM2-360M-Instruct, max_tokens: 96}
evolver:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  context_tokens: 1024
  max_tokens: 160
  params: {temperature: 0.5}
tasks:
  suite: starter
  split: {search: 16, select: 16, test: 32}
  test_timeout_s: 3
search:
  adaptive_test: false
  iterations: 2
  edits: write
  offered: 2
  recoveries: 1
  finalists: 2
  prompts: prompts
train:
  rank: 16
  sft: {epochs: 2, batch: 4, learning_rate: 0.001, mix: {a: 2, b: 1, reflect: 1}}
  # After the warm start, replies at temperature 1 are mostly the same, which leaves the groups flat.
  grpo: {rounds: 2, steps: 5, group: 4, learning_rate: 0.00005, temperature: 1.3, flat_steps: 10}
  reward: {tasks: 16, pool: 24}
sandbox: {backend: bubblewrap, workers: 16, timeout_s: 30, max_calls: 4}
seed: 0
