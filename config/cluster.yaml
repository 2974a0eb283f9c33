# A real sweep, to copy and edit. It spends money. docs/config.md has every key.
#   snakemake --profile slurm --configfile my-sweep.yaml
data_dir: data/cluster          # on a file system that the compute nodes share
results_dir: results/cluster
papers:
  - 2601.20913
  - {id: "2506.14212", gpus: 1, cpus: 8, memory: 32G}
agents:                         # keys come from the environment or .env
  opus: {cli: claude-code, model: claude-opus-4-6, effort: high, max_parallel: 8}
  gpt: {cli: codex, model: gpt-5.5, max_parallel: 8}
  paper: {cli: paper}
modes: [improve, innovate]
seeds: 3
backend: apptainer
resources: {cpus: 4, memory: 16G, time: 12h}   # of one job; a longer run goes on in the next
budget:
  run: {usd: 50, hours: 12}
  sweep: {usd: 1200}
