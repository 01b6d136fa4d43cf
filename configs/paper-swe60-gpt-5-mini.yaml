# The Evo² paper's 60-task SWE-bench experiment, with one hosted model in every role. docs/reproducing.md says which
# settings are ours. The paper reports with `--set search.report=better-of-top-two`, which flatters the result.
harness: library:tools
# OpenAI shut the paper's gpt-5-mini down on 2026-12-11. This model is near it in price, but its scores are its own.
executor: {model: gpt-5.6-luna, base_url: "https://api.openai.com/v1", api_key_env: OPENAI_API_KEY}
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
budget: {usd: 150}
