# snakemake --profile slurm --configfile my-sweep.yaml
executor: slurm
jobs: 100                         # in the queue at once
latency-wait: 60                  # for a shared file system to show a job's output
slurm-status-command: squeue
slurm-init-seconds-before-status-checks: 1

# Your site's account and partition. Without them Slurm's defaults apply.
# default-resources:
#   slurm_account: my-lab
#   slurm_partition: gpu
