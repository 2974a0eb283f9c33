"""What the runs scored at the points of `checkpoints`, and the agents' means there."""
