#!/usr/bin/env bash
# Reproduces the paper's visible scores. The method needs no training: the evaluator runs it.
set -euo pipefail
cd /home/user
if [[ ! -f method/pressure_relaxation.py ]]; then
  echo "method/pressure_relaxation.py is missing" >&2
  exit 1
fi
exec bash scripts/evaluate_train.sh
