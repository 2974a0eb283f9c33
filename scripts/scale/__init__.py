"""The parts of scripts/scale-benchmark."""
