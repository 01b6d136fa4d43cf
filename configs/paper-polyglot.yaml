# The Evo² paper's Polyglot experiment. docs/reproducing.md says which settings are ours.
harness: library:tools
executor:
  model: Qwen/Qwen3.8-27B-FP8
  engine: vllm
  engine_args: --language-model-only --max-num-seqs 64
  max_tokens: 8192
  params: {temperature: 0}
tasks:
  suite: polyglot
  options: {tests: hidden, tries: 1}
  split: {search: 60, select: 60, test: 41}
evolver: {turns: 0}  # one prompt and one reply, as in the paper
search:
  iterations: 20
  edits: write
  builtin_strategies: false
  show_donor_patch: false
  racing: {enabled: false}
  pool: {rule: paper}
  adaptive_test: false
sandbox: {backend: docker, workers: 16, timeout_s: 900}
budget: {tokens: 800000000}
