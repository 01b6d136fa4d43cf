# A small run of `evo2 agent train` on two cores. Give the games with --set tasks.path=PATH.
harness: library:alfworld-bpe
executor: {model: HuggingFaceTB/SmolLM2-135M-Instruct, max_tokens: 32, context_tokens: 1024}
tasks:
  suite: alfworld
  options: {steps: 25}
  split: {search: 60, test: 24}
agent:
  teacher: {model: script, command: python3 teacher.py}
  batch: 3
  reward: {anneal_steps: 3}
train:
  sft: {epochs: 2, batch: 4, learning_rate: 0.0006}
  grpo: {rounds: 1, steps: 3, group: 4, learning_rate: 0.00003}
sandbox: {backend: bubblewrap, workers: 12, timeout_s: 300, wall_s: 7200}
