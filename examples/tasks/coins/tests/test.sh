#!/bin/bash
# The starter's 470 coins in all earn 0, and the least that is possible, 389, earns 1.
if sha256sum --check /orig/count.sha256 && average=$(python3 /app/count.py); then
    reward=$(python3 -c "print(max(470 - round($average * 99), 0) / 81)")
fi
echo "{\"reward\": ${reward:-0}, \"metric\": ${average:-null}}" >/logs/verifier/reward.json
