# The Evo² paper's memory experiment: search on 7 of LoCoMo's conversations, and test on the other 3.
harness: library:retrieval
executor:
  model: Qwen/Qwen3.8-27B-FP8
  engine: vllm
  engine_args: --language-model-only --max-num-seqs 64
  max_tokens: 1024
  params: {temperature: 0, chat_template_kwargs: {enable_thinking: false}}
embedder: {model: Qwen/Qwen3-Embedding-0.6B}  # in process; needs the extra `local`
tasks:
  suite: locomo
  split: {search: 7, test: 3}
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
budget: {tokens: 300000000}
