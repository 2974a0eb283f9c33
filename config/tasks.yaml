# Four formats in one sweep, with no model. It needs Apptainer, Java and the `scienceworld` extra (docs/tasks.md).
papers:
  - {path: examples/bin-packing}
  - {path: examples/tasks}
agents:
  paper: {cli: paper}
  tuner: {cli: tuner, trials: 5}
modes: [improve]
backend: apptainer
resources: {cpus: 1, memory: 2G}
