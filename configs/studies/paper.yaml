# The Evo² paper's main comparison, transfers and ablations. It has not been run: see docs/reproducing.md.
suites:
  polyglot: ../paper-polyglot.yaml
  swebench: ../paper-swebench-verified.yaml
  livecodebench: ../paper-livecodebench.yaml
set:
  search.iterations: 100  # so that each preset's budget is what ends a search
seeds: [0, 1, 2]
methods: [evo2, sica, dgm, hgm, gea, parallel, sequential]
ablations: [no-reflector, no-crossover]  # with `evolver.adapter` in `set`, add `untrained`
arms:
  racing: {search.racing.enabled: true}
