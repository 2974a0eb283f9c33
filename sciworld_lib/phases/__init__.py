"""A run's four phases. Each does only what the journal says is left to do."""
