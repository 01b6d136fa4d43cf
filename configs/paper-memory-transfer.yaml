# Evolve on LoCoMo, and test on LongMemEval-S, which the search never sees. docs/memory.md explains it.
harness: library:retrieval
executor:
  model: Qwen/Qwen3.8-27B-FP8
  engine: vllm
  engine_args: --language-model-only --max-num-seqs 64
  max_tokens: 1024
  params: {temperature: 0, chat_template_kwargs: {enable_thinking: false}}
embedder: {model: Qwen/Qwen3-Embedding-0.6B}  # in process; needs the extra `local`
# The official judge is gpt-4o-2024-08-06, which OpenAI serves only until 2027-01-14. Another may grade differently.
judge: {model: gpt-5.4, base_url: "https://api.openai.com/v1", api_key_env: OPENAI_API_KEY}
tasks:
  suite: locomo
  test_on: {suite: longmemeval, options: {prompts: official}}
  split: {search: 7, select: 3, test: 500}
evolver: {turns: 0}  # one prompt and one reply, as in the paper
search:
  iterations: 20
  edits: write
  builtin_strategies: false
  show_donor_patch: false
  racing: {enabled: false}
  pool: {rule: paper}
  adaptive_test: false
sandbox: {workers: 8, timeout_s: 1800}
budget: {tokens: 1000000000}
