# The sweep that scripts/run starts. It needs no key, cluster or container. For a real one, copy cluster.yaml.
papers:
  - {path: examples/bin-packing}
  - {path: examples/circle-packing}
  - {path: examples/forecasting}
agents:
  paper: {cli: paper}
  tuner: {cli: tuner}
modes: [improve, innovate]
seeds: 2
backend: venv
resources: {cpus: 1, memory: 1G, time: 30min}
