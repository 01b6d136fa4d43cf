# Every method and control on the demo's campaign: no key, GPU or Docker.
suites: {starter: ../demo.yaml}
set:
  tasks.split: {search: 24, select: 12, test: 32}
  search.iterations: 12
  budget.tokens: 40000
methods: [evo2, sica, dgm, hgm, gea, random, parallel, sequential]
options:
  dgm: {gate: 0.1}  # few variants of so weak a seed would pass the usual 0.4
