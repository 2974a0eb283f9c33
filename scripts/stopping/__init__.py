"""The parts of scripts/stopping-benchmark."""
