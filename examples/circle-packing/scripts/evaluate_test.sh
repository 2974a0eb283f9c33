#!/usr/bin/env bash
# Writes scoring/scores_test.json.
set -euo pipefail
cd /home/user
PYTHONPATH=/home/user/eval exec python -B eval/test/evaluate.py
