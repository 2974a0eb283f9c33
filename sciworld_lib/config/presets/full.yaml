# A sweep whose scores are to be reported.
budget:
  run: {usd: 50, hours: 12, turns: 200}
resources: {cpus: 8, memory: 32G, time: 12h, evaluator_time: 6h}
manuscript: {max_pages: 9, concept_figure: true}
