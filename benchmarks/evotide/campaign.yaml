# The measured training run. run.py makes the harnesses, the split and the teacher's runs, and sets the paths.
harness: library:extract
executor: {model: HuggingFaceTB/SmolLM2-135M-Instruct, max_tokens: 64}
evolver:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  context_tokens: 1024
  max_tokens: 64
  params: {temperature: 0.5}
tasks: {suite: starter, test_timeout_s: 3}
search:
  adaptive_test: false
  iterations: 6
  edits: write
  reflector: false
  builtin_strategies: false
  recoveries: 0
  finalists: 1
  prompts: prompts
train:
  rank: 16
  sft: {epochs: 1, batch: 2, learning_rate: 0.001}
  grpo: {rounds: 3, steps: 20, batch: 6, group: 8, resample: 0, learning_rate: 0.0002, temperature: 1.0}
  reward: {tasks: 1, pool: 2}
compare: {samples: 2}
sandbox: {backend: bubblewrap, workers: 4, timeout_s: 30, max_calls: 1}
seed: 0
