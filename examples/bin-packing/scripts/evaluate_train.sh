#!/usr/bin/env bash
# Writes scoring/scores_train.json.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
PYTHONPATH="$PWD" exec python3 -B eval/train/evaluate.py
