#!/usr/bin/env bash
# Writes scoring/scores_train.json.
set -euo pipefail
cd /home/user
PYTHONPATH=/home/user/eval exec python -B eval/train/evaluate.py
