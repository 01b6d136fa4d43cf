# `evo2 agent train` at the scale of the EvoHarness-RL paper. docs/agent-training.md says what differs.
harness: library:alfworld-bpe
executor:
  model: Qwen/Qwen3-8B
  engine: vllm
  context_tokens: 12800
  max_tokens: 512
  params: {temperature: 0}
tasks:
  suite: alfworld
  options: {steps: 70}
  split: {search: 3500, test: 274}
# The paper's teacher and consolidator is claude-opus-4-5, which Anthropic serves only until 2027-01-22.
bpe:
  consolidator:
    model: claude-opus-4-6
    base_url: https://api.anthropic.com/v1
    api_key_env: ANTHROPIC_API_KEY
    context_tokens: 200000
    max_tokens: 4096
agent:
  teacher:
    model: claude-opus-4-6
    base_url: https://api.anthropic.com/v1
    api_key_env: ANTHROPIC_API_KEY
    max_tokens: 512
    params: {temperature: 1}
  teacher_tasks: 500
  batch: 16
  kl: 0.01
train:
  rank: 64
  sft: {epochs: 4, batch: 16, learning_rate: 0.00001}
  grpo: {rounds: 10, steps: 15, group: 8, learning_rate: 0.00001}
sandbox: {workers: 64, timeout_s: 300}
budget: {tokens: 3000000000}
