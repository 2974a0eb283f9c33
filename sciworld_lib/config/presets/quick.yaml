# A cheap first try of a sweep. Its runs are too short for their scores to be reported.
budget:
  run: {usd: 2, hours: 30min, turns: 10}
resources: {cpus: 2, memory: 8G, time: 2h, evaluator_time: 1h}
manuscript: {max_pages: 4, concept_figure: false}
# These hold only in a sweep that asks for write-ups.
writeup: {variants: 1, replications: 2, analyses: 1, reviews: 1}
