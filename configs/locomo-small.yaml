# A memory search on two cores: ten questions of each conversation, and all three models in process.
harness: library:retrieval
executor: {model: HuggingFaceTB/SmolLM2-360M-Instruct, max_tokens: 32}
evolver: {model: HuggingFaceTB/SmolLM2-360M-Instruct, context_tokens: 1000}
embedder: {model: sentence-transformers/all-MiniLM-L6-v2}
tasks:
  suite: locomo
  options: {questions: 10}
  split: {search: 2, select: 1, test: 7}
search: {iterations: 4, edits: adopt, offered: 4, finalists: 2, concurrency: 1, pool: {rule: score}}
sandbox: {workers: 2}
