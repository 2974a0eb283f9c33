"""Scores every method on the held-out streams."""

from eval import packing

SEED = 738204951

if __name__ == "__main__":
    packing.evaluate("test", SEED)
