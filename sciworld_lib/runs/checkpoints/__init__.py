"""The part of the test phase that packs a run's checkpoints and measures them."""
