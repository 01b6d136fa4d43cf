# `evo2 coevolve` at the paper's scale, on Polyglot. docs/training.md has the GPUs and the memory.
harness: library:tools
executor:
  model: Qwen/Qwen3.8-27B-FP8
  engine: vllm
  engine_args: --language-model-only --max-num-seqs 64
  max_tokens: 8192
  params: {temperature: 0}
evolver:
  turns: 0
  model: Qwen/Qwen3.8-27B
  engine: vllm
  engine_args: --language-model-only --max-num-seqs 64
  context_tokens: 16384
  max_tokens: 4096
  params: {reasoning_effort: low}  # the model's default, xhigh, would spend max_tokens on reasoning
tasks:
  suite: polyglot
  options: {tests: hidden, tries: 1}
  split: {search: 60, select: 60, test: 41}
search:
  iterations: 60
  edits: write
  builtin_strategies: false
  show_donor_patch: false
  racing: {enabled: false}
  pool: {rule: paper}
  adaptive_test: false
train:
  rank: 32
  modules: [q_proj, k_proj, v_proj, o_proj, gate_proj, up_proj, down_proj]
  sft: {epochs: 2, batch: 8, learning_rate: 0.0001, min_examples: 8}
  grpo: {rounds: 2, steps: 16, group: 8, resample: 0}
  reward: {tasks: 16}
sandbox: {backend: docker, workers: 32, timeout_s: 900}
budget: {tokens: 5000000000}
