"""The copies of a workspace at the points of `checkpoints` (docs/checkpoints.md)."""
