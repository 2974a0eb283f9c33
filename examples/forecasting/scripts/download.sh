#!/usr/bin/env bash
# There is nothing to fetch: the series are tracked. This only checks that they are intact.
set -euo pipefail
cd /home/user/data
sha256sum --check SHA256SUMS
