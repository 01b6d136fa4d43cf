# A campaign against an OpenAI-compatible server. `evo2 doctor` checks it and estimates its cost without spending.
harness: library:extract
executor:
  model: MODEL_NAME
  base_url: http://localhost:8000/v1
  # engine: vllm                       # in place of base_url: Evo2 starts the server
  # api_key_env: OPENAI_API_KEY        # the variable that holds the key
  # price: {input: 0.2, output: 0.6}   # dollars per million tokens
# evolver: {model: A_STRONGER_MODEL, base_url: URL}   # default: the executor
# To train the evolver, also give it context_tokens and max_tokens, and serve it with vLLM.
tasks:
  suite: humaneval                     # or mbpp, or starter
  split: {search: 40, select: 40, test: 80}
search: {method: evo2, iterations: 20}
sandbox: {backend: auto, workers: 4}
budget: {tokens: 2000000, hours: 12}   # and usd, once the price is known
seed: 0
