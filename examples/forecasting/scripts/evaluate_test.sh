#!/usr/bin/env bash
# Writes scoring/scores_test.json.
set -euo pipefail
source /home/user/scripts/common.sh
run_split test
