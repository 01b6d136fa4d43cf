# A 2B model fixes seeded faults in three libraries. README.md beside this file says how to run it.
harness: library:bash
executor:
  model: granite-3.3-2b-instruct
  base_url: http://127.0.0.1:8080/v1
  max_tokens: 200
  params: {temperature: 0}
  timeout_s: 3600
evolver:
  command: python3 ../mailbox_evolver.py /tmp/evo2-mailbox
  context_tokens: 100000
  timeout_s: 20000
  tries: 4
tasks:
  suite: jsonl
  path: tasks.jsonl
  split: {search: 24, select: 20, test: 56}
search:
  goal: The model and the tests share two CPU cores. Keep a task under about 3,000 tokens and 15 seconds of test runs.
  adaptive_test: false
  iterations: 12
  variants: 12
  concurrency: 3
  finalists: 2
sandbox: {backend: bubblewrap, workers: 24, max_calls: 6, wall_s: 20000}
