"""Scores every method on the held-out plates."""

import runner

SEED = 592816374

if __name__ == "__main__":
    runner.evaluate("test", SEED)
