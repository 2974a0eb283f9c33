"""Score files, FNI and calibration. No processes, no network."""
