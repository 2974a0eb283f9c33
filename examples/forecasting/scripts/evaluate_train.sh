#!/usr/bin/env bash
# Writes scoring/scores_train.json.
set -euo pipefail
source /home/user/scripts/common.sh
run_split train
