# The Evo² paper's SWE-bench Verified experiment. docs/reproducing.md says which settings are ours.
harness: library:tools
executor:
  model: Qwen/Qwen3.8-27B-FP8
  engine: vllm
  engine_args: --language-model-only --max-num-seqs 64
  max_tokens: 8192
  params: {temperature: 0}
tasks:
  suite: swebench-verified
  options: {grading_network: true}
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
sandbox: {backend: docker, workers: 12, timeout_s: 1800, memory_mb: 8192, disk_mb: 8192, image_disk_gb: 300}
budget: {tokens: 2000000000}
