# Two agents on an open-weight model that the sweep serves with vLLM. docs/servers.md is the guide.
# This file has never been run on a GPU: its options follow vLLM's manual.
#
#   python3 -m venv ~/vllm && ~/vllm/bin/pip install vllm
#   ~/vllm/bin/hf download Qwen/Qwen3-Coder-30B-A3B-Instruct    # so that no GPU waits for a download
#   sw doctor --configfile examples/vllm.yaml
#   snakemake --profile slurm --configfile examples/vllm.yaml
data_dir: data/vllm
results_dir: results/vllm
papers:
  - {path: examples/bin-packing}
servers:
  qwen:
    command: >-
      vllm serve Qwen/Qwen3-Coder-30B-A3B-Instruct --served-model-name qwen3-coder
      --host 127.0.0.1 --port $PORT
      --tensor-parallel-size 2 --max-model-len 131072
      --enable-auto-tool-choice --tool-call-parser qwen3_coder
      --enable-prompt-tokens-details
    before_job:
      - source ~/vllm/bin/activate
      - export HF_HUB_OFFLINE=1
    replicas: 2
    gpus: 2                     # of one replica, and as many as --tensor-parallel-size
    cpus: 16
    memory: 128G
    time: 12h                   # of one job; the next is ready before this one ends
    # partition: gpu
    # gpu_type: h100
agents:                         # the model's name is the server's, and the window is --max-model-len
  pi: {cli: pi, model: qwen3-coder, server: qwen, context_window: 131072, max_parallel: 8}
  opencode: {cli: opencode, model: qwen3-coder, server: qwen, context_window: 131072, max_parallel: 8}
  paper: {cli: paper}
seeds: 3
backend: apptainer
budget:
  run: {hours: 4}               # these agents cost no dollars, so time is what caps them
