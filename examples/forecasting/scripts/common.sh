# shellcheck shell=bash
# Sourced by the evaluation scripts.

run_split() {
  cd /home/user || exit
  PYTHONPATH=/home/user exec python3 -B "eval/$1/evaluate.py"
}
