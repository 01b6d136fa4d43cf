# The Evo² paper's 60-task SWE-bench experiment, with one hosted model in every role. docs/reproducing.md says which
# settings are ours. The paper reports with `--set search.report=better-of-top-two`, which flatters the result.
harness: library:tools
executor: {model: claude-haiku-4-5, base_url: "https://api.anthropic.com/v1", api_key_env: ANTHROPIC_API_KEY}
tasks:
  suite: swebench-verified
  options: {grading_network: true}
  split: {search: 20, select: 20, test: 60}
evolver: {turns: 0}  # one prompt and one reply, as in the paper
search:
  iterations: 10
  edits: write
  builtin_strategies: false
  show_donor_patch: false
  racing: {enabled: false}
  pool: {rule: paper}
  adaptive_test: false
sandbox: {backend: docker, workers: 8, timeout_s: 1800, memory_mb: 8192, disk_mb: 8192, image_disk_gb: 200}
budget: {usd: 500}
