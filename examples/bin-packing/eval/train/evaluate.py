"""Scores every method on the visible streams."""

from eval import packing

SEED = 1207

if __name__ == "__main__":
    packing.evaluate("train", SEED)
