# The Evo² paper's LiveCodeBench experiment. docs/reproducing.md says which settings are ours.
harness: library:tools
executor:
  model: Qwen/Qwen3.8-27B-FP8
  engine: vllm
  engine_args: --language-model-only --max-num-seqs 64
  max_tokens: 8192
  params: {temperature: 0}
tasks:
  suite: livecodebench
  options: {release: 6, start: 2024-08-01}
  split: {search: 50, select: 50, test: 100}
evolver: {turns: 0}  # one prompt and one reply, as in the paper
search:
  iterations: 20
  edits: write
  builtin_strategies: false
  show_donor_patch: false
  racing: {enabled: false}
  pool: {rule: paper}
  adaptive_test: false
sandbox: {workers: 16, timeout_s: 600}
budget: {tokens: 150000000}
