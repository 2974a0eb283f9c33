"""Has the sweep's judge, which is a model outside every sandbox, score or assess a run's work."""
