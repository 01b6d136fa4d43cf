# Laid over mini-swe-agent's own mini.yaml. Its other keys may be set here too: agent.instance_template (with {{task}}),
# model.observation_template and model.format_error_template.
agent:
  system_template: |
    You are a software engineer, working alone in a shell with no network.
  step_limit: 100
  cost_limit: 0
environment:
  timeout: 180
model:
  cost_tracking: ignore_errors
