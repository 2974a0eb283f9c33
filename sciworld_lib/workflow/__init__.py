"""What the Snakefile and the rules ask and call."""
