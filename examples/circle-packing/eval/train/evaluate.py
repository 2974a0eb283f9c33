"""Scores every method on the visible plates."""

import runner

SEED = 3341

if __name__ == "__main__":
    runner.evaluate("train", SEED)
