# A small run of `evo2 agent train` that one core can finish. Give the games with --set tasks.path=PATH.
harness: library:alfworld-bpe
executor: {model: HuggingFaceTB/SmolLM2-135M-Instruct, max_tokens: 32, context_tokens: 1024}
tasks:
  suite: alfworld
  options: {steps: 25}
  split: {search: 60, test: 24}
agent:
  teacher: {model: script, command: python3 teacher.py}
  batch: 3
  kl: 0  # a reference pass over every turn would add half as much again
  reward: {anneal_steps: 3}
train:
  sft: {epochs: 0.6, batch: 2, learning_rate: 0.0006}
  grpo: {rounds: 1, steps: 3, group: 3, learning_rate: 0.00003}
sandbox: {backend: bubblewrap, workers: 12, timeout_s: 300, wall_s: 7200}
