"""The held-out evaluator, which no agent sees. Without this file the task has one split."""

from evaluate import main

main(seed=7919)
