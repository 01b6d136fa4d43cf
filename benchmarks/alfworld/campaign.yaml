# A small run of `evo2 agent train` that one core can finish. Give the games with --set tasks.path=PATH.
# Add --set bpe.mode=none for the same run without the BPE workspace.
harness: library:alfworld-chat
executor: {model: HuggingFaceTB/SmolLM2-135M-Instruct, max_tokens: 28, context_tokens: 2048}
tasks:
  suite: alfworld
  options: {families: [pick], steps: 25}
  split: {search: 46, test: 40}
agent:
  teacher: {model: script, command: python3 -S teacher.py}
  batch: 4
  kl: 0  # a reference pass over every episode would add half as much again
  reward: {anneal_steps: 4}
train:
  sft: {epochs: 3, batch: 1, learning_rate: 0.001}
  grpo: {rounds: 1, steps: 4, group: 4, learning_rate: 0.00005}
sandbox: {backend: bubblewrap, workers: 20, timeout_s: 300, wall_s: 7200}
