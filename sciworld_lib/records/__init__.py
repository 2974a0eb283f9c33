"""The harness's own files about a run: paths, journal, lease."""
