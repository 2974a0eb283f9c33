"""The work that all runs of a paper share: its software, its data, its baselines and its admission."""
